// The three forms of matrix product behind convolutions and linear layers, and how one is cut into blocks.
#pragma once

#include "cuda/gemm/partials.h"
#include "cuda/update.h"
#include "cuda/work.h"

namespace pyconv::PYCONV_GPU {

// `Outer` runs along the result, and `Depth` along the sum. One of them is meant to be contiguous in memory.
template <class Outer, class Depth, bool DepthIsContiguous>
struct Factor {
  static constexpr bool kDepthIsContiguous = DepthIsContiguous;

  Outer outer;
  Depth depth;
  Bounds bounds;  // unless Outer is a Line
  uint32_t batch_stride;
  int run;  // 8, 4 or 1: so many elements along the contiguous axis are always neighbours, and aligned
  Map map;  // its type is known from the start, and its address on each run
};

inline int run_of(const Operand& operand, int64_t sizes) {
  return !operand.aligned || sizes % 4 ? 1 : sizes % 8 ? 4 : 8;
}

template <class Left, class Right>
struct Product {
  Left a;
  Right b;
  int batches;  // a convolution's groups
  Epilogue epilogue;
  Unscaling::Bounds scales = {};  // only for Arithmetic::Half
};

// x * w: pixels by output channels, summed over taps.
using ForwardProduct = Product<Factor<Pixels, FilterTaps, true>, Factor<Line, Line, false>>;
// dy * transposed w: pixels by input channels, summed over taps.
using InputGradProduct = Product<Factor<Pixels, FilterTaps, true>, Factor<Line, FilterTaps, true>>;
// transposed x * dy: taps by output channels, summed over pixels.
using WeightGradProduct = Product<Factor<FilterTaps, Pixels, false>, Factor<Line, Line, false>>;

// A linear layer's weight gradient, which ends in the optimizer's step. Its bias gradient sums the left factor's rows.
struct UpdateProduct : WeightGradProduct {
  LayerUpdate update;
  Map row_sums;
};

enum class Arithmetic { Fp32, Tf32, Half };

// How Hopper's tiles share a GPU; see hopper/.
struct Warpgroups {
  int per_block = 0, blocks_per_multiprocessor = 0, multiprocessors = 0;

  explicit operator bool() const { return per_block > 0; }
};

struct Tiling {
  Arithmetic arithmetic;
  int rows, columns;  // of a block's tile, or of a warpgroup's
  int depth_per_split;
  Partials partials;  // unused if there is one split
  Warpgroups warpgroups = {};

  size_t scratch_bytes() const { return partials.splits > 1 ? partials.bytes() : 0; }
  int epilogue_rows() const { return partials.splits > 1 ? partials.tile_rows() : rows; }
};

// A fixed rule of the sizes and the GPU, so that runs repeat bit for bit. A GPU with no tensor cores uses Fp32.
Tiling choose_tiling(int64_t rows, int64_t columns, int64_t depth, int64_t batches, Arithmetic wanted, int device);

template <class P>
Tiling choose_tiling(const P& product, bool allow_tf32, int device) {
  const DType type = product.a.map.type;
  const bool alike = product.b.map.type == type, packed = product.a.run == 8 && product.b.run == 8;
  const Arithmetic wanted = alike && is_half(type) && packed        ? Arithmetic::Half
                            : alike && !is_half(type) && allow_tf32 ? Arithmetic::Tf32
                                                                    : Arithmetic::Fp32;
  return choose_tiling(product.a.outer.size, product.b.outer.size, product.a.depth.size, product.batches, wanted,
                       device);
}

// Uses the start of the frame's scratch memory.
template <class P>
void multiply(const Frame& frame, P product, const Tiling& tiling);

// In one split, and small tiles: the step waits for memory, so it wants many blocks at once.
void multiply_and_update(const Frame& frame, const UpdateProduct& product, Arithmetic arithmetic);

// One file compiles each, for the GPUs that have the instructions.
template <class P>
void launch_tensor_core_tiles(const Frame& frame, const P& product, const Tiling& tiling);
template <class P>
void launch_fp32_tiles(const Frame& frame, const P& product, const Tiling& tiling);

}  // namespace pyconv::PYCONV_GPU
