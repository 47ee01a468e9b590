// Works the thread pool hard, for the thread sanitizer: regions of every size, barriers, sleeping workers, and teams
// that pass from one caller to another. All shared data is plain, so only the pool's own ordering protects it.
#include "thread_pool.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "parallel.h"

namespace {

using namespace pyconv;

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

void run_plan(int threads, int round) {
  Team team(threads);
  team.flush_denormals(round % 2);
  std::vector<int> items(1 + round % 50), mine(threads), seen(threads);
  for (int pass = 0; pass < 3; ++pass) {
    parallel_for(items.size(), 1 + pass, [&](int64_t begin, int64_t end) {
      parallel_for(end - begin, 1, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) ++items[begin + i];
      });
    });
  }
  for (int count : items) expect(count == 3, "each item is visited once in a pass");

  parallel(threads, [&](int thread, int count) {
    for (int phase = 1; phase <= 3; ++phase) {
      mine[thread] = phase;
      barrier();
      seen[thread] += mine[(thread + 1) % count];
      barrier();
    }
  });
  for (int total : seen) expect(total == 6, "a barrier shows each share its neighbour's write");
}

}  // namespace

int main() {
  std::mutex device;
  const auto call = [&](int caller) {
    for (int round = 0; round < 100; ++round) {
      run_plan(1, round);  // a private plan needs no lock
      const std::lock_guard lock(device);
      run_plan(1 + (round * 7 + caller) % 9, round);
      if (round % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));  // the workers fall asleep
    }
  };
  std::thread other(call, 1);
  call(0);
  other.join();
  std::puts("the pool passed");
}
