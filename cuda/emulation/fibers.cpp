// Each warp runs as far as it can before the next one starts, so a missing barrier shows in one of the two orders.
#include "cuda/emulation/fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

namespace pyconv::emulated {

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int kLanes = 32;
constexpr size_t kStackBytes = 64 * 1024;
constexpr size_t kSharedFenceBytes = 1024;
constexpr uint32_t kFirstSharedAddress = 1024 + 16;  // aligned no better than promised

enum class State { Ready, AtWarp, AtBarrier, Waiting, Done };

struct Copy {
  void* to;
  const void* from;  // null for zeros
  int bytes;
  int group;
};

// swapcontext makes a system call, so it only starts a fiber; the compiler's own jumps switch between them.
struct Context {
  void* registers[5];
};

struct Fiber {
  Context context;
  std::unique_ptr<char[]> stack;
  State state = State::Done;
  WarpOperation operation = nullptr;
  void* operands = nullptr;
  const unsigned* counter = nullptr;
  unsigned seen = 0;
  std::vector<Copy> copies;
  int groups = 0;
};

struct NamedBarrier {
  int arrived;
  unsigned rounds;
};

Fiber fibers[kMaxThreads];
NamedBarrier named_barriers[16];
Fiber* running;
Context scheduler;
alignas(128) unsigned char shared[kMaxSharedBytes + kSharedFenceBytes];

struct {
  const Function* function;
  const void* arguments;
  const void* guard;
  size_t shared_bytes;
  bool reverse;
  int unfinished;
  const char* broken_rule;
} job;

uint64_t blocks_started = 0;

[[gnu::noinline, noreturn]] void jump(Context& to) { __builtin_longjmp(to.registers, 1); }

[[gnu::noinline]] void switch_context(Context& from, Context& to) {
  if (__builtin_setjmp(from.registers) == 0) jump(to);
}

void pause(State state) {
  running->state = state;
  switch_context(running->context, scheduler);
}

void serve() {
  for (;;) {
    job.function->run(job.arguments, job.guard);
    pause(State::Done);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes - (&fiber - fibers) % 16 * 256;  // spreads the stacks over cache sets
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  if (__builtin_setjmp(scheduler.registers) == 0) setcontext(&context);
}

void resume(int thread) {
  running = &fibers[thread];
  threadIdx.x = thread;
  running->stack ? switch_context(scheduler, running->context) : start(*running);
}

// Runs until every lane is done or waits for another warp.
void run_warp(int first) {
  Fiber* lanes = fibers + first;
  for (;;) {
    int at_warp = 0, waiting = 0;
    for (int i = 0; i < kLanes && !job.broken_rule; ++i) {
      const int lane = job.reverse ? kLanes - 1 - i : i;
      if (lanes[lane].state == State::Ready) resume(first + lane);
      at_warp += lanes[lane].state == State::AtWarp, waiting += lanes[lane].state == State::Waiting;
    }
    if (at_warp == 0 || waiting > 0 || job.broken_rule) return;
    void* operands[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lanes[lane].state != State::AtWarp || lanes[lane].operation != lanes[0].operation) {
        job.broken_rule = "some lanes did not reach a warp-wide instruction";
        return;
      }
      operands[lane] = lanes[lane].operands;
      lanes[lane].state = State::Ready;
    }
    lanes[0].operation(operands);
  }
}

bool may_wake(const Fiber& fiber) {
  return fiber.state == State::Waiting && (!fiber.counter || *fiber.counter != fiber.seen);
}

void wake(Fiber& fiber) {
  if (may_wake(fiber)) fiber.state = State::Ready;
}

// Whether any thread can go on.
bool start_round(int threads) {
  const auto all_are = [&](State state) {
    return std::all_of(fibers, fibers + threads, [=](const Fiber& fiber) { return fiber.state == state; });
  };
  if (all_are(State::Done)) return false;
  if (all_are(State::AtBarrier)) {
    for (int i = 0; i < threads; ++i) fibers[i].state = State::Ready;
  } else if (std::none_of(fibers, fibers + threads, may_wake)) {
    job.broken_rule = "some threads did not reach a barrier";
  }
  return !job.broken_rule;
}

void run_block(int threads) {
  ++blocks_started;
  std::memset(shared, kPoison, job.shared_bytes + kSharedFenceBytes);
  for (int i = 0; i < threads; ++i) {
    fibers[i].state = State::Ready;
    fibers[i].copies.clear();
  }
  std::fill(std::begin(named_barriers), std::end(named_barriers), NamedBarrier{});
  do {
    for (int i = 0; i < threads; i += kLanes) {
      const int first = job.reverse ? threads - kLanes - i : i;
      std::for_each(fibers + first, fibers + first + kLanes, wake);
      run_warp(first);
    }
  } while (!job.broken_rule && start_round(threads));
  if (job.unfinished && !job.broken_rule) job.broken_rule = "a block ended with a TMA load or a wgmma in flight";
  const unsigned char* fence = shared + job.shared_bytes;
  if (fence[0] != kPoison || std::memcmp(fence, fence + 1, kSharedFenceBytes - 1)) {
    job.broken_rule = "a write past the end of shared memory";
  }
}

}  // namespace

const char* run_grid(const Function& function, const void* arguments, const void* guard, dim3 grid, int threads,
                     size_t shared_bytes, bool reverse) {
  job = {&function, arguments, guard, shared_bytes, reverse, 0, nullptr};
  gridDim = grid, blockDim = dim3(threads), threadIdx = dim3(0, 0, 0);
  const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
  for (uint64_t i = 0; i < blocks && !job.broken_rule; ++i) {
    const uint64_t block = reverse ? blocks - 1 - i : i;
    blockIdx = dim3(block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y);
    run_block(threads);
  }
  if (job.broken_rule) {
    for (Fiber& fiber : fibers) fiber.stack.reset();  // some stopped in the middle of the kernel
  }
  return job.broken_rule;
}

void trap(const char* rule) {
  job.broken_rule = rule;
  jump(scheduler);
}

bool runs_in_reverse() { return job.reverse; }

uint64_t block_serial() { return blocks_started; }

void* block_memory() { return shared; }

uint32_t shared_address(const void* pointer) {
  return kFirstSharedAddress + static_cast<uint32_t>(static_cast<const unsigned char*>(pointer) - shared);
}

unsigned char* shared_bytes_at(uint32_t address, size_t bytes) {
  const size_t offset = address - kFirstSharedAddress;
  if (offset + bytes > job.shared_bytes) trap("an access outside shared memory");
  return shared + offset;
}

void note_unfinished(int change) { job.unfinished += change; }

void __syncthreads() { pause(State::AtBarrier); }

void sync_threads(int barrier, int threads) {
  if (barrier < 1 || barrier > 15 || threads % kLanes) trap("a bar.sync with bad operands");
  NamedBarrier& named = named_barriers[barrier];
  const unsigned round = named.rounds;
  if (++named.arrived == threads) named = {0, round + 1};
  wait_for_change(&named.rounds, round);
}

void wait_for_change(const unsigned* counter, unsigned seen) {
  running->counter = counter;
  running->seen = seen;
  pause(State::Waiting);
}

void with_warp(WarpOperation operation, void* operands) {
  running->operation = operation;
  running->operands = operands;
  pause(State::AtWarp);
}

void begin_copy(void* to, const void* from, int bytes, bool valid) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes) trap("a misaligned cp.async");
  const uintptr_t offset = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(shared);
  if (offset >= job.shared_bytes) trap("a cp.async outside shared memory");
  std::memset(to, kPoison, bytes);
  running->copies.push_back({to, valid ? from : nullptr, bytes, running->groups});
}

void commit_copy_group() { ++running->groups; }

void finish_copy_groups(int leave) {
  std::vector<Copy>& copies = running->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < running->groups - leave; ++copy) {
    copy->from ? std::memcpy(copy->to, copy->from, copy->bytes) : std::memset(copy->to, 0, copy->bytes);
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace pyconv::emulated
