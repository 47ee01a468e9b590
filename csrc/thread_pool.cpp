// Each worker watches a cache line of its own. It stays awake for a millisecond after its last share, so a plan pays
// for one wake-up at most, and a training loop for none.
#include "thread_pool.h"

#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "parallel.h"

namespace pyconv {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

#if defined(__x86_64__)
constexpr uint64_t kFlushDenormals = 0x8040;  // results and operands
uint64_t float_mode() { return __builtin_ia32_stmxcsr() & ~0x3fu; }
void write_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(uint32_t(mode)); }
void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushDenormals = 1 << 24;
uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
void relax() { asm volatile("isb"); }
#else
constexpr uint64_t kFlushDenormals = 0;
uint64_t float_mode() { return 0; }
void write_float_mode(uint64_t) {}
void relax() {}
#endif

void set_float_mode(uint64_t mode) {
  if (mode != float_mode()) write_float_mode(mode);
}

// False if `ready` does not come true soon. After the first microseconds it offers the core to whoever else wants it:
// on a crowded machine that may be the very thread that it is waiting for.
template <class Condition>
bool spin_until(const Condition& ready) {
  if (ready()) return true;
  const auto start = Clock::now();
  for (auto waited = Clock::duration(0); waited < 1ms; waited = Clock::now() - start) {
    if (waited > 20us) std::this_thread::yield();
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
      relax();
    }
  }
  return false;
}

template <class Condition>
void wait_until(const Condition& ready) {
  if (spin_until(ready)) return;
  while (!ready()) std::this_thread::sleep_for(20us);
}

#ifdef __linux__
int current_cpu() { return sched_getcpu(); }

// Linux often wakes a thread on its waker's core, and may leave the two there for seconds while another core idles.
void leave_cpu(int cpu) {
  cpu_set_t allowed;
  if (cpu < 0 || cpu >= CPU_SETSIZE || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int current_cpu() { return -1; }
void leave_cpu(int) {}
#endif

struct Job {
  Task task;
  const void* context;
  int threads;
  uint64_t float_mode;
};

thread_local int team_size = 1;    // what a new region may use
thread_local int region_size = 1;  // of the region that this thread is in

void run_share(const Job& job, int thread) noexcept {
  const int team = std::exchange(team_size, 1), region = std::exchange(region_size, job.threads);
  job.task(job.context, thread, job.threads);
  team_size = team;
  region_size = region;
}

class alignas(128) Worker {
 public:
  explicit Worker(int thread) : thread_(thread) { std::thread(&Worker::work, this).detach(); }

  void post(const Job& job, int cpu) {
    job_ = job;
    callers_cpu_.store(cpu, std::memory_order_relaxed);
    state_.store(kPosted, std::memory_order_release);
  }

  // Needs a fence after `post`.
  void wake() {
    if (!asleep_.load(std::memory_order_relaxed)) return;
    std::lock_guard lock(mutex_);
    alarm_.notify_one();
  }

  // Runs the posted share, unless somebody else has begun it.
  void help() {
    State expected = kPosted;
    if (state_.load(std::memory_order_relaxed) != kPosted || !state_.compare_exchange_strong(expected, kBusy)) return;
    set_float_mode(job_.float_mode);
    run_share(job_, thread_);
    state_.store(kIdle, std::memory_order_release);
  }

  bool idle() const { return state_.load(std::memory_order_acquire) == kIdle; }

 private:
  enum State { kIdle, kPosted, kBusy };

  // Says no for a while after each move, in case there is nowhere better.
  bool crowds_caller() const {
    const int cpu = callers_cpu_.load(std::memory_order_relaxed);
    return cpu >= 0 && cpu == current_cpu() && Clock::now() - last_move_ > 4ms;
  }

  void work() {
    const auto posted = [this] { return state_.load() == kPosted; };
    const auto posted_or_crowded = [&] { return posted() || crowds_caller(); };
    for (;; help()) {
      if (crowds_caller()) {
        leave_cpu(current_cpu());
        last_move_ = Clock::now();
      }
      if (spin_until(posted_or_crowded)) continue;
      std::unique_lock lock(mutex_);
      asleep_.store(true);
      // Any wake-up starts a new spin: even if the caller has taken this share, more are on their way.
      if (!posted()) alarm_.wait(lock);
      asleep_.store(false);
    }
  }

  std::atomic<State> state_{kIdle};
  std::atomic<bool> asleep_{false};
  Job job_{};
  std::atomic<int> callers_cpu_{-1};
  Clock::time_point last_move_;
  const int thread_;
  std::mutex mutex_;
  std::condition_variable alarm_;
};

std::vector<Worker*>& workers = *new std::vector<Worker*>;  // never destroyed: the threads run until the process ends
alignas(128) std::atomic<int> arrivals{0};
alignas(128) std::atomic<unsigned> barriers_passed{0};

}  // namespace

int available_threads() { return team_size; }

void run_shares(int threads, Task task, const void* context) {
  threads = std::clamp(threads, 1, team_size);
  if (threads == 1) return run_share({task, context, 1, 0}, 0);
  const Job job{task, context, threads, float_mode()};
  const int helpers = threads - 1, cpu = current_cpu();
  for (int i = 0; i < helpers; ++i) workers[i]->post(job, cpu);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (int i = 0; i < helpers; ++i) workers[i]->wake();
  run_share(job, 0);
  // If the region has a barrier, every share has begun by now, so taking one cannot deadlock.
  for (int i = helpers - 1; i >= 0; --i) workers[i]->help();
  for (int i = 0; i < helpers; ++i) wait_until([&] { return workers[i]->idle(); });
}

void barrier() {
  if (region_size == 1) return;
  const unsigned passed = barriers_passed.load(std::memory_order_relaxed);
  if (arrivals.fetch_add(1, std::memory_order_acq_rel) + 1 == region_size) {
    arrivals.store(0, std::memory_order_relaxed);
    barriers_passed.store(passed + 1, std::memory_order_release);
  } else {
    wait_until([&] { return barriers_passed.load(std::memory_order_acquire) != passed; });
  }
}

Team::Team(int threads) : callers_mode_(float_mode()) {
  while (threads > 1 && int(workers.size()) < threads - 1) workers.push_back(new Worker(int(workers.size()) + 1));
  team_size = threads;
}

Team::~Team() {
  team_size = 1;
  set_float_mode(callers_mode_);
}

void Team::flush_denormals(bool flush) {
  set_float_mode(flush ? callers_mode_ | kFlushDenormals : callers_mode_ & ~kFlushDenormals);
}

void forget_workers() { workers.clear(); }

}  // namespace pyconv
