// The executor's side of the thread pool; kernels use parallel.h.
#pragma once

#include <cstdint>

#include "parallel.h"

namespace pyconv {

// Lends the pool to this thread for one plan, and then restores its floating-point mode. One team of several threads at
// a time.
class Team {
 public:
  explicit Team(int threads);
  ~Team();
  Team(const Team&) = delete;

  void flush_denormals(bool flush);
  // The most threads that one region has used since the last call.
  int take_width();

 private:
  const uint64_t callers_mode_;
};

// Lets a worker call task(context, 0, 1), which may form a team, while the caller goes on. A team of several threads
// must have come before, and no other may be formed until `finish_errand`, in which the caller takes up its shares
// again.
void start_errand(Task task, const void* context);
void finish_errand();

// For the child of a fork, which has inherited the pool without its threads.
void forget_workers();

}  // namespace pyconv
