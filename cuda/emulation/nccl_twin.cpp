// A twin of the NCCL calls. Emulated device memory is the host's, so MPI can really sum it. For tests only.
#include <cstring>

#include "cuda/backend/nccl.h"
#include "mpi_sums.h"

namespace pyconv::emulated {
namespace {

constexpr int kInvalidArgument = 4;
constexpr Nccl::Id kTheId = {"the twin's id"};

int join_twin(void** communicator, int ranks, Nccl::Id id, int rank) {
  if (rank < 0 || rank >= ranks || std::memcmp(&id, &kTheId, sizeof id) != 0) return kInvalidArgument;
  *communicator = const_cast<Nccl::Id*>(&kTheId);
  return 0;
}

int sum_with_twin(const void* from, void* to, size_t count, int type, int op, void* communicator, cudaStream_t stream) {
  if (from != to || op != Nccl::kSum || communicator != &kTheId) return kInvalidArgument;
  const DType dtype = type == Nccl::kFloat32 ? DType::Float32 : type == Nccl::kFloat64 ? DType::Float64 : DType::Int64;
  const auto task = [=] {
    start_sum(to, static_cast<int>(count), dtype);
    finish_sum(to);
  };
  return enqueue(stream, task) == cudaSuccess ? 0 : kInvalidArgument;
}

}  // namespace

Nccl nccl_twin() {
  return {[](Nccl::Id* id) { return *id = kTheId, 0; }, join_twin, sum_with_twin,
          [](int) { return "an invalid argument"; }};
}

}  // namespace pyconv::emulated
