// The three forms of matrix product behind convolutions and linear layers, and how one is cut into blocks.
#pragma once

#include "cuda/gemm/partials.h"
#include "cuda/work.h"

namespace pyconv::PYCONV_GPU {

// `Outer` runs along the result, and `Depth` along the sum. One of them is meant to be contiguous in memory.
template <class Outer, class Depth, bool DepthIsContiguous>
struct Factor {
  static constexpr bool kDepthIsContiguous = DepthIsContiguous;

  Outer outer;
  Depth depth;
  Bounds bounds;
  uint32_t batch_stride;
  bool packed;  // every four elements along the contiguous axis are neighbours, on a 16-byte boundary
  const float* data = nullptr;
};

template <class Left, class Right>
struct Product {
  Left a;
  Right b;
  int batches;  // a convolution's groups
  Epilogue epilogue;
};

// x * w: pixels by output channels, summed over taps.
using ForwardProduct = Product<Factor<Pixels, FilterTaps, true>, Factor<Line, Line, false>>;
// dy * transposed w: pixels by input channels, summed over taps.
using InputGradProduct = Product<Factor<Pixels, FilterTaps, true>, Factor<Line, FilterTaps, true>>;
// transposed x * dy: taps by output channels, summed over pixels.
using WeightGradProduct = Product<Factor<FilterTaps, Pixels, false>, Factor<Line, Line, false>>;

constexpr int kStepDepth = 16;  // how much of the sum a block holds in one stage of shared memory

struct Tiling {
  bool tf32;
  int rows, columns;  // of a block's tile
  int steps_per_split;
  Partials partials;  // unused if there is one split

  size_t scratch_bytes() const { return partials.splits > 1 ? partials.bytes() : 0; }
  int epilogue_rows() const { return partials.splits > 1 ? partials.tile_rows() : rows; }
};

// A fixed rule of the sizes and the GPU, so that runs repeat bit for bit. `tf32` allows it; the GPU may lack it.
Tiling choose_tiling(int64_t rows, int64_t columns, int64_t depth, int64_t batches, bool tf32, int device);

template <class P>
Tiling choose_tiling(const P& product, bool tf32, int device) {
  return choose_tiling(product.a.outer.size, product.b.outer.size, product.a.depth.size, product.batches, tf32, device);
}

// Uses the start of the frame's scratch memory.
template <class P>
void multiply(const Frame& frame, P product, const Tiling& tiling);

// One file compiles each, for the GPUs that have the instructions.
template <class P>
void launch_tf32_tiles(const Frame& frame, const P& product, const Tiling& tiling);
template <class P>
void launch_fp32_tiles(const Frame& frame, const P& product, const Tiling& tiling);

}  // namespace pyconv::PYCONV_GPU
