// Finds the GPUs, and says why when there are none.
#include "cuda/backend/runtime.h"

#include <pthread.h>

#include <stdexcept>

#include "allocator.h"
#include "cuda/backend/cublas.h"
#include "cuda/backend/gpu_backend.h"
#include "cuda/backend/nccl.h"

namespace pyconv::PYCONV_GPU {
namespace {

bool forked = false;

void refuse_in_child() {
  if (!forked) return;
  throw std::runtime_error(
      "CUDA cannot be used in a process forked after its parent used it; keep the GPU work in the parent, or start "
      "the process with multiprocessing's 'spawn' method");
}

struct Survey {
  std::vector<GpuProperties> devices;
  std::string problem;
};

std::string explain_absence(cudaError_t status) {
  if (status == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver is missing, or older than the CUDA that pyconv was built with; install or update it";
  }
  if (status == cudaErrorNoDevice || status == cudaSuccess) {
    return "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
  }
  return std::string("CUDA could not start (") + cudaGetErrorString(status) + "); check nvidia-smi";
}

Survey take_survey() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0) {
    return {{}, "no GPU is available: " + explain_absence(status) + ", or use the device 'cpu'"};
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  Survey survey;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu;
    check(cudaGetDeviceProperties(&gpu, index), "reading a GPU's properties");
    const std::string uuid(gpu.uuid.bytes, sizeof gpu.uuid.bytes);
    survey.devices.push_back({gpu.name, gpu.major, gpu.minor, gpu.multiProcessorCount, gpu.totalGlobalMem, uuid});
  }
  return survey;
}

class Runtime final : public Gpus {
 public:
  int count() override { return static_cast<int>(devices().size()); }

  GpuProperties properties(int index) override {
    if (index >= 0 && index < count()) return devices()[index];
    throw std::runtime_error("there is no GPU " + std::to_string(index) + ": this machine shows " +
                             std::to_string(count()) + ", numbered from 0");
  }

  std::unique_ptr<GpuBackend> open(int index) override {
    const GpuProperties gpu = properties(index);
    if (10 * gpu.major + gpu.minor >= 75) return make_backend(index);
    throw std::runtime_error(gpu.name +
                             " is too old: pyconv needs compute capability 7.5 or more; use the device 'cpu'");
  }

  void load_cublas(const std::string& path) override { PYCONV_GPU::load_cublas(path); }
  Collectives& collectives() override { return nccl_collectives(); }

 private:
  static const std::vector<GpuProperties>& devices() {
    refuse_in_child();
    static const Survey& survey = *new Survey(take_survey());
    if (survey.devices.empty()) throw std::runtime_error(survey.problem);
    return survey.devices;
  }
};

}  // namespace

Gpus& gpus() {
  static Runtime runtime;
  return runtime;
}

Hardware hardware(int device) {
  const GpuProperties gpu = gpus().properties(device);
  return {gpu.multiprocessors, gpu.major >= 8, gpu.major == 9};
}

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a library would take this failure for its own
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(std::string("out of memory while ") + doing);
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status));
}

bool is_forked_child() { return forked; }

// The previous device is not restored: that would start a context on GPU 0 in every process of a many-GPU job.
void enter(int device) {
  refuse_in_child();
  check(cudaSetDevice(device), "selecting the GPU");
}

void* allocate_pinned(size_t nbytes) {
  void* memory;
  check(cudaHostAlloc(&memory, nbytes, cudaHostAllocMapped), "pinning host memory");
  return memory;
}

OwnedEvent create_event(unsigned flags) {
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return OwnedEvent(event);
}

cudaStream_t create_stream() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return stream;
}

OwnedExecutable instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  check(cudaGraphInstantiate(&executable, graph, 0), "instantiating a graph");
  return OwnedExecutable(executable);
}

OwnedGraph capture_on(cudaStream_t stream, const std::function<void(cudaStream_t)>& library_call) {
  // Relaxed, or another thread's cudaMalloc would break the capture.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capturing a library call");
  cudaGraph_t graph = nullptr;
  try {
    library_call(stream);
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "capturing a library call");
  return OwnedGraph(graph);
}

}  // namespace pyconv::PYCONV_GPU
