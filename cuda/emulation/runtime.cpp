#include "cuda/emulation/runtime.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "cuda/emulation/tma.h"

namespace pyconv::emulated {

using Task = std::function<void()>;
using Clock = std::chrono::steady_clock;

struct FakeNode {
  size_t index;
  std::vector<size_t> dependencies;
  Task task;
};

struct FakeGraph {
  std::deque<FakeNode> nodes;
};

struct FakeExecutable {
  std::vector<Task> tasks;
  std::vector<size_t> order;
};

struct FakeStream {
  int device;
  std::deque<Task> tasks;
  FakeGraph* capture = nullptr;
};

struct FakeEvent {
  int device;
  bool timed;
  FakeStream* stream = nullptr;
  std::shared_ptr<Clock::time_point> reached;  // zero until then
};

namespace {

constexpr size_t kMemoryBytes = size_t{2} << 30;
constexpr size_t kFenceBytes = 256;
constexpr struct {
  const char* name;
  int major, minor, multiprocessors;
  size_t shared_bytes;
} kModels[kDevices] = {{"Emulated Ampere", 8, 6, 4, 99 * 1024},  // the least that any GPU with TF32 offers
                       {"Emulated Turing", 7, 5, 6, 64 * 1024},
                       {"Emulated Hopper", 9, 0, 4, kMaxSharedBytes}};

struct Allocation {
  int device;
  size_t bytes;
};

struct Driver {
  std::recursive_mutex mutex;
  std::deque<FakeStream> streams;
  std::map<void*, Allocation> allocations;
  size_t used[kDevices] = {};
  const char* broken_rule = nullptr;  // sticky, as a real fault is
};

Driver& driver = *new Driver;  // buffers are still freed while the process ends
thread_local int current_device = 0;

struct Lock : std::lock_guard<std::recursive_mutex> {
  Lock() : lock_guard(driver.mutex) {}
};

cudaError_t status() { return driver.broken_rule ? cudaErrorLaunchFailure : cudaSuccess; }

bool run_one(FakeStream& stream) {
  if (stream.tasks.empty()) return false;
  if (!driver.broken_rule) stream.tasks.front()();
  stream.tasks.pop_front();
  return true;
}

bool is_reversed() {
  const char* order = std::getenv("PYCONV_EMULATE_CUDA");
  return order && std::string(order) == "reverse";
}

bool is_device_memory(const void* start, size_t bytes, int device) {
  auto found = driver.allocations.upper_bound(const_cast<void*>(start));
  if (found-- == driver.allocations.begin()) return false;
  const char* end = static_cast<char*>(found->first) + found->second.bytes;
  return found->second.device == device && static_cast<const char*>(start) + bytes <= end;
}

// Empty if a GPU would refuse the launch.
Task kernel_task(const cudaKernelNodeParams& launch) {
  const Function& function = *static_cast<const Function*>(launch.func);
  const dim3 grid = launch.gridDim;
  const unsigned threads = launch.blockDim.x, shared_bytes = launch.sharedMemBytes;
  if (!grid.x || !grid.y || !grid.z || grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535) return {};
  if (!threads || threads % 32 || threads > kMaxThreads) return {};
  if (shared_bytes > function.shared_limit[current_device]) return {};
  const auto* first = static_cast<const char*>(launch.kernelParams[0]);
  return [&function, grid, threads, shared_bytes, reverse = is_reversed(),
          arguments = std::vector<char>(first, first + function.argument_bytes),
          guard = *static_cast<void**>(launch.kernelParams[1])] {
    driver.broken_rule = run_grid(function, arguments.data(), guard, grid, threads, shared_bytes, reverse);
  };
}

Task chain_task(const FakeGraph& captured) {
  return [nodes = captured.nodes] {
    for (const FakeNode& node : nodes) node.task();
  };
}

cudaError_t add_node(cudaGraphNode_t* node, FakeGraph& graph, const cudaGraphNode_t* dependencies, size_t count,
                     Task task) {
  std::set<size_t> indices;
  for (size_t i = 0; i < count; ++i) indices.insert(dependencies[i]->index);
  if (!task || indices.size() != count) return cudaErrorInvalidValue;
  *node = &graph.nodes.emplace_back(FakeNode{graph.nodes.size(), {indices.begin(), indices.end()}, std::move(task)});
  return cudaSuccess;
}

// Always the newest node that may run.
std::vector<size_t> contrary_order(const FakeGraph& graph) {
  std::vector<std::vector<size_t>> followers(graph.nodes.size());
  std::vector<size_t> awaited, order;
  std::set<size_t, std::greater<>> ready;
  for (const FakeNode& node : graph.nodes) {
    for (size_t dependency : node.dependencies) followers[dependency].push_back(node.index);
    awaited.push_back(node.dependencies.size());
    if (node.dependencies.empty()) ready.insert(node.index);
  }
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (size_t follower : followers[order.back()]) {
      if (--awaited[follower] == 0) ready.insert(follower);
    }
  }
  return order;
}

bool is_pending(const FakeEvent& event) { return event.reached && *event.reached == Clock::time_point{}; }

}  // namespace

cudaError_t enqueue(cudaStream_t stream, Task task) {
  Lock lock;
  if (!task) return cudaErrorInvalidValue;
  if (stream->device != current_device) return cudaErrorInvalidDevice;
  if (stream->capture) {
    stream->capture->nodes.push_back({stream->capture->nodes.size(), {}, std::move(task)});
  } else {
    stream->tasks.push_back(std::move(task));
    if (stream->tasks.size() > 1024) run_one(*stream);  // a real queue fills up too
  }
  return status();
}

const char* cudaGetErrorString(cudaError_t error) {
  const char* const texts[] = {"no error",  "invalid argument", "out of memory", "no driver",
                               "no device", "wrong device",     "not ready",     driver.broken_rule};
  return texts[error];
}

cudaError_t cudaGetLastError() { return status(); }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kDevices, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  const auto& model = kModels[device];
  *properties = {{}, kMemoryBytes, model.major, model.minor, model.multiprocessors, {{static_cast<char>(device)}}};
  std::snprintf(properties->name, sizeof properties->name, "%s", model.name);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long, void*) {
  *function = nullptr;
  if (!std::strcmp(name, "cuTensorMapEncodeTiled")) *function = reinterpret_cast<void*>(cuTensorMapEncodeTiled);
  if (!std::strcmp(name, "cuTensorMapEncodeIm2col")) *function = reinterpret_cast<void*>(cuTensorMapEncodeIm2col);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  Lock lock;
  if (bytes > kMemoryBytes - driver.used[current_device]) return cudaErrorMemoryAllocation;
  if (posix_memalign(memory, 256, bytes + kFenceBytes)) return cudaErrorMemoryAllocation;
  std::memset(static_cast<char*>(*memory) + bytes, kPoison, kFenceBytes);
  driver.allocations[*memory] = {current_device, bytes};
  driver.used[current_device] += bytes;
  return status();
}

cudaError_t cudaFree(void* memory) {
  Lock lock;
  const auto found = driver.allocations.find(memory);
  if (found == driver.allocations.end()) return cudaErrorInvalidValue;
  const auto [device, bytes] = found->second;
  const auto busy = [&, device = device](const FakeStream& stream) {
    return stream.device == device && !stream.tasks.empty();
  };
  const unsigned char* fence = static_cast<unsigned char*>(memory) + bytes;
  if (std::any_of(driver.streams.begin(), driver.streams.end(), busy)) {
    driver.broken_rule = "memory was freed while work was queued";
  } else if (std::count(fence, fence + kFenceBytes, kPoison) != kFenceBytes) {
    driver.broken_rule = "a write past the end of an allocation";
  }
  driver.used[device] -= bytes;
  driver.allocations.erase(found);
  std::free(memory);
  return status();
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  Lock lock;
  *total = kMemoryBytes, *free = kMemoryBytes - driver.used[current_device];
  return status();
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  if (posix_memalign(memory, 256, bytes)) return cudaErrorMemoryAllocation;
  std::memset(*memory, kPoison, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) { return *device = host, cudaSuccess; }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  Lock lock;
  if (!is_device_memory(kind == cudaMemcpyHostToDevice ? to : from, bytes, stream->device)) {
    return cudaErrorInvalidValue;
  }
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  Lock lock;
  if (!is_device_memory(to, bytes, stream->device)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  Lock lock;
  *stream = &driver.streams.emplace_back(FakeStream{current_device, {}});
  return status();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  Lock lock;
  return run_one(*stream) ? cudaErrorNotReady : status();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Lock lock;
  if (stream->capture) return cudaErrorInvalidValue;
  while (run_one(*stream)) continue;
  return status();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream->capture) return cudaErrorInvalidValue;
  return cudaGraphCreate(&stream->capture, 0);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture;
  stream->capture = nullptr;
  return *graph ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new FakeEvent{current_device, !(flags & cudaEventDisableTiming), nullptr, nullptr};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device != stream->device) return cudaErrorInvalidDevice;
  event->stream = stream;
  event->reached = std::make_shared<Clock::time_point>();
  return enqueue(stream, [reached = event->reached] { *reached = Clock::now(); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  Lock lock;
  return is_pending(*event) && run_one(*event->stream) ? cudaErrorNotReady : status();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  while (cudaEventQuery(event) == cudaErrorNotReady) continue;
  return status();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  Lock lock;
  if (!start->timed || !end->timed || !start->reached || !end->reached) return cudaErrorInvalidValue;
  if (is_pending(*start) || is_pending(*end)) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*end->reached - *start->reached).count();
  return status();
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute, int value) {
  if (static_cast<size_t>(value) > kModels[current_device].shared_bytes) return cudaErrorInvalidValue;
  static_cast<Function*>(const_cast<void*>(function))->shared_limit[current_device] = value;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  const unsigned shared = static_cast<unsigned>(shared_bytes);
  return enqueue(stream, kernel_task({const_cast<void*>(function), grid, block, shared, arguments, nullptr}));
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) { return *graph = new FakeGraph, cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                                   size_t count, const cudaKernelNodeParams* parameters) {
  return add_node(node, *graph, dependencies, count, kernel_task(*parameters));
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                                       size_t count, cudaGraph_t child) {
  return add_node(node, *graph, dependencies, count, chain_task(*child));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  *executable = new FakeExecutable{{}, contrary_order(*graph)};
  for (const FakeNode& node : graph->nodes) (*executable)->tasks.push_back(node.task);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return delete executable, cudaSuccess; }

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* parameters) {
  Task task = kernel_task(*parameters);
  if (!task) return cudaErrorInvalidValue;
  executable->tasks.at(node->index) = std::move(task);
  return cudaSuccess;
}

cudaError_t cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node, cudaGraph_t child) {
  executable->tasks.at(node->index) = chain_task(*child);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (size_t node : executable->order) {
    if (const cudaError_t error = enqueue(stream, executable->tasks[node])) return error;
  }
  return cudaSuccess;
}

}  // namespace pyconv::emulated
