// The implicit GEMM on tensor cores, from Ampere on: cp.async keeps three stages in flight, and mma.sync multiplies
// operands rounded to TF32 into float32 sums.
#include "cuda/gemm/tile.h"

namespace pyconv::PYCONV_GPU {

struct Tf32Math {
  static constexpr int kStages = 4, kStepsPerFold = 0;

  PYCONV_DEVICE static int column_group(int lane, int v) { return lane % 4 * 2 + v; }

  template <class Tile, class Consume>
  PYCONV_DEVICE static void pipeline(const typename Tile::A& a, const typename Tile::B& b, float* shared, int depth,
                                     int steps, Consume consume) {
    // Every turn commits one group, even an empty one, so that counting groups counts steps.
    PYCONV_NO_UNROLL
    for (int step = 1 - kStages; step < steps; ++step) {
      if (step >= 0) {
        wait_for_copies<kStages - 2>();
        __syncthreads();  // this step has arrived, and the stage of the last one is free
      }
      const int ahead = step + kStages - 1;
      if (ahead < steps) {
        float* stage = shared + ahead % kStages * Tile::kStageFloats;
        a.copy(stage, depth + ahead * kStepDepth);
        b.copy(stage + Tile::A::kFloats, depth + ahead * kStepDepth);
      }
      commit_copies();
      if (step >= 0) consume(shared + step % kStages * Tile::kStageFloats);
    }
  }

  // Lane t of a group reads the depths 4t to 4t + 3, and passes them off as t and t + 4 of two instructions.
  template <class Tile>
  PYCONV_DEVICE static void multiply(typename Tile::Sums& sums, const float* left, const float* right) {
    const int lane = threadIdx.x % kWarp;
    float rows[Tile::kRowSlots][4], columns[Tile::kColumnSlots][4];
    Tile::A::read(rows, left, Tile::warp_row(), lane / 4, lane % 4);
    Tile::B::read(columns, right, Tile::warp_column(), lane / 4, lane % 4);
    PYCONV_UNROLL
    for (int k = 0; k < 4; k += 2) {
      uint32_t a[Tile::kRowSlots / 2][4], b[Tile::kColumnSlots][2];
      PYCONV_UNROLL
      for (int e = 0; e < 2; ++e) {
        PYCONV_UNROLL
        for (int i = 0; i < Tile::kRowSlots; ++i) a[i / 2][2 * e + i % 2] = round_to_tf32(rows[i][k + e]);
        PYCONV_UNROLL
        for (int j = 0; j < Tile::kColumnSlots; ++j) b[j][e] = round_to_tf32(columns[j][k + e]);
      }
      mma_tf32(sums, a, b);
    }
  }
};

template <class P>
void launch_tf32_tiles(const Frame& frame, const P& product, const Tiling& tiling) {
  if (tiling.rows == 64) return launch_tiles<Tf32Math, 64, 64>(frame, product, tiling);
  if (tiling.columns == 32) return launch_tiles<Tf32Math, 128, 32>(frame, product, tiling);
  if (tiling.columns == 64) return launch_tiles<Tf32Math, 128, 64>(frame, product, tiling);
  launch_tiles<Tf32Math, 128, 128>(frame, product, tiling);
}

template void launch_tf32_tiles(const Frame&, const ForwardProduct&, const Tiling&);
template void launch_tf32_tiles(const Frame&, const InputGradProduct&, const Tiling&);
template void launch_tf32_tiles(const Frame&, const WeightGradProduct&, const Tiling&);

}  // namespace pyconv::PYCONV_GPU
