// Runs a kernel on the CPU, one block at a time, each thread as a fiber. For tests only.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pyconv::emulated {

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr int kDevices = 3;
constexpr int kMaxThreads = 1024;
constexpr size_t kMaxSharedBytes = 227 * 1024;
constexpr unsigned char kPoison = 0xff;  // a NaN in every floating type

// What the driver reads from a kernel's image. Every kernel takes its own struct and a guard pointer.
struct Function {
  void (*run)(const void* arguments, const void* guard);
  size_t argument_bytes;
  size_t shared_limit[kDevices] = {48 * 1024, 48 * 1024, 48 * 1024};
};

// Returns the first rule that a thread broke, or null. `reverse` runs the last block, warp and lane first.
const char* run_grid(const Function& function, const void* arguments, const void* guard, dim3 grid, int threads,
                     size_t shared_bytes, bool reverse);

// The rest is called by the running thread.
[[noreturn]] void trap(const char* rule);
bool runs_in_reverse();
uint64_t block_serial();  // differs for every block that has ever run

void* block_memory();
uint32_t shared_address(const void* pointer);
unsigned char* shared_bytes_at(uint32_t address, size_t bytes);

// Counts operations in flight on shared memory. A block must not end before they do.
void note_unfinished(int change);

void __syncthreads();
void sync_threads(int barrier, int threads);

// Lets the other warps run, and goes on once `*counter` differs from `seen`, or with no counter, on the next round.
void wait_for_change(const unsigned* counter, unsigned seen);

// Waits for all 32 lanes, then calls `operation` once with each lane's `operands`.
using WarpOperation = void (*)(void* const* operands);
void with_warp(WarpOperation operation, void* operands);

// cp.async: the destination is poison until its group has been waited for.
void begin_copy(void* to, const void* from, int bytes, bool valid);
void commit_copy_group();
void finish_copy_groups(int leave);

}  // namespace pyconv::emulated
