// The twin of wgmma; cuda/hopper/ gives the layouts. For tests only.
#pragma once

#include "kernel.h"

namespace pyconv::emulated {

struct Wgmma {
  DType type;
  int columns;
  uint64_t descriptors[2];
  bool by_depth[2];
};

// A product reads shared memory, and changes the sums, only when its batch is waited for.
void begin_wgmmas();
void begin_wgmma(const Wgmma& product, float* sums);
void commit_wgmmas();
void finish_wgmma_batches(int leave);

}  // namespace pyconv::emulated
