// The twins of mma.sync and ldmatrix; cuda/intrinsics.h gives the layouts. For tests only.
#pragma once

#include "kernel.h"
#include "math/numbers.h"

namespace pyconv::emulated {

// A word holds one value of the sum, or two.
inline float value_in(uint32_t word, int half, DType type) {
  const auto bits = static_cast<uint16_t>(word >> 16 * half);
  if (type == DType::Float32) return bit_cast<float>(word & 0xffffe000u);
  return type == DType::Float16 ? float(bit_cast<Float16>(bits)) : float(bit_cast<BFloat16>(bits));
}

// One lane's registers, for up to 4 by 8 instructions.
struct TileProduct {
  DType type;
  int row_tiles, column_tiles;
  float* d;
  const uint32_t *a, *b;
};

struct MatrixLoad {
  bool transposed;
  const uint16_t* line;
  uint32_t words[4];
};

void multiply_tiles(void* const* lanes);
void deal_matrices(void* const* lanes);

}  // namespace pyconv::emulated
