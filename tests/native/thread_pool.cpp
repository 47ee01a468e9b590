// Works the thread pool hard, for the thread sanitizer: regions of every size, errands, sleeping workers, and teams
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
  std::vector<int> items(1 + round % 50);
  for (int pass = 0; pass < 3; ++pass) {
    parallel_for(items.size(), 1 + pass, [&](int64_t begin, int64_t end) {
      parallel_for(end - begin, 1, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) ++items[begin + i];
      });
    });
  }
  for (int count : items) expect(count == 3, "each item is visited once in a pass");
}

struct Errand {
  int threads, round;
  mutable bool done;
};

// The caller comes back at once, in the middle, or when all is over.
void run_errand(int threads, int round) {
  const Errand errand{threads, round, false};
  start_errand(
      [](const void* context, int, int) {
        const Errand& errand = *static_cast<const Errand*>(context);
        for (int i = 0; i < 5; ++i) run_plan(errand.threads, errand.round + i);
        errand.done = true;
      },
      &errand);
  run_plan(1, round);
  if (round % 3) std::this_thread::sleep_for(std::chrono::microseconds(round % 3 == 1 ? 20 : 2000));
  finish_errand();
  expect(errand.done, "an errand is done when it has been finished");
}

}  // namespace

int main() {
  std::mutex device;
  const auto call = [&](int caller) {
    for (int round = 0; round < 100; ++round) {
      run_plan(1, round);  // a private plan needs no lock
      const std::lock_guard lock(device);
      const int threads = 1 + (round * 7 + caller) % 9;
      run_plan(threads, round);
      if (threads > 1) run_errand(threads, round);
      if (round % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));  // the workers fall asleep
    }
  };
  std::thread other(call, 1);
  call(0);
  other.join();
  std::puts("the pool passed");
}
