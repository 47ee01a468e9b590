// The executor: checks a list of steps against their memory once, and replays it. See docs/kernels.md.
#pragma once

#include "device.h"

namespace pyconv {

class Plan {
 public:
  // A private plan runs on the calling thread alone, with an arena of its own, and so beside any other plan.
  Plan(Device& device, std::vector<Slot> slots, int scalar_count, bool is_private);

  Operand operand(int slot, int64_t offset, DType dtype, const std::vector<int64_t>& shape,
                  const std::vector<int64_t>& strides) const;
  void add_step(Call& call);

  // `addresses` has an entry for each slot, and brings those of the inputs and outputs.
  // The steps from `tail` on may still be running when it returns.
  Fault run(void** addresses, const double* scalars, double* seconds, int tail);

  // The step from which the caller may leave the rest to the workers, going by `seconds`. No result depends on it.
  int choose_tail() const;
  bool used_from(int step, int slot) const { return last_uses_[slot] >= step; }

  bool uses_pool() const { return device.index == kCpu && !private_; }

  Device& device;
  const std::vector<Slot> slots;
  Program program;
  size_t input_count = 0;
  size_t output_count = 0;
  size_t arena_bytes = 0;
  size_t scratch_bytes = 0;
  std::vector<double> seconds;  // of each step in the last timed replay

 private:
  bool aligned(int slot, int64_t bytes) const;
  Fault run_in(char* arena, void** addresses, const double* scalars, double* seconds);
  int64_t shift(const Slot& slot, const double* scalars) const;

  const std::vector<std::string> targets_;
  const bool private_;
  std::vector<int> last_uses_;  // a step for each slot
  int callers_steps_ = 0;       // up to the last that may fault or talks to other processes
};

}  // namespace pyconv
