// The executor's side of the thread pool; kernels use parallel.h.
#pragma once

#include <cstdint>

namespace pyconv {

// Lends the pool to this thread for one plan, and then restores its floating-point mode. One team of several threads at
// a time.
class Team {
 public:
  explicit Team(int threads);
  ~Team();
  Team(const Team&) = delete;

  void flush_denormals(bool flush);

 private:
  const uint64_t callers_mode_;
};

// For the child of a fork, which has inherited the pool without its threads.
void forget_workers();

}  // namespace pyconv
