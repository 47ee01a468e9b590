#include "cuda/emulation/tensor_core.h"

namespace pyconv::emulated {

void deal_matrices(void* const* lanes) {
  const auto lane = [&](int index) -> MatrixLoad& { return *static_cast<MatrixLoad*>(lanes[index]); };
  for (int index = 0; index < 32; ++index) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto value = [&](int half) -> uint32_t {
        const int g = index / 4, across = 2 * (index % 4) + half;
        return lane(index).transposed ? lane(8 * matrix + across).line[g] : lane(8 * matrix + g).line[across];
      };
      lane(index).words[matrix] = value(0) | value(1) << 16;
    }
  }
}

void multiply_tiles(void* const* lanes) {
  const auto& [type, row_tiles, column_tiles, d, a, b] = *static_cast<TileProduct*>(lanes[0]);
  const int halves = type == DType::Float32 ? 1 : 2;
  float left[64][16], right[16][64], product[64][64];
  for (int index = 0; index < 32; ++index) {
    const TileProduct& lane = *static_cast<TileProduct*>(lanes[index]);
    const int g = index / 4, t = index % 4;
    for (int half = 0; half < halves; ++half) {
      for (int e = 0; e < 4 * row_tiles; ++e) {
        left[16 * (e / 4) + g + 8 * (e % 2)][halves * (t + 4 * (e % 4 / 2)) + half] = value_in(lane.a[e], half, type);
      }
      for (int e = 0; e < 2 * column_tiles; ++e) {
        right[halves * (t + 4 * (e % 2)) + half][8 * (e / 2) + g] = value_in(lane.b[e], half, type);
      }
    }
  }
  for (int m = 0; m < 16 * row_tiles; ++m) {
    for (int first = 0; first < 8 * column_tiles; first += 8) {
      float sums[8] = {};
      for (int k = 0; k < 8 * halves; ++k) {
        for (int n = 0; n < 8; ++n) sums[n] += left[m][k] * right[k][first + n];
      }
      std::memcpy(&product[m][first], sums, sizeof sums);
    }
  }
  for (int index = 0; index < 32; ++index) {
    float* sum = static_cast<TileProduct*>(lanes[index])->d;
    const int g = index / 4, t = index % 4;
    for (int i = 0; i < row_tiles; ++i) {
      for (int j = 0; j < column_tiles; ++j) {
        for (int e = 0; e < 4; ++e) *sum++ += product[16 * i + g + 8 * (e / 2)][8 * j + 2 * t + e % 2];
      }
    }
  }
}

}  // namespace pyconv::emulated
