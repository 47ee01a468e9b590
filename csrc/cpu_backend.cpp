#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backend.h"
#include "machine.h"
#include "mpi_sums.h"
#include "thread_pool.h"

namespace pyconv {
namespace {

constexpr size_t kHugePage = 2 << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kMapFrom = SIZE_MAX;  // the sanitizer guards only the heap
#else
constexpr size_t kMapFrom = 512 << 10;  // mapped blocks really go back to the system; sizes here are whole pages
#endif

void* map_pages(size_t nbytes) {
  const size_t slack = nbytes < kHugePage ? 0 : kHugePage;
  void* mapped = mmap(nullptr, nbytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (!slack) return mapped;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* block = static_cast<char*>(mapped) + lead;
  if (lead) munmap(mapped, lead);
  munmap(block + nbytes, slack - lead);
#ifdef MADV_HUGEPAGE
  madvise(block, nbytes, MADV_HUGEPAGE);
#endif
  return block;
}

// Runs from `frame.step` up to `end`, or to a fault.
void run_steps(Program& program, Frame& frame, int end, double* seconds) {
  using Clock = std::chrono::steady_clock;
  Team team(program.threads);
  for (auto start = seconds ? Clock::now() : Clock::time_point(); frame.step < end && !frame.fault->raised;
       ++frame.step) {
    Step& step = program.steps[frame.step];
    team.flush_denormals(step.flush_denormals);
    step.launch(frame);
    advance_sums();
    if (!seconds) continue;
    step.threads = team.take_width();
    const auto now = Clock::now();
    seconds[frame.step] = std::chrono::duration<double>(now - std::exchange(start, now)).count();
  }
  finish_sums();
}

class CpuBackend final : public Backend {
 public:
  void* allocate(size_t nbytes) override {
    return nbytes < kMapFrom ? std::aligned_alloc(64, nbytes) : map_pages(nbytes);
  }

  void free(void* memory, size_t nbytes) noexcept override {
    nbytes < kMapFrom ? std::free(memory) : void(munmap(memory, nbytes));
  }

  void upload(void* memory, const void* host, size_t nbytes) override { std::memcpy(memory, host, nbytes); }
  void download(void* host, const void* memory, size_t nbytes) override { std::memmove(host, memory, nbytes); }
  void synchronize() override { finish_errand(); }

  std::vector<std::string> targets() const override { return {instruction_set(), "portable"}; }

  Fault run(Program& program, Frame frame, double* seconds) override {
    Fault fault{};
    frame.fault = &fault;
    run_steps(program, frame, std::min<int>(program.tail, program.steps.size()), seconds);
    if (!fault.raised && frame.step < int(program.steps.size())) start_tail(program, frame, seconds);
    return fault;
  }

 private:
  // What the steps after the caller's return need of its memory.
  struct Tail {
    Program* program;
    Frame frame;
    double* seconds;
    std::vector<void*> slots;
    std::vector<double> scalars;
    Fault none{};
  };

  void start_tail(Program& program, Frame frame, double* seconds) {
    tail_.slots.assign(frame.slots, frame.slots + program.slot_count);
    tail_.scalars.assign(frame.scalars, frame.scalars + program.scalar_count);
    frame.slots = tail_.slots.data(), frame.scalars = tail_.scalars.data(), frame.fault = &tail_.none;
    tail_.program = &program, tail_.frame = frame, tail_.seconds = seconds;
    start_errand(
        [](const void* context, int, int) {
          const Tail& tail = *static_cast<const Tail*>(context);
          Frame frame = tail.frame;
          run_steps(*tail.program, frame, int(tail.program->steps.size()), tail.seconds);
        },
        &tail_);
  }

  Tail tail_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace pyconv
