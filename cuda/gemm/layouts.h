// How one factor's share of a stage lies in shared memory: `Extent` rows or columns of the result by 64 bytes of depth,
// with the same axis contiguous as in global memory. A warp's rows or columns are dealt out in slots to 8 groups of 4
// lanes. `read` gives a lane 4 words of depth for each slot, with no bank conflict. A product may take its depth in any
// order, so all that matters is that both factors agree on it.
#pragma once

#include "cuda/intrinsics.h"

namespace pyconv::PYCONV_GPU {

// Lane t of a group reads the depths 4t to 4t + 3, 16 bytes at a time.
template <bool ByDepth, int Extent>
struct FloatLayout {
  static constexpr int kDepth = 16, kPitch = ByDepth ? kDepth : Extent + 8;
  static constexpr int kElements = kPitch * (ByDepth ? Extent : kDepth);

  PYCONV_DEVICE static int position(int outer, int depth) {
    return ByDepth ? outer * kPitch + depth : (depth % 4 * 4 + depth / 4) * kPitch + outer;
  }

  PYCONV_DEVICE static int dealt(int group, int slot) {
    return ByDepth ? 8 * slot + group : slot / 4 * 32 + 4 * group + slot % 4;
  }

  template <int Slots>
  PYCONV_DEVICE static void read_quarter(float (&values)[Slots][4], const float* stage, int first, int group,
                                         int quarter) {
    const float* mine = stage + position(first + dealt(group, 0), 4 * quarter);
    PYCONV_UNROLL
    for (int i = 0; i < Slots; ++i) {
      const int slot = ByDepth ? i : i / 4 * 4, e = ByDepth ? 0 : i % 4;
      const Pack<float, 4> pack = load<4>(mine + position(dealt(0, slot), e));
      PYCONV_UNROLL
      for (int j = 0; j < 4; ++j) (ByDepth ? values[slot][j] : values[slot + j][e]) = pack[j];
    }
  }

  template <bool IsLeft, int Slots>
  PYCONV_DEVICE static void read(float (&words)[Slots][4], const float* stage, int first) {
    read_quarter(words, stage, first, threadIdx.x % kWarp / 4, threadIdx.x % 4);
  }
};

// ldmatrix reads 8 lines of 16 bytes at once. A swizzle, or padding, puts them in different banks.
template <bool ByDepth, int Extent>
struct HalfLayout {
  static constexpr int kDepth = 32, kPitch = ByDepth ? kDepth : Extent + 8;
  static constexpr int kElements = kPitch * (ByDepth ? Extent : kDepth);

  PYCONV_DEVICE static int position(int outer, int depth) {
    return ByDepth ? outer * kPitch + (depth ^ (outer >> 1 & 3) << 3) : depth * kPitch + outer;
  }

  PYCONV_DEVICE static int dealt(int group, int slot) { return 8 * slot + group; }

  // Each instruction fills four registers that mma.sync wants side by side: for the left factor, two words of two
  // slots, and for the right one, all four words of one.
  template <bool IsLeft, int Slots>
  PYCONV_DEVICE static void read(uint32_t (&words)[Slots][4], const uint16_t* stage, int first) {
    const auto slot = [](int i, int matrix) { return IsLeft ? i / 2 * 2 + matrix % 2 : i; };
    const auto word = [](int i, int matrix) { return IsLeft ? i % 2 * 2 + matrix / 2 : matrix; };
    const int line = threadIdx.x % 8, mine = threadIdx.x % kWarp / 8;
    PYCONV_UNROLL
    for (int i = 0; i < Slots; ++i) {
      const int outer = first + 8 * slot(i % 2, mine), depth = 8 * word(i, mine);
      const int start = ByDepth ? position(outer + line, depth) : position(outer, depth + line);
      const Pack<uint32_t, 4> matrices = load_matrices<!ByDepth>(stage + start + position(i / 2 * 16, 0));
      PYCONV_UNROLL
      for (int matrix = 0; matrix < 4; ++matrix) words[slot(i, matrix)][word(i, matrix)] = matrices[matrix];
    }
  }
};

}  // namespace pyconv::PYCONV_GPU
