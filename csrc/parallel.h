// Fork and join on the CPU's thread pool, for a kernel's Launch. Bodies must not throw.
#pragma once

#include <algorithm>
#include <cstdint>

namespace pyconv {

using Task = void (*)(const void* context, int thread, int threads);
void run_shares(int threads, Task task, const void* context);

// The running plan's Call::threads; 1 inside a parallel region.
int available_threads();

// Calls body(thread, threads) for each thread below `threads`, which is at most Call::threads. `thread` numbers a share
// of the work, and may index scratch memory; a share whose thread is late is run by another.
template <class Body>
void parallel(int threads, const Body& body) {
  run_shares(
      threads, [](const void* context, int thread, int count) { (*static_cast<const Body*>(context))(thread, count); },
      &body);
}

struct Range {
  int64_t begin, end;
};

// One of `threads` even parts of [0, count).
inline Range share(int64_t count, int thread, int threads) {
  return {count * thread / threads, count * (thread + 1) / threads};
}

// Calls body(begin, end) on parts of [0, count) with at least `grain` items, which should be about 2 µs of work.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  const int64_t parts = std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, available_threads());
  parallel(int(parts), [&](int thread, int threads) {
    const Range range = share(count, thread, threads);
    body(range.begin, range.end);
  });
}

}  // namespace pyconv
