// The one cuBLAS call that pyconv makes. The library is opened at run time, so that pyconv works without it.
#pragma once

#include "cuda/work.h"

namespace pyconv::PYCONV_GPU {

// Row-major; `pitch` is between the rows as they are stored, before any transposition.
struct BlasMatrix {
  const float* data;
  int64_t pitch, batch_stride;
  bool transposed = false;
};

// c = a * b for each batch, with a (rows, depth) and b (depth, columns).
struct BlasProduct {
  BlasMatrix a, b, c;
  int64_t rows, columns, depth, batches;
  bool tf32;
};

// The caller's own, or cuBLAS would put allocations into graphs.
constexpr size_t kBlasWorkspaceBytes = 4 << 20;

void load_cublas(const std::string& path);

// While a plan is prepared, since a handle cannot be made during a capture.
void* cublas_handle(int device);

void multiply_with_cublas(const Frame& frame, void* handle, const BlasProduct& product, void* workspace);

// The entry points, as cublas_api.h declares them; its enumerations are ints.
struct Cublas {
  static constexpr int kOpN = 0, kOpT = 1, kReal32F = 0, kCompute32F = 68, kCompute32FFastTf32 = 77, kGemmDefault = -1;
  static constexpr int kAllocationFailed = 3;

  int (*create)(void** handle);
  int (*set_stream)(void* handle, cudaStream_t stream);
  int (*set_workspace)(void* handle, void* workspace, size_t bytes);
  int (*gemm)(void* handle, int transa, int transb, int m, int n, int k, const void* alpha, const void* a, int a_type,
              int lda, long long stride_a, const void* b, int b_type, int ldb, long long stride_b, const void* beta,
              void* c, int c_type, int ldc, long long stride_c, int batches, int compute_type, int algorithm);
  const char* (*status_string)(int status);
};

#ifdef PYCONV_EMULATED
Cublas cublas_twin();
#endif

}  // namespace pyconv::PYCONV_GPU
