// The implicit GEMM on tensor cores, from Ampere on: cp.async keeps three stages in flight, and mma.sync multiplies
// 16-bit operands, or float32 ones rounded to TF32, into float32 sums.
#include "cuda/gemm/tile.h"

namespace pyconv::PYCONV_GPU {

template <DType Type>
struct TensorCoreMath {
  using Element = std::conditional_t<Type == DType::Float32, float, uint16_t>;
  using Word = std::conditional_t<Type == DType::Float32, float, uint32_t>;
  static constexpr int kStages = 4, kStepsPerFold = 0;

  PYCONV_DEVICE static float value(float element) { return element; }
  PYCONV_DEVICE static float value(uint16_t element) { return from_half(element, Type); }
  PYCONV_DEVICE static int column_group(int lane, int v) { return lane % 4 * 2 + v; }

  template <class Tile, class Consume>
  PYCONV_DEVICE static void pipeline(const typename Tile::A& a, const typename Tile::B& b, Element* shared, int depth,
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
        Element* stage = shared + ahead % kStages * Tile::kStageElements;
        a.copy(stage, depth + ahead * Tile::kDepth);
        b.copy(stage + Tile::A::kElements, depth + ahead * Tile::kDepth);
      }
      commit_copies();
      if (step >= 0) consume(shared + step % kStages * Tile::kStageElements);
    }
  }

  // A lane's four words of depth are its t and t + 4 of two instructions.
  template <class Tile>
  PYCONV_DEVICE static void multiply(typename Tile::Sums& sums, const Element* left, const Element* right) {
    Word rows[Tile::kRowSlots][4], columns[Tile::kColumnSlots][4];
    Tile::A::template read<true>(rows, left, Tile::warp_row());
    Tile::B::template read<false>(columns, right, Tile::warp_column());
    PYCONV_UNROLL
    for (int k = 0; k < 4; k += 2) {
      uint32_t a[Tile::kRowSlots / 2][4], b[Tile::kColumnSlots][2];
      PYCONV_UNROLL
      for (int e = 0; e < 2; ++e) {
        PYCONV_UNROLL
        for (int i = 0; i < Tile::kRowSlots; ++i) a[i / 2][2 * e + i % 2] = operand(rows[i][k + e]);
        PYCONV_UNROLL
        for (int j = 0; j < Tile::kColumnSlots; ++j) b[j][e] = operand(columns[j][k + e]);
      }
      mma<Type>(sums, a, b);
    }
  }

  PYCONV_DEVICE static uint32_t operand(uint32_t two_halves) { return two_halves; }

  // Tensor cores drop a float's low 13 bits, so half of that is added first. cvt.rna.tf32 gives the same, but works in
  // place, and the compiler then spends more instructions moving operands into position than multiplying them.
  PYCONV_DEVICE static uint32_t operand(float value) {
    const float power_of_two = bit_cast<float>(bit_cast<uint32_t>(value) & 0xff800000u);
    return bit_cast<uint32_t>(power_of_two * 0x1p-11f + value);
  }
};

template <DType Type, class P>
void launch_tiles_of(const Frame& frame, const P& product, const Tiling& tiling) {
  using Math = TensorCoreMath<Type>;
  if (tiling.rows == 64) return launch_tiles<Math, 64, 64>(frame, product, tiling);
  if constexpr (!std::is_same_v<P, UpdateProduct>) {
    if (tiling.columns == 32) return launch_tiles<Math, 128, 32>(frame, product, tiling);
    if (tiling.columns == 64) return launch_tiles<Math, 128, 64>(frame, product, tiling);
    launch_tiles<Math, 128, 128>(frame, product, tiling);
  }
}

template <class P>
void launch_tensor_core_tiles(const Frame& frame, const P& product, const Tiling& tiling) {
  if (product.a.map.type == DType::Float16) return launch_tiles_of<DType::Float16>(frame, product, tiling);
  if (product.a.map.type == DType::BFloat16) return launch_tiles_of<DType::BFloat16>(frame, product, tiling);
  launch_tiles_of<DType::Float32>(frame, product, tiling);
}

template void launch_tensor_core_tiles(const Frame&, const ForwardProduct&, const Tiling&);
template void launch_tensor_core_tiles(const Frame&, const InputGradProduct&, const Tiling&);
template void launch_tensor_core_tiles(const Frame&, const WeightGradProduct&, const Tiling&);
template void launch_tensor_core_tiles(const Frame&, const UpdateProduct&, const Tiling&);

}  // namespace pyconv::PYCONV_GPU
