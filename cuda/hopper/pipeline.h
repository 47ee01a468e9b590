// A block is one, two or four consumer warpgroups and then a producer warp. One thread of the producer keeps a ring of
// stages in shared memory full, with TMA. Each warpgroup multiplies its own 64 rows of a stage by all of its columns.
#pragma once

#include <algorithm>

#include "cuda/epilogue.h"
#include "cuda/hopper/instructions.h"
#include "cuda/launch.h"

namespace pyconv::PYCONV_GPU {

constexpr int kWarpgroup = 4 * kWarp;
constexpr int kGroupRows = 64;
constexpr int kSliceBytes = 32;  // of depth, in one wgmma

PYCONV_SHARED constexpr int block_threads(int groups) { return groups * kWarpgroup + kWarp; }

// A swizzle XORs one to three bits of the address, from bit 7 up, into those from bit 4 up. It repeats every 8 rows of
// a panel, so panels start on such a boundary.
PYCONV_DEVICE uint32_t swizzled(uint32_t address, int width) { return address ^ (address >> 3 & (width - 16)); }

// One factor's panels in the ring's first stage, as wgmma's descriptor. In units of 16 bytes, that has the address at
// bit 0, the distance between panels at bit 16, and that between eights of rows at bit 32. The swizzle is at bit 62.
//   ByDepth: a panel's row is a row or column of the result, and the next slice is further along that row.
//   Else: a panel's row is one depth, the next slice is 16 rows on, and the next panel has the next rows or columns.
template <bool ByDepth>
class SharedFactor {
 public:
  PYCONV_DEVICE SharedFactor(uint32_t address, Panel panel)
      : low_((address & 0x3ffff) >> 4 | (ByDepth ? 16 : panel.bytes()) >> 4 << 16),
        high_(8 * panel.width >> 4 | swizzle_code(panel.width) << 30),
        slice_bytes_(ByDepth ? kSliceBytes : 16 * panel.width) {}

  PYCONV_DEVICE uint64_t at(uint32_t offset, int slice) const {
    return uint64_t{high_} << 32 | (low_ + (offset >> 4) + slice * (slice_bytes_ >> 4));
  }

 private:
  PYCONV_DEVICE static uint32_t swizzle_code(int width) { return width == 128 ? 1 : width == 64 ? 2 : 3; }

  uint32_t low_, high_, slice_bytes_;
};

// A block's shared memory: barriers, the stages, and the finished sums on their way to the epilogue.
struct Ring {
  static constexpr int kMostStages = 16, kBarrierBytes = 2 * kMostStages * 8, kAlignment = 1024;

  int left_bytes, right_bytes, stage_bytes, result_bytes;  // a stage is the left factor and then the right one
  int stages = 0;
  int result_offset = 0;  // the sums take the stages' place, unless the block goes on to another tile

  Ring(int left_bytes, int right_bytes, int result_bytes)
      : left_bytes(left_bytes),
        right_bytes(right_bytes),
        stage_bytes(ceil_div(left_bytes + right_bytes, kAlignment) * kAlignment),
        result_bytes(result_bytes) {}

  // A stage is handed back a step late, so fewer than two would stall for ever.
  void fit_one_tile(int blocks_per_multiprocessor, int steps) {
    stages = std::clamp(steps, 2, std::min(kMostStages, room(blocks_per_multiprocessor) / stage_bytes));
  }

  // Returns false if there would be too few stages to hide the loads.
  bool fit_many_tiles(int blocks_per_multiprocessor) {
    stages = std::min(kMostStages, (room(blocks_per_multiprocessor) - result_bytes) / stage_bytes);
    result_offset = stages >= 3 ? stages * stage_bytes : 0;
    return stages >= 3;
  }

  int shared_bytes() const {
    return kBarrierBytes + kAlignment + std::max(stages * stage_bytes, result_offset + result_bytes);
  }

 private:
  // A multiprocessor has 228 KB, of which the system takes one for each block.
  static int room(int blocks) { return 228 * 1024 / blocks - 1024 - kBarrierBytes - kAlignment; }
};

// A thread's place in the ring.
class Pipeline {
 public:
  struct Stage {
    uint32_t left, right, barrier;
  };

  const int warp = uniform(threadIdx.x / kWarp), lane = threadIdx.x % kWarp;
  const int group = warp / 4, groups = blockDim.x / kWarpgroup;

  // All the block's threads call this.
  PYCONV_DEVICE Pipeline(const Ring& ring, const CUtensorMap& left, const CUtensorMap& right)
      : ring_(ring),
        origin_(uniform(shared_address(shared_memory<char>()))),
        stages_(ceil_div(origin_ + Ring::kBarrierBytes, Ring::kAlignment) * Ring::kAlignment) {
    if (int(threadIdx.x) < ring.stages) {
      init_barrier(full(threadIdx.x), 1);
      init_barrier(empty(threadIdx.x), 4 * groups);
      fence_for_tma();
    }
    if (produces() && lane < 2) prefetch_map(lane ? right : left);
    __syncthreads();
  }

  PYCONV_DEVICE bool produces() const { return group == groups; }
  PYCONV_DEVICE uint32_t left() const { return stages_; }
  PYCONV_DEVICE uint32_t right() const { return stages_ + ring_.left_bytes; }

  template <class T>
  PYCONV_DEVICE T* pointer(uint32_t address) const {
    return reinterpret_cast<T*>(shared_memory<char>() + (address - origin_));
  }

  // For the producer: waits for a free stage, into which it must then load so many bytes.
  PYCONV_DEVICE Stage next_stage(int bytes) {
    const Stage stage{left() + offset(), right() + offset(), full(stage_)};
    wait_for_phase(empty(stage_), parity_ ^ 1);
    arrive_expecting(stage.barrier, bytes);
    advance();
    return stage;
  }

  // For the consumers: adds the next `steps` stages to the sums. `visit(offset)` may read each one meanwhile.
  template <DType Type, int Slices, bool LeftByDepth, bool RightByDepth, int Count, class Visit>
  PYCONV_DEVICE void multiply(float (&sums)[Count], SharedFactor<LeftByDepth> a, SharedFactor<RightByDepth> b,
                              int steps, Visit visit) {
    int previous = 0;
    pin_registers(sums);
    PYCONV_NO_UNROLL
    for (int step = 0; step < steps; ++step, advance()) {
      wait_for_phase(full(stage_), parity_);
      begin_wgmmas();
      PYCONV_UNROLL
      for (int i = 0; i < Slices; ++i) {
        wgmma<Type, LeftByDepth, RightByDepth>(sums, a.at(offset(), i), b.at(offset(), i));
      }
      commit_wgmmas();
      wait_for_wgmmas<1>();
      if (step > 0 && lane == 0) arrive(empty(previous));
      visit(offset());
      previous = stage_;
    }
    wait_for_wgmmas<0>();
    pin_registers(sums);
    if (lane == 0) arrive(empty(previous));
  }

  // For the consumers: `spread(results)` moves their sums to shared memory, where all of them can read them afterwards.
  template <class Spread>
  PYCONV_DEVICE float* share_results(Spread spread) const {
    float* results = pointer<float>(stages_ + ring_.result_offset);
    sync_threads(1, groups * kWarpgroup);  // none still reads the stages, or the last tile's sums
    spread(results);
    sync_threads(1, groups * kWarpgroup);
    return results;
  }

  PYCONV_DEVICE Team warpgroup() const { return {int(threadIdx.x % kWarpgroup), kWarpgroup, 2 + group}; }

 private:
  PYCONV_DEVICE uint32_t full(int stage) const { return origin_ + 8 * stage; }
  PYCONV_DEVICE uint32_t empty(int stage) const { return full(Ring::kMostStages + stage); }
  PYCONV_DEVICE uint32_t offset() const { return stage_ * ring_.stage_bytes; }

  PYCONV_DEVICE void advance() {
    if (++stage_ == ring_.stages) stage_ = 0, parity_ ^= 1;
  }

  const Ring& ring_;
  const uint32_t origin_, stages_;
  int stage_ = 0, parity_ = 0;
};

template <class Kernel>
void launch_warpgroups(const Frame& frame, dim3 grid, int groups, const Kernel& kernel) {
  Work work = make_work(grid, kernel, kernel.ring.shared_bytes());
  work.threads = block_threads(groups);
  submit(frame, std::move(work));
}

}  // namespace pyconv::PYCONV_GPU
