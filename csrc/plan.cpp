#include "plan.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "machine.h"
#include "mpi_sums.h"
#include "registry.h"

namespace pyconv {
namespace {

constexpr int64_t kArenaAlignment = 256;
constexpr int64_t kLargest = int64_t(1) << 52;  // far past any memory, and still safe to scale by a small number
// In seconds: room for Python to record a step, and too little to mislead somebody who times one.
constexpr double kLongestTail = 2e-3;

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

}  // namespace

Plan::Plan(Device& device, std::vector<Slot> slot_list, int scalar_count, bool is_private)
    : device(device),
      slots(std::move(slot_list)),
      targets_(device.backend->targets()),
      private_(is_private),
      last_uses_(slots.size(), -1) {
  require(!is_private || device.index == kCpu, "only a plan for the CPU can be private");
  require(scalar_count >= 0, "the count of scalars is negative");
  program.slots = slots.data();
  program.slot_count = int(slots.size());
  program.scalar_count = scalar_count;
  program.threads = device.index == kCpu && !is_private ? num_threads() : 1;
  for (int index = 0; index < program.slot_count; ++index) {
    const Slot& slot = slots[index];
    require(slot.nbytes >= 0 && slot.offset >= 0, "a slot's size or offset is negative");
    if (slot.nbytes > kLargest || slot.offset > kLargest) throw OutOfMemory("out of memory: a tensor needs petabytes");
    input_count += slot.kind == Slot::kInput;
    output_count += slot.kind == Slot::kOutput;
    if (slot.kind == Slot::kArena) {
      require(slot.offset % kArenaAlignment == 0, "an offset in the arena is not a multiple of 256");
      const size_t end = slot.offset + (slot.nbytes + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
      arena_bytes = std::max(arena_bytes, end);
    } else if (slot.kind == Slot::kShifted) {
      require(slot.base >= 0 && slot.base < index, "a shifted slot must follow the slot that it shifts");
      require(slot.scalar >= 0 && slot.scalar < scalar_count, "a shifted slot names an unknown scalar");
    }
  }
}

// A CPU input may be borrowed from NumPy, which aligns to the element only.
bool Plan::aligned(int index, int64_t bytes) const {
  const Slot& slot = slots[index];
  if (slot.kind == Slot::kShifted) return slot.stride % bytes == 0 && aligned(slot.base, bytes);
  return slot.kind != Slot::kInput || device.index != kCpu || bytes <= 8;
}

Operand Plan::operand(int slot, int64_t offset, DType dtype, const std::vector<int64_t>& shape,
                      const std::vector<int64_t>& strides) const {
  require(slot >= 0 && slot < program.slot_count, "unknown slot");
  require(shape.size() == strides.size(), "shape and strides differ in length");
  require(shape.size() <= kMaxRank, "a tensor has at most 8 dimensions");
  require(aligned(slot, itemsize(dtype)), "its slot is shifted by part of an element");
  Operand operand;
  operand.slot = slot;
  operand.dtype = dtype;
  operand.rank = int(shape.size());
  __int128 last = offset, size = 1;
  for (int d = 0; d < operand.rank; ++d) {
    require(shape[d] > 0 && strides[d] >= 0, "a size is below 1 or a stride below 0");
    size *= shape[d];
    require(size <= kLargest, "too many elements");
    last += __int128(shape[d] - 1) * strides[d];
    operand.shape[d] = shape[d];
    operand.strides[d] = strides[d];
  }
  require(offset >= 0 && last < slots[slot].nbytes / itemsize(dtype), "it reaches outside its slot");
  operand.offset_bytes = offset * itemsize(dtype);
  operand.aligned = operand.offset_bytes % 16 == 0 && aligned(slot, 16);
  return operand;
}

void Plan::add_step(Call& call) {
  for (const auto& [name, index] : call.scalars) {
    call.require(index >= 0 && index < program.scalar_count, "a scalar's position is out of range");
  }
  call.device = device.index;
  call.threads = program.threads;
  for (const std::string& target : targets_) {
    const Prepare prepare = find_kernel(target, call.kernel);
    if (!prepare) continue;
    call.scratch_bytes = 0;
    call.may_fault = call.keep_denormals = false;
    Launch launch = prepare(call);
    if (!launch) continue;
    if (call.scratch_bytes > size_t(kLargest)) throw OutOfMemory("out of memory: " + call.kernel + " needs petabytes");
    const size_t scratch_offset = device.backend->place_scratch(program, call.scratch_bytes);
    scratch_bytes = std::max(scratch_bytes, scratch_offset + call.scratch_bytes);
    const int index = int(program.steps.size());
    if (call.may_fault) program.may_fault.push_back(index);
    if (call.may_fault || is_sum(call.kernel)) callers_steps_ = index + 1;
    for (const auto& [name, operand] : call.tensors) {
      int slot = operand.slot;
      while (slots[slot].kind == Slot::kShifted) slot = slots[slot].base;
      last_uses_[slot] = index;
    }
    program.steps.push_back({call.kernel, target, std::move(launch), target != "portable" && !call.keep_denormals,
                             call.tensors, scratch_offset, call.scratch_bytes});
    return;
  }
  call.require(false, "no kernel of this name takes the call");
}

int64_t Plan::shift(const Slot& slot, const double* scalars) const {
  const double count = scalars[slot.scalar], bytes = count * double(slot.stride);
  require(count == std::floor(count) && bytes >= 0 && bytes <= double(slots[slot.base].nbytes - slot.nbytes),
          "a shifted slot reaches outside the slot that it shifts");
  return int64_t(bytes);
}

int Plan::choose_tail() const {
  if (program.threads == 1) return kNoTail;
  const int steps = int(seconds.size());
  int tail = steps;
  for (double length = 0; tail > callers_steps_ && (length += seconds[tail - 1]) < kLongestTail;) --tail;
  return tail < steps ? tail : kNoTail;
}

Fault Plan::run(void** addresses, const double* scalars, double* seconds, int tail) {
  const size_t nbytes = arena_bytes + scratch_bytes;
  if (private_) {
    const auto release = [&](void* memory) { device.allocator.release(memory, nbytes); };
    const std::unique_ptr<void, decltype(release)> arena(device.allocator.allocate(nbytes), release);
    return run_in(static_cast<char*>(arena.get()), addresses, scalars, seconds);
  }
  std::lock_guard lock(device.mutex);
  if (device.index == kCpu) device.backend->synchronize();
  program.tail = tail;
  return run_in(device.arena(nbytes), addresses, scalars, seconds);
}

Fault Plan::run_in(char* arena, void** addresses, const double* scalars, double* seconds) {
  for (size_t index = 0; index < slots.size(); ++index) {
    const Slot& slot = slots[index];
    if (slot.kind == Slot::kArena) addresses[index] = arena + slot.offset;
    if (slot.kind == Slot::kShifted) addresses[index] = static_cast<char*>(addresses[slot.base]) + shift(slot, scalars);
  }
  return device.backend->run(program, Frame{addresses, scalars, arena + arena_bytes, nullptr, 0, nullptr}, seconds);
}

}  // namespace pyconv
