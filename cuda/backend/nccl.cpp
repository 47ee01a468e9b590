// NCCL wants all ranks to capture a call together, and then to launch only graphs that come from that capture. But
// ranks plan, and build their graphs, at different moments. So each bucket has memory of its own, and its sum is
// captured once, ahead of any plan; a step launches that small graph, or holds it as a node.
#include "cuda/backend/nccl.h"

#include <cstring>
#include <deque>

#include "cuda/backend/library.h"
#include "cuda/backend/runtime.h"
#include "cuda/work.h"

namespace pyconv::PYCONV_GPU {
namespace {

Nccl open_nccl([[maybe_unused]] const std::string& path) {
#ifdef PYCONV_EMULATED
  return nccl_twin();
#else
  const Library library("NCCL", path);
  Nccl found;
  library.find(found.get_unique_id, "ncclGetUniqueId");
  library.find(found.comm_init_rank, "ncclCommInitRank");
  library.find(found.all_reduce, "ncclAllReduce");
  library.find(found.error_string, "ncclGetErrorString");
  return found;
#endif
}

struct CapturedSum {
  void* memory;
  OwnedGraph graph;
  OwnedExecutable executable;
};

class NcclCollectives final : public Collectives {
 public:
  void load(const std::string& path) override { nccl_ = open_nccl(path); }

  std::string new_id() override {
    Nccl::Id id{};
    check_nccl(nccl().get_unique_id(&id));
    return {id.bytes, sizeof id.bytes};
  }

  void join(int device, const std::string& id_bytes, int ranks, int rank) override {
    Nccl::Id id;
    if (id_bytes.size() != sizeof id.bytes) throw std::invalid_argument("an id of NCCL has 128 bytes");
    std::memcpy(id.bytes, id_bytes.data(), sizeof id.bytes);
    enter(device_ = device);
    stream_ = create_stream();
    check_nccl(nccl().comm_init_rank(&communicator_, ranks, id, rank));
  }

  int capture_sum(int device, void* memory, size_t count, DType dtype) override {
    if (!communicator_ || device != device_) throw std::invalid_argument("this GPU has not joined a process group");
    const std::map<DType, int> types = {
        {DType::Float32, Nccl::kFloat32}, {DType::Float64, Nccl::kFloat64}, {DType::Int64, Nccl::kInt64}};
    const auto sum = [&](cudaStream_t stream) {
      check_nccl(nccl_.all_reduce(memory, memory, count, types.at(dtype), Nccl::kSum, communicator_, stream));
    };
    enter(device);
    sum(stream_);  // NCCL connects the ranks on first use, which is better done outside a capture
    check(cudaStreamSynchronize(stream_), "waiting for NCCL");
    OwnedGraph graph = capture_on(stream_, sum);
    OwnedExecutable executable = instantiate(graph.get());
    captured.push_back({memory, std::move(graph), std::move(executable)});
    return static_cast<int>(captured.size()) - 1;
  }

  std::deque<CapturedSum> captured;

 private:
  const Nccl& nccl() const {
    if (!nccl_.all_reduce) throw std::runtime_error("NCCL has not been loaded");
    return nccl_;
  }

  void check_nccl(int result) const {
    if (result == 0) return;
    throw std::runtime_error(std::string("NCCL failed: ") + nccl_.error_string(result) + "; NCCL_DEBUG=WARN says more");
  }

  Nccl nccl_{};
  int device_ = -1;
  void* communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

NcclCollectives& the_collectives() {
  static NcclCollectives& collectives = *new NcclCollectives;  // never destroyed: CUDA may be gone by then
  return collectives;
}

Launch prepare_all_reduce(Call& call) {
  const size_t index = call.integer("captured");
  call.require(index < the_collectives().captured.size(), "no such sum has been captured");
  return [x = call.tensor("x"), sum = &the_collectives().captured[index]](const Frame& frame) {
    if (frame.data<void>(x) != sum->memory) throw std::invalid_argument("all_reduce: x is not the captured memory");
    Work work;
    work.captured = sum->graph.get();
    work.library_call = [sum](cudaStream_t stream) {
      check(cudaGraphLaunch(sum->executable.get(), stream), "launching an all-reduce");
    };
    submit(frame, std::move(work));
  };
}

}  // namespace

Collectives& nccl_collectives() { return the_collectives(); }

PYCONV_KERNEL(all_reduce, prepare_all_reduce);

}  // namespace pyconv::PYCONV_GPU
