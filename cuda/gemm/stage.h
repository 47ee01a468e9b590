// One factor's share of a stage of shared memory: `Extent` rows or columns of the result, by four packs of depth. A
// pack is 16 bytes: P = 4 floats, or P = 8 elements of 16 bits.
//
// A product may take its depth in any order, and its rows and columns too, so both layouts are chosen to be read in
// wide pieces with no bank conflict:
//   depth contiguous:  [Extent][4 * P]
//   outer contiguous:  [4 * P][Extent + 2 * P], depth k in line 4 * (k % P) + k / P
#pragma once

#include "cuda/gemm/product.h"

namespace pyconv::PYCONV_GPU {

constexpr int kGemmThreads = 128;

template <class F, class Element, int Extent>
class Stage {
  static constexpr bool kByDepth = F::kDepthIsContiguous;
  static constexpr int P = 16 / sizeof(Element);
  static constexpr int kPitch = kByDepth ? 4 * P : Extent + 2 * P;

 public:
  static constexpr int kDepth = 4 * P;
  static constexpr int kElements = kPitch * (kByDepth ? Extent : kDepth);
  static constexpr int kPacks = 4 * Extent / kGemmThreads;  // that each thread brings in

  PYCONV_DEVICE Stage(const F& factor, int batch, int first)
      : factor_(factor), origin_(batch * factor.batch_stride), first_(first) {
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) outer_[i] = outer_cursor(my_outer(i));
  }

  PYCONV_DEVICE static int position(int outer, int depth) {
    return kByDepth ? outer * kPitch + depth : (depth % P * 4 + depth / P) * kPitch + outer;
  }

  // Starts to bring in the depths from `depth` on. The factor must be of this Element, and if that has 16 bits, packed.
  PYCONV_DEVICE void copy(Element* stage, int depth) const {
    const Element* data = static_cast<const Element*>(factor_.map.data);
    if (P == 8 || factor_.run >= 4) {
      for_packs(depth, 0, [&](int i, uint32_t at, bool valid) { copy_async<16>(stage + mine(i), data + at, valid); });
    } else {
      PYCONV_NO_UNROLL
      for (int e = 0; e < 4; ++e) {
        for_packs(depth, e,
                  [&](int i, uint32_t at, bool valid) { copy_async<4>(stage + mine(i) + e, data + at, valid); });
      }
    }
  }

  // The same in two halves, through registers, for a factor of any type.
  PYCONV_DEVICE void fetch(Floats<4> (&packs)[kPacks], int depth) const {
    const Map& map = factor_.map;
    if (factor_.run >= 4 && map.type == DType::Float32) {  // on its own, so that nothing waits for these loads
      const float* data = static_cast<const float*>(map.data);
      for_packs(depth, 0, [&](int i, uint32_t at, bool valid) { packs[i] = valid ? load<4>(data + at) : Floats<4>{}; });
    } else if (factor_.run >= 4) {
      for_packs(depth, 0, [&](int i, uint32_t at, bool valid) { packs[i] = valid ? map.read<4>(at) : Floats<4>{}; });
    } else {
      PYCONV_UNROLL
      for (int e = 0; e < 4; ++e) {
        for_packs(depth, e, [&](int i, uint32_t at, bool valid) { packs[i][e] = valid ? map.get(at) : 0.0f; });
      }
    }
  }

  PYCONV_DEVICE static void put(float* stage, const Floats<4> (&packs)[kPacks]) {
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) store(stage + mine(i), packs[i]);
  }

  // A warp's rows or columns are dealt out to 8 groups of lanes. This is the one in `slot` of `group`.
  PYCONV_DEVICE static int dealt(int group, int slot) {
    return kByDepth ? 8 * slot + group : slot / 4 * 32 + 4 * group + slot % 4;
  }

  // words[slot] becomes one quarter of the depth at `first + dealt(group, slot)`.
  template <int Slots>
  PYCONV_DEVICE static void read(uint32_t (&words)[Slots][4], const Element* stage, int first, int group, int quarter) {
    PYCONV_UNROLL
    for (int i = 0; i < Slots; ++i) {
      const int slot = kByDepth ? i : i / 4 * 4, e = kByDepth ? 0 : i % 4;
      const Element* from = stage + position(first + dealt(group, slot), P * quarter + e * P / 4);
      const auto* bits = reinterpret_cast<const uint32_t*>(from);
      if constexpr (kByDepth || P == 4) {
        const Pack<uint32_t, 4> pack = load<4>(bits);
        PYCONV_UNROLL
        for (int j = 0; j < 4; ++j) (kByDepth ? words[slot][j] : words[slot + j][e]) = pack[j];
      } else {  // a word's two depths lie four lines apart
        const Pack<uint32_t, 2> even = load<2>(bits), odd = load<2>(bits + 2 * kPitch);
        PYCONV_UNROLL
        for (int j = 0; j < 2; ++j) {
          words[slot + 2 * j][e] = (even[j] & 0xffffu) | odd[j] << 16;
          words[slot + 2 * j + 1][e] = even[j] >> 16 | (odd[j] & 0xffff0000u);
        }
      }
    }
  }

 private:
  // A thread's packs share a depth, so that a step costs it one new cursor.
  static constexpr int kAcross = kByDepth ? 4 : 32 / P;  // threads along the contiguous axis
  PYCONV_DEVICE static int along_memory() { return threadIdx.x % kAcross * P; }
  PYCONV_DEVICE static int my_outer(int i) { return (kByDepth ? threadIdx.x / kAcross : along_memory()) + 32 * i; }
  PYCONV_DEVICE static int my_depth() { return kByDepth ? along_memory() : threadIdx.x / kAcross; }
  PYCONV_DEVICE static int mine(int i) { return position(my_outer(i), my_depth()); }

  PYCONV_DEVICE Cursor outer_cursor(int index) const {
    Cursor cursor = factor_.outer.at(first_ + index);
    cursor.offset += origin_;
    return cursor;
  }

  // Visits element `e` of each of this thread's packs.
  template <class Visit>
  PYCONV_DEVICE void for_packs(int depth, int e, Visit visit) const {
    const Cursor inner = factor_.depth.at(depth + my_depth() + (kByDepth ? e : 0));
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      const Cursor outer = kByDepth || e == 0 ? outer_[i] : outer_cursor(my_outer(i) + e);
      const bool valid = factor_.bounds.hold(outer, inner);
      visit(i, valid ? outer.offset + inner.offset : 0, valid);
    }
  }

  const F& factor_;
  uint32_t origin_;
  int first_;
  Cursor outer_[kPacks];
};

}  // namespace pyconv::PYCONV_GPU
