#include "cuda/backend/cublas.h"

#include <stdexcept>

#include "allocator.h"
#include "cuda/backend/library.h"
#include "cuda/backend/runtime.h"

namespace pyconv::PYCONV_GPU {
namespace {

Cublas cublas;  // written under the GIL, before any plan that reads it exists

void check_cublas(int status) {
  if (status == Cublas::kAllocationFailed) throw OutOfMemory("out of memory in cuBLAS");
  if (status != 0) throw std::runtime_error(std::string("cuBLAS failed: ") + cublas.status_string(status));
}

#ifndef PYCONV_EMULATED
Cublas open_library(const std::string& path) {
  const Library library("cuBLAS", path);
  Cublas found;
  library.find(found.create, "cublasCreate_v2");
  library.find(found.set_stream, "cublasSetStream_v2");
  library.find(found.set_workspace, "cublasSetWorkspace_v2");
  library.find(found.gemm, "cublasGemmStridedBatchedEx");
  library.find(found.status_string, "cublasGetStatusString");
  return found;
}
#else
Cublas open_library(const std::string&) { return cublas_twin(); }
#endif

// cuBLAS is column-major, and so computes transposed c = transposed b * transposed a.
int gemm(void* handle, const BlasProduct& product) {
  const auto& [a, b, c, rows, columns, depth, batches, tf32] = product;
  const auto op = [](const BlasMatrix& matrix) { return matrix.transposed ? Cublas::kOpT : Cublas::kOpN; };
  const float one = 1, zero = 0;
  return cublas.gemm(handle, op(b), op(a), int(columns), int(rows), int(depth), &one, b.data, Cublas::kReal32F,
                     int(b.pitch), b.batch_stride, a.data, Cublas::kReal32F, int(a.pitch), a.batch_stride, &zero,
                     const_cast<float*>(c.data), Cublas::kReal32F, int(c.pitch), c.batch_stride, int(batches),
                     tf32 ? Cublas::kCompute32FFastTf32 : Cublas::kCompute32F, Cublas::kGemmDefault);
}

}  // namespace

void load_cublas(const std::string& path) {
  if (!cublas.create) cublas = open_library(path);
}

void* cublas_handle(int device) {
  static std::map<int, void*> handles;
  if (!cublas.create) throw std::runtime_error("the im2col algorithm needs cuBLAS, which has not been loaded");
  enter(device);
  void*& handle = handles[device];
  if (!handle) check_cublas(cublas.create(&handle));
  return handle;
}

void multiply_with_cublas(const Frame& frame, void* handle, const BlasProduct& product, void* workspace) {
  Work work;
  work.library_call = [=](cudaStream_t stream) {
    check_cublas(cublas.set_stream(handle, stream));  // which resets the workspace
    check_cublas(cublas.set_workspace(handle, workspace, kBlasWorkspaceBytes));
    check_cublas(gemm(handle, product));
  };
  submit(frame, std::move(work));
}

}  // namespace pyconv::PYCONV_GPU
