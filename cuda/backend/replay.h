// Runs one plan: kernel by kernel the first time, and from then on as a graph.
#pragma once

#include <list>

#include "cuda/backend/graph.h"

namespace pyconv::PYCONV_GPU {

class Replay {
 public:
  Replay(const Program& program, Queue& queue) : program_(program), queue_(queue), schedule_(program) {}

  // Returns once the fault is known, which is at once for a plan that cannot fault.
  Fault run(const Frame& frame, double* seconds);

 private:
  bool suits_graph(const Frame& frame) const;
  std::vector<WorkList> record(const Frame& frame, uint64_t serial);
  void run_on_stream(const Frame& frame, uint64_t serial, double* seconds);
  Graph& graph_for(const Frame& frame, uint64_t serial);
  void poison(const Frame& frame);

  const Program& program_;
  Queue& queue_;
  const Schedule schedule_;
  std::list<Graph> graphs_;  // the last one used comes first
  bool has_run_ = false;
};

}  // namespace pyconv::PYCONV_GPU
