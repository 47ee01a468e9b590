// Compiles only if pyconv's declarations of cuBLAS and NCCL agree with NVIDIA's.
#include <cublas_v2.h>
#include <nccl.h>

#include <type_traits>

#include "cuda/backend/cublas.h"
#include "cuda/backend/nccl.h"

using pyconv::cuda::Cublas;
using pyconv::cuda::Nccl;

// Whether the two travel alike through a call: enumerations as ints, and handles as any pointer.
template <class Ours, class Theirs>
constexpr bool kAlike = sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
                        std::is_class_v<Ours> == std::is_class_v<Theirs> && !std::is_floating_point_v<Theirs>;

template <class Result, class... Ours, class TheirResult, class... Theirs>
constexpr bool agree(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
  return kAlike<Result, TheirResult> && (kAlike<Ours, Theirs> && ...);
}

constexpr Cublas cublas{};
static_assert(agree(cublas.create, cublasCreate_v2) && agree(cublas.set_stream, cublasSetStream_v2));
static_assert(agree(cublas.set_workspace, cublasSetWorkspace_v2) && agree(cublas.status_string, cublasGetStatusString));
static_assert(Cublas::kOpN == CUBLAS_OP_N && Cublas::kOpT == CUBLAS_OP_T && Cublas::kReal32F == CUDA_R_32F);
static_assert(Cublas::kCompute32F == CUBLAS_COMPUTE_32F && Cublas::kCompute32FFastTf32 == CUBLAS_COMPUTE_32F_FAST_TF32);
static_assert(Cublas::kGemmDefault == CUBLAS_GEMM_DEFAULT && Cublas::kAllocationFailed == CUBLAS_STATUS_ALLOC_FAILED);

// C++ sees two overloads of this one, and the library holds the one that takes a cublasComputeType_t.
constexpr cublasStatus_t (*gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                                 const void*, cudaDataType, int, long long, const void*, cudaDataType, int, long long,
                                 const void*, void*, cudaDataType, int, long long, int, cublasComputeType_t,
                                 cublasGemmAlgo_t) = cublasGemmStridedBatchedEx;
static_assert(agree(cublas.gemm, gemm));

constexpr Nccl nccl{};
static_assert(agree(nccl.get_unique_id, ncclGetUniqueId) && agree(nccl.comm_init_rank, ncclCommInitRank));
static_assert(agree(nccl.all_reduce, ncclAllReduce) && agree(nccl.error_string, ncclGetErrorString));
static_assert(Nccl::kSum == ncclSum && Nccl::kInt64 == ncclInt64);
static_assert(Nccl::kFloat32 == ncclFloat32 && Nccl::kFloat64 == ncclFloat64);
