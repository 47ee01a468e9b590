// What a kind of device provides. The executor does the rest: checks, caching of memory, the arena and locking.
#pragma once

#include <climits>
#include <memory>

#include "kernel.h"

namespace pyconv {

struct Slot {
  enum Kind { kInput, kOutput, kArena, kShifted } kind;
  int64_t nbytes;
  int64_t offset = 0;  // kArena
  int base = 0;        // kShifted, as are the next two
  int scalar = 0;
  int64_t stride = 0;
};

struct Step {
  std::string kernel;
  std::string target;  // whose kernel took the call
  Launch launch;
  bool flush_denormals;
  std::map<std::string, Operand> tensors;
  size_t scratch_offset, scratch_bytes;
  int threads = 1;  // of the CPU, that it used when it was last timed
};

constexpr int kNoTail = INT_MAX;

// A plan with its kernels prepared.
struct Program {
  std::vector<Step> steps;
  std::vector<int> may_fault;  // steps, in order
  const Slot* slots = nullptr;
  int slot_count = 0;
  int scalar_count = 0;
  int threads = 1;
  int tail = kNoTail;           // on the CPU, `run` returns at this step and leaves the rest to the workers
  std::shared_ptr<void> state;  // the back end's own, such as captured graphs
};

// On a GPU, only `allocate` and `free` are called while another thread may be inside a method.
class Backend {
 public:
  virtual ~Backend() = default;

  // Aligned to 64 bytes on the CPU and 256 on a GPU. Null when memory has run out.
  virtual void* allocate(size_t nbytes) = 0;
  virtual void free(void* memory, size_t nbytes) noexcept = 0;

  // Both follow all earlier work, and are done with the host's memory when they return.
  virtual void upload(void* memory, const void* host, size_t nbytes) = 0;
  virtual void download(void* host, const void* memory, size_t nbytes) = 0;
  virtual void synchronize() = 0;

  // Where to look for a kernel, best first: values of PYCONV_TARGET.
  virtual std::vector<std::string> targets() const = 0;

  // Where the next step's scratch memory starts. Steps that may run side by side need different places.
  virtual size_t place_scratch(const Program&, size_t /*nbytes*/) const { return 0; }

  // Runs the steps, or queues them. `frame` brings the slots, the scratch area and the scalars, these still on the
  // host; the back end fills in the rest. With `seconds`, it also times each step.
  virtual Fault run(Program& program, Frame frame, double* seconds) = 0;
};

constexpr char kBuiltWithoutCuda[] = "this pyconv was built without CUDA; install it again with nvcc on the PATH";

std::unique_ptr<Backend> make_cpu_backend();
std::unique_ptr<Backend> make_gpu_backend(int index);  // in cuda/, if PYCONV_WITH_GPU is defined

}  // namespace pyconv
