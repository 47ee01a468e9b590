// Hands out numbered tasks to the threads of a parallel region.
#pragma once

#include <algorithm>
#include <atomic>

#include "cpu/spacing.h"
#include "kernel.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {

// No more threads than can each be given a few microseconds of this many multiply-adds.
inline int threads_for(const Call& call, double multiply_adds) {
  return int(std::clamp<double>(multiply_adds / 200e3, 1, call.threads));
}

// A thread first takes its own share in order, which keeps its cache warm from one task and one layer to the next, and
// then helps the others. Results must not depend on who takes a task.
class Tasks {
 public:
  Tasks(int64_t count, int threads)
      : count_(count), threads_(int(std::min<int64_t>(count, threads))), queues_(std::min(threads_, kMaxQueues)) {
    for (int i = 0; i < queues_; ++i) next_[i].task.store(share(count, i, queues_).begin, std::memory_order_relaxed);
  }

  int threads() const { return threads_; }

  // Whether the next task is another thread's. Its memory must not be prefetched: a core is slow to write lines that
  // another has read.
  bool ends_share(int64_t task) const {
    return share(count_, ((task + 1) * queues_ - 1) / count_, queues_).end == task + 1;
  }

  bool take(int thread, int64_t& task) {
    for (int i = 0; i < queues_; ++i) {
      const int queue = (thread + i) % queues_;
      const int64_t end = share(count_, queue, queues_).end;
      if (i > 0 && next_[queue].task.load(std::memory_order_relaxed) >= end) continue;
      task = next_[queue].task.fetch_add(1, std::memory_order_relaxed);
      if (task < end) return true;
    }
    return false;
  }

 private:
  static constexpr int kMaxQueues = 64;
  struct alignas(64) Cursor {
    std::atomic<int64_t> task;
  };

  int64_t count_;
  int threads_, queues_;
  Cursor next_[kMaxQueues];
};

// Calls body(task, thread) for each task below `count`.
template <class Body>
void for_each_task(int64_t count, int threads, const Body& body) {
  if (count <= threads) {
    return parallel(int(count), [&](int thread, int shares) {
      for (int64_t task = thread; task < count; task += shares) body(task, thread);
    });
  }
  Tasks tasks(count, threads);
  parallel(tasks.threads(), [&](int thread, int) {
    for (int64_t task; tasks.take(thread, task);) body(task, thread);
  });
}

}  // namespace pyconv::PYCONV_TARGET
