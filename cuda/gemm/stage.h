// Gathers one factor's share of a stage from global memory, in packs of 16 bytes.
#pragma once

#include "cuda/gemm/layouts.h"
#include "cuda/gemm/product.h"

namespace pyconv::PYCONV_GPU {

constexpr int kGemmThreads = 128;

template <class F, class Element, int Extent>
class Stage : public std::conditional_t<sizeof(Element) == 4, FloatLayout<F::kDepthIsContiguous, Extent>,
                                        HalfLayout<F::kDepthIsContiguous, Extent>> {
  static constexpr bool kByDepth = F::kDepthIsContiguous;
  static constexpr int P = 16 / sizeof(Element);

 public:
  static constexpr int kPacks = 4 * Extent / kGemmThreads;  // that each thread brings in

  PYCONV_DEVICE Stage(const F& factor, int batch, int first)
      : factor_(factor), origin_(batch * factor.batch_stride), first_(first) {
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) outer_[i] = outer_cursor(my_outer(i));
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

 private:
  // A thread's packs share a depth, so that a step costs it one new cursor.
  static constexpr int kAcross = kByDepth ? 4 : 32 / P;  // threads along the contiguous axis
  PYCONV_DEVICE static int along_memory() { return threadIdx.x % kAcross * P; }
  PYCONV_DEVICE static int my_outer(int i) { return (kByDepth ? threadIdx.x / kAcross : along_memory()) + 32 * i; }
  PYCONV_DEVICE static int my_depth() { return kByDepth ? along_memory() : threadIdx.x / kAcross; }
  PYCONV_DEVICE static int mine(int i) { return Stage::position(my_outer(0), my_depth()) + Stage::position(32 * i, 0); }

  PYCONV_DEVICE Cursor outer_cursor(int index) const {
    Cursor cursor = factor_.outer.at(first_ + index);
    cursor.offset += origin_;
    return cursor;
  }

  // Visits element `e` of each of this thread's packs. The offset of one that is not valid may be anything.
  template <class Visit>
  PYCONV_DEVICE void for_packs(int depth, int e, Visit visit) const {
    const Cursor inner = factor_.depth.at(depth + my_depth() + (kByDepth ? e : 0));
    PYCONV_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      const Cursor outer = kByDepth || e == 0 ? outer_[i] : outer_cursor(my_outer(i) + e);
      // Only pixels can meet padding.
      const bool valid =
          std::is_same_v<decltype(F::outer), Line> ? (outer.h | inner.h) >= 0 : factor_.bounds.hold(outer, inner);
      visit(i, outer.offset + inner.offset, valid);
    }
  }

  const F& factor_;
  uint32_t origin_;
  int first_;
  Cursor outer_[kPacks];
};

}  // namespace pyconv::PYCONV_GPU
