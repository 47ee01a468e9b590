#include "cuda/backend/runtime.h"

#include <pthread.h>

#include <stdexcept>

#include "allocator.h"

namespace pyconv::PYCONV_GPU {
namespace {

bool forked = false;

}  // namespace

void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

void refuse_in_child() {
  if (!forked) return;
  throw std::runtime_error(
      "CUDA cannot be used in a process forked after its parent used it; keep the GPU work in the parent, or start "
      "the process with multiprocessing's 'spawn' method");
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
