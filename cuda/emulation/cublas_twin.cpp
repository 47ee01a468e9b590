// A plain twin of the cuBLAS calls, with the library's column-major conventions and its checks. For tests only.
#include "cuda/backend/cublas.h"

namespace pyconv::emulated {
namespace {

constexpr int kInvalidValue = 7;

int gemm(void* handle, int transa, int transb, int m, int n, int k, const void* alpha, const void* a, int, int lda,
         long long stride_a, const void* b, int, int ldb, long long stride_b, const void* beta, void* c, int, int ldc,
         long long stride_c, int batches, int, int) {
  if (lda < (transa ? k : m) || ldb < (transb ? n : k) || ldc < m) return kInvalidValue;
  const float scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta);
  const auto task = [=] {
    for (long long batch = 0; batch < batches; ++batch) {
      const float* left = static_cast<const float*>(a) + batch * stride_a;
      const float* right = static_cast<const float*>(b) + batch * stride_b;
      for (long long j = 0; j < n; ++j) {
        for (long long i = 0; i < m; ++i) {
          double sum = 0;
          for (long long l = 0; l < k; ++l) {
            sum += left[transa ? l + i * lda : i + l * lda] * right[transb ? j + l * ldb : l + j * ldb];
          }
          float& result = static_cast<float*>(c)[batch * stride_c + i + j * ldc];
          result = static_cast<float>(scale * sum + (keep == 0 ? 0 : keep * result));
        }
      }
    }
  };
  return enqueue(*static_cast<cudaStream_t*>(handle), task) == cudaSuccess ? 0 : kInvalidValue;
}

}  // namespace

// A handle is the place of its stream.
Cublas cublas_twin() {
  return {
      [](void** handle) { return *handle = new cudaStream_t, 0; },
      [](void* handle, cudaStream_t stream) { return *static_cast<cudaStream_t*>(handle) = stream, 0; },
      [](void*, void* workspace, size_t) { return reinterpret_cast<uintptr_t>(workspace) % 256 ? kInvalidValue : 0; },
      gemm, [](int) { return "an invalid value"; }};
}

}  // namespace pyconv::emulated
