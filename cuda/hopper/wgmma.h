// The implicit GEMM of a convolution on Hopper's warpgroup instructions. `multiply` runs it, given one of these
// tilings.
#pragma once

#include <optional>

#include "cuda/gemm/product.h"

namespace pyconv::PYCONV_GPU {

constexpr int kWgmmaPixels = 128;  // in a step of the weight gradient

// Nothing if TMA cannot gather the factors, or wgmma cannot multiply them.
std::optional<Tiling> choose_wgmma_tiling(const ForwardProduct& product, bool allow_tf32, int device);
std::optional<Tiling> choose_wgmma_tiling(const InputGradProduct& product, bool allow_tf32, int device);
std::optional<Tiling> choose_wgmma_tiling(const WeightGradProduct& product, bool allow_tf32, int device);

// wgmma reads TF32 only along the depth, so a forward pass in TF32 wants its filter as (R, S, K, C).
inline bool needs_transposed_filter(const Tiling& tiling) {
  return tiling.warpgroups && tiling.arithmetic == Arithmetic::Tf32;
}

// Must be the step's first work.
Map transpose_filter(const Frame& frame, const Operand& filter, void* scratch);

void launch_wgmma_tiles(const Frame& frame, const ForwardProduct& product, const Tiling& tiling);
void launch_wgmma_tiles(const Frame& frame, const InputGradProduct& product, const Tiling& tiling);
void launch_wgmma_tiles(const Frame& frame, const WeightGradProduct& product, const Tiling& tiling);

}  // namespace pyconv::PYCONV_GPU
