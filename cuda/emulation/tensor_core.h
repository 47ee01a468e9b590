// The twins of mma.sync and ldmatrix; cuda/intrinsics.h gives the layouts. For tests only.
#pragma once

#include "kernel.h"

namespace pyconv::emulated {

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
