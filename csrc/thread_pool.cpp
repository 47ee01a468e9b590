// Each thread has a seat: a cache line where the leader posts its share of a region. Seat 0 is the caller's, who leads
// unless it has left an errand to the first worker. A worker stays awake for a millisecond after its last share, so a
// plan pays for one wake-up at most, and a training loop for none.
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
  int threads;  // 0 for an errand
  uint64_t float_mode;
};

thread_local int team_size = 1;  // what a new region may use
thread_local int widest = 1;
thread_local int own_seat = 0;

alignas(128) std::atomic<bool> errand_open{false};

void run_share(const Job& job, int thread) noexcept {
  const int team = std::exchange(team_size, 1);
  job.task(job.context, thread, job.threads);
  team_size = team;
}

class alignas(128) Seat {
 public:
  explicit Seat(int number) : number_(number) {
    if (number > 0) std::thread(&Seat::work, this).detach();
  }

  void post(const Job& job, int cpu) {
    job_ = job;
    leaders_cpu_.store(cpu, std::memory_order_relaxed);
    state_.store(kPosted, std::memory_order_release);
  }

  // Needs a fence after `post`.
  void wake() {
    if (!asleep_.load(std::memory_order_relaxed)) return;
    std::lock_guard lock(mutex_);
    alarm_.notify_one();
  }

  // Runs the posted job, unless somebody else has begun it.
  void help() noexcept {
    State expected = kPosted;
    if (!posted() || !state_.compare_exchange_strong(expected, kBusy)) return;
    const Job job = job_;
    set_float_mode(job.float_mode);
    if (job.threads) {
      run_share(job, number_);
      state_.store(kIdle, std::memory_order_release);
    } else {
      state_.store(kIdle, std::memory_order_release);  // the errand's own regions may need this seat
      job.task(job.context, 0, 1);
      errand_open.store(false, std::memory_order_release);
    }
  }

  bool posted() const { return state_.load() == kPosted; }
  bool idle() const { return state_.load(std::memory_order_acquire) == kIdle; }

 private:
  enum State { kIdle, kPosted, kBusy };

  // Says no for a while after each move, in case there is nowhere better.
  bool crowds_leader() const {
    const int cpu = leaders_cpu_.load(std::memory_order_relaxed);
    return cpu >= 0 && cpu == current_cpu() && Clock::now() - last_move_ > 4ms;
  }

  void work() {
    own_seat = number_;
    for (;; help()) {
      if (crowds_leader()) {
        leave_cpu(current_cpu());
        last_move_ = Clock::now();
      }
      if (spin_until([this] { return posted() || crowds_leader(); })) continue;
      std::unique_lock lock(mutex_);
      asleep_.store(true);
      // Any wake-up starts a new spin: even if the leader has taken this share, more are on their way.
      if (!posted()) alarm_.wait(lock);
      asleep_.store(false);
    }
  }

  std::atomic<State> state_{kIdle};
  std::atomic<bool> asleep_{false};
  Job job_{};
  std::atomic<int> leaders_cpu_{-1};
  Clock::time_point last_move_;
  const int number_;
  std::mutex mutex_;
  std::condition_variable alarm_;
};

std::vector<Seat*>& seats = *new std::vector<Seat*>;  // never destroyed: the threads run until the process ends

// Posts to the seats in [first, end), but for this thread's own.
void post(const Job& job, int first, int end) {
  const int cpu = current_cpu();
  for (int i = first; i < end; ++i)
    if (i != own_seat) seats[i]->post(job, cpu);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (int i = first; i < end; ++i) seats[i]->wake();
}

}  // namespace

int available_threads() { return team_size; }

void run_shares(int threads, Task task, const void* context) {
  threads = std::clamp(threads, 1, team_size);
  if (threads == 1) return run_share({task, context, 1, 0}, 0);
  const Job job{task, context, threads, float_mode()};
  widest = std::max(widest, threads);
  post(job, 0, threads);
  run_share(job, own_seat);
  for (int i = threads - 1; i >= 0; --i) seats[i]->help();
  for (int i = 0; i < threads; ++i) wait_until([&] { return seats[i]->idle(); });
}

Team::Team(int threads) : callers_mode_(float_mode()) {
  while (threads > 1 && int(seats.size()) < threads) seats.push_back(new Seat(int(seats.size())));
  team_size = threads, widest = 1;
}

Team::~Team() {
  team_size = 1;
  set_float_mode(callers_mode_);
}

void Team::flush_denormals(bool flush) {
  set_float_mode(flush ? callers_mode_ | kFlushDenormals : callers_mode_ & ~kFlushDenormals);
}

int Team::take_width() { return std::exchange(widest, 1); }

void start_errand(Task task, const void* context) {
  errand_open.store(true, std::memory_order_relaxed);
  post({task, context, 0, float_mode()}, 1, 2);
}

void finish_errand() {
  const auto done = [] { return !errand_open.load(std::memory_order_acquire); };
  if (done()) return;
  const uint64_t mode = float_mode();
  for (seats[1]->help(); !done(); seats[0]->help()) wait_until([&] { return done() || seats[0]->posted(); });
  set_float_mode(mode);
}

void forget_workers() { seats.clear(); }

}  // namespace pyconv
