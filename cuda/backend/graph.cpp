#include "cuda/backend/graph.h"

#include <algorithm>

namespace pyconv::PYCONV_GPU {
namespace {

// The driver copies the arguments during the call that is given them.
struct KernelNode : cudaKernelNodeParams {
  explicit KernelNode(const Work& work) : cudaKernelNodeParams{}, guard(work.guard) {
    func = const_cast<void*>(work.function);
    gridDim = work.grid;
    blockDim = dim3(work.threads);
    sharedMemBytes = static_cast<unsigned>(work.shared_bytes);
    arguments[0] = work.arguments.get(), arguments[1] = &guard;
    kernelParams = arguments;
  }
  KernelNode(const KernelNode&) = delete;

  const Fault* guard;
  void* arguments[2];
};

cudaGraphNode_t add_node(cudaGraph_t graph, const std::vector<cudaGraphNode_t>& after, const Work& work, Queue& queue) {
  cudaGraphNode_t node;
  const KernelNode kernel(work);
  const auto add_child = [&](cudaGraph_t child) {
    return cudaGraphAddChildGraphNode(&node, graph, after.data(), after.size(), child);
  };
  check(work.function ? cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &kernel)
                      : add_child(work.captured ? work.captured : queue.capture(work).get()),
        "building a graph");
  return node;
}

cudaError_t update_node(cudaGraphExec_t executable, cudaGraphNode_t node, const Work& work, Queue& queue) {
  if (work.captured) return cudaSuccess;
  const KernelNode kernel(work);
  return work.function ? cudaGraphExecKernelNodeSetParams(executable, node, &kernel)
                       : cudaGraphExecChildGraphNodeSetParams(executable, node, queue.capture(work).get());
}

}  // namespace

Graph::Graph(const Schedule& schedule, const std::vector<WorkList>& work, const Frame& frame, int slot_count,
             Queue& queue)
    : schedule_(schedule), queue_(queue), addresses_(frame.slots, frame.slots + slot_count), scratch_(frame.scratch) {
  cudaGraph_t graph;
  check(cudaGraphCreate(&graph, 0), "building a graph");
  graph_.reset(graph);
  const std::vector<std::vector<int>> dependencies = schedule.dependencies(work);
  std::vector<cudaGraphNode_t> added;
  for (const WorkList& list : work) {
    nodes_.emplace_back();
    for (const Work& piece : list) {
      std::vector<cudaGraphNode_t> after;
      for (int earlier : dependencies[added.size()]) after.push_back(added[earlier]);
      added.push_back(add_node(graph, after, piece, queue));
      nodes_.back().push_back(added.back());
    }
  }
  executable_ = instantiate(graph);
  ++queue.counts.built;
}

bool Graph::is_stale(const Stop& stop, const Frame& frame) const {
  const auto moved = [&](int slot) { return frame.slots[slot] != addresses_[slot]; };
  return stop.kind == Stop::kOpening || frame.scratch != scratch_ ||
         std::any_of(stop.slots.begin(), stop.slots.end(), moved);
}

size_t Graph::count_stale(const Frame& frame) const {
  size_t count = 0;
  for (size_t i = 0; i < nodes_.size(); ++i) count += is_stale(schedule_.stops[i], frame) ? nodes_[i].size() : 0;
  return count;
}

// Launches that are already queued keep the arguments that they had.
bool Graph::update(const Frame& frame, uint64_t serial) {
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (!is_stale(schedule_.stops[i], frame)) continue;
    const WorkList work = schedule_.record(schedule_.stops[i], frame, serial, queue_.mailbox);
    if (work.size() != nodes_[i].size()) return false;
    for (size_t piece = 0; piece < work.size(); ++piece, ++queue_.counts.nodes_updated) {
      if (update_node(executable_.get(), nodes_[i][piece], work[piece], queue_) == cudaSuccess) continue;
      cudaGetLastError();
      return false;
    }
  }
  std::copy_n(frame.slots, addresses_.size(), addresses_.begin());
  scratch_ = frame.scratch;
  return true;
}

void Graph::launch() {
  check(cudaGraphLaunch(executable_.get(), queue_.stream), "launching a graph");
  ++queue_.counts.launched;
}

void launch_on_stream(const Work& work, cudaStream_t stream) {
  if (!work.function) return work.library_call(stream);
  const KernelNode kernel(work);
  check(
      cudaLaunchKernel(work.function, kernel.gridDim, kernel.blockDim, kernel.kernelParams, work.shared_bytes, stream),
      "launching a kernel");
}

}  // namespace pyconv::PYCONV_GPU
