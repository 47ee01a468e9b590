// The implicit GEMM in true float32, on any GPU: the next step waits in registers while this one is multiplied, and
// each thread sums an 8x8 patch with plain multiply-adds.
#include "cuda/gemm/tile.h"

namespace pyconv::PYCONV_GPU {

struct Fp32Math {
  using Element = float;
  static constexpr int kStages = 2, kStepsPerFold = 16;

  PYCONV_DEVICE static float value(float element) { return element; }
  PYCONV_DEVICE static int column_group(int lane, int v) { return lane % 4 + 4 * v; }

  template <class Tile, class Consume>
  PYCONV_DEVICE static void pipeline(const typename Tile::A& a, const typename Tile::B& b, float* shared, int depth,
                                     int steps, Consume consume) {
    Floats<4> left[Tile::A::kPacks], right[Tile::B::kPacks];
    PYCONV_NO_UNROLL
    for (int next = 0; next <= steps; ++next) {
      if (next < steps) {
        a.fetch(left, depth + next * Tile::kDepth);
        b.fetch(right, depth + next * Tile::kDepth);
      }
      if (next > 0) consume(shared + (next - 1) % kStages * Tile::kStageElements);
      if (next < steps) {
        float* stage = shared + next % kStages * Tile::kStageElements;
        a.put(stage, left);
        b.put(stage + Tile::A::kElements, right);
        __syncthreads();
      }
    }
  }

  template <class Tile>
  PYCONV_DEVICE static void multiply(typename Tile::Sums& sums, const float* left, const float* right) {
    const int lane = threadIdx.x % kWarp;
    PYCONV_NO_UNROLL
    for (int quarter = 0; quarter < 4; ++quarter) {
      float rows[Tile::kRowSlots][4], columns[Tile::kColumnSlots][4];
      Tile::A::read_quarter(rows, left, Tile::warp_row(), lane / 4, quarter);
      PYCONV_UNROLL
      for (int v = 0; v < 2; ++v) {
        Tile::B::read_quarter(columns, right, Tile::warp_column(), column_group(lane, v), quarter);
        PYCONV_UNROLL
        for (int k = 0; k < 4; ++k) {
          PYCONV_UNROLL
          for (int i = 0; i < Tile::kRowSlots; ++i) {
            PYCONV_UNROLL
            for (int j = 0; j < Tile::kColumnSlots; ++j) sums[i / 2][j][i % 2 * 2 + v] += rows[i][k] * columns[j][k];
          }
        }
      }
    }
  }
};

template <class P>
void launch_fp32_tiles(const Frame& frame, const P& product, const Tiling& tiling) {
  launch_tiles<Fp32Math, 128, 64>(frame, product, tiling);
}

template void launch_fp32_tiles(const Frame&, const ForwardProduct&, const Tiling&);
template void launch_fp32_tiles(const Frame&, const InputGradProduct&, const Tiling&);
template void launch_fp32_tiles(const Frame&, const WeightGradProduct&, const Tiling&);
template void launch_fp32_tiles(const Frame&, const UpdateProduct&, const Tiling&);

}  // namespace pyconv::PYCONV_GPU
