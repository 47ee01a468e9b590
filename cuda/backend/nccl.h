// The few NCCL calls that pyconv makes. The library is opened at run time, so that pyconv works without it.
#pragma once

#include "cuda/gpu.h"
#include "cuda/target.h"

namespace pyconv::PYCONV_GPU {

Collectives& nccl_collectives();

// The entry points, as nccl.h declares them; its enumerations are ints.
struct Nccl {
  static constexpr int kSum = 0, kInt64 = 4, kFloat32 = 7, kFloat64 = 8;
  struct Id {
    char bytes[128];
  };

  int (*get_unique_id)(Id* id);
  int (*comm_init_rank)(void** communicator, int ranks, Id id, int rank);
  int (*all_reduce)(const void* from, void* to, size_t count, int type, int op, void* communicator,
                    cudaStream_t stream);
  const char* (*error_string)(int result);
};

#ifdef PYCONV_EMULATED
Nccl nccl_twin();
#endif

}  // namespace pyconv::PYCONV_GPU
