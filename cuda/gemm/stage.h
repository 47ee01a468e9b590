// One factor's share of a stage of shared memory: `Extent` rows or columns of the result by 16 of depth.
//
// A product may take its depth in any order, and its rows and columns too, so both layouts are chosen to be read
// 16 bytes at a time with no bank conflict:
//   depth contiguous:  [Extent][16]
//   outer contiguous:  [16][Extent + 8], depth k in line 4 * (k % 4) + k / 4
#pragma once

#include "cuda/gemm/product.h"
#include "cuda/intrinsics.h"

namespace pyconv::PYCONV_GPU {

constexpr int kGemmThreads = 128;

template <class F, int Extent>
class Stage {
  static constexpr bool kByDepth = F::kDepthIsContiguous;
  static constexpr int kPitch = kByDepth ? kStepDepth : Extent + 8;

 public:
  static constexpr int kFloats = kPitch * (kByDepth ? Extent : kStepDepth);
  static constexpr int kPacks = Extent * kStepDepth / 4 / kGemmThreads;  // that each thread brings in

  PYCONV_DEVICE Stage(const F& factor, int batch, int first)
      : factor_(factor), data_(factor.data + batch * factor.batch_stride), first_(first) {
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) outer_[i] = factor.outer.at(first + my_outer(i));
  }

  PYCONV_DEVICE static int position(int outer, int depth) {
    return kByDepth ? outer * kPitch + depth : (depth % 4 * 4 + depth / 4) * kPitch + outer;
  }

  // Starts to bring in the depths from `depth` on.
  PYCONV_DEVICE void copy(float* stage, int depth) const {
    if (factor_.packed) {
      for_packs(depth, 0, [&](int i, const float* from, bool valid) { copy_async<4>(stage + mine(i), from, valid); });
      return;
    }
    PYCONV_NO_UNROLL
    for (int e = 0; e < 4; ++e) {
      for_packs(depth, e, [&](int i, const float* from, bool ok) { copy_async<1>(stage + mine(i) + e, from, ok); });
    }
  }

  // The same in two halves, through registers.
  PYCONV_DEVICE void fetch(Pack<float, 4> (&packs)[kPacks], int depth) const {
    if (factor_.packed) {
      for_packs(depth, 0, [&](int i, const float* from, bool ok) { packs[i] = ok ? load<4>(from) : Pack<float, 4>{}; });
      return;
    }
    PYCONV_UNROLL
    for (int e = 0; e < 4; ++e) {
      for_packs(depth, e, [&](int i, const float* from, bool valid) { packs[i][e] = valid ? *from : 0.0f; });
    }
  }

  PYCONV_DEVICE static void put(float* stage, const Pack<float, 4> (&packs)[kPacks]) {
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) store(stage + mine(i), packs[i]);
  }

  // A warp's rows or columns are dealt out to 8 groups of lanes. This is the one in `slot` of `group`.
  PYCONV_DEVICE static int dealt(int group, int slot) {
    return kByDepth ? 8 * slot + group : slot / 4 * 32 + 4 * group + slot % 4;
  }

  // values[slot][e] becomes the element at outer `first + dealt(group, slot)` and depth `4 * quarter + e`.
  template <int Slots>
  PYCONV_DEVICE static void read(float (&values)[Slots][4], const float* stage, int first, int group, int quarter) {
    PYCONV_UNROLL
    for (int i = 0; i < Slots; ++i) {
      const int slot = kByDepth ? i : i / 4 * 4, e = kByDepth ? 0 : i % 4;
      const Pack<float, 4> pack = load<4>(stage + position(first + dealt(group, slot), 4 * quarter + e));
      PYCONV_UNROLL
      for (int j = 0; j < 4; ++j) (kByDepth ? values[slot][j] : values[slot + j][e]) = pack[j];
    }
  }

 private:
  // A thread's packs share a depth, so that a step costs it one new cursor.
  PYCONV_DEVICE static int my_outer(int i) { return (kByDepth ? threadIdx.x / 4 : threadIdx.x % 8 * 4) + 32 * i; }
  PYCONV_DEVICE static int my_depth() { return kByDepth ? threadIdx.x % 4 * 4 : threadIdx.x / 8; }
  PYCONV_DEVICE static int mine(int i) { return position(my_outer(i), my_depth()); }

  // Visits element `e` of each of this thread's packs.
  template <class Visit>
  PYCONV_DEVICE void for_packs(int depth, int e, Visit visit) const {
    const Cursor inner = factor_.depth.at(depth + my_depth() + (kByDepth ? e : 0));
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      const Cursor outer = kByDepth || e == 0 ? outer_[i] : factor_.outer.at(first_ + my_outer(i) + e);
      const bool valid = factor_.bounds.hold(outer, inner);
      visit(i, data_ + (valid ? outer.offset + inner.offset : 0), valid);
    }
  }

  const F& factor_;
  const float* data_;
  int first_;
  Cursor outer_[kPacks];
};

}  // namespace pyconv::PYCONV_GPU
