// A schedule as one CUDA graph. Kernels hold their addresses as arguments, so nothing is copied into place: when an
// input or output has moved, only the nodes that use it are given new arguments.
#pragma once

#include "cuda/backend/schedule.h"

namespace pyconv::PYCONV_GPU {

class Graph {
 public:
  Graph(const Schedule& schedule, const std::vector<WorkList>& work, const Frame& frame, int slot_count, Queue& queue);

  // How many nodes hold addresses other than the frame's.
  size_t count_stale(const Frame& frame) const;

  // Returns false if the driver refuses, and the graph is then of no further use.
  bool update(const Frame& frame, uint64_t serial);
  void launch();

 private:
  bool is_stale(const Stop& stop, const Frame& frame) const;

  const Schedule& schedule_;
  Queue& queue_;
  OwnedGraph graph_;  // its nodes name those of the executable
  OwnedExecutable executable_;
  std::vector<std::vector<cudaGraphNode_t>> nodes_;  // of each stop
  std::vector<void*> addresses_;
  void* scratch_;
};

void launch_on_stream(const Work& work, cudaStream_t stream);

}  // namespace pyconv::PYCONV_GPU
