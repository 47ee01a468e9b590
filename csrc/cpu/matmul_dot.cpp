#include "cpu/matmul_dot.h"

#include "cpu/pack.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int kTall = 4, kThin = kRegisters == 32 ? 5 : 2;
constexpr int64_t kDepthBlock = 512 * kLanes;  // keeps `thin` in the L2 cache, and the sums short

// `tall` and `thin` hold one tile's rows. Missing rows of `tall` repeat its last.
template <int Thin>
void dot_tile(const DotOperand& tall, const DotOperand& thin, int64_t depth, float* c, bool accumulate) {
  const float* rows[kTall];
  Vec sums[kTall][Thin];
  PYCONV_EACH(i, kTall) {
    rows[i] = tall.data + std::min<int64_t>(i, tall.rows - 1) * tall.stride;
    PYCONV_EACH(j, Thin) sums[i][j] = Vec{};
  }
  for_vectors(0, depth, [&](int64_t k, int lanes) __attribute__((always_inline)) {
    Vec left[kTall];
    PYCONV_EACH(i, kTall) left[i] = load(rows[i] + k, lanes);
    PYCONV_EACH(j, Thin) {
      const Vec right = load(thin.data + j * thin.stride + k, lanes);
      PYCONV_EACH(i, kTall) sums[i][j] = fma(left[i], right, sums[i][j]);
    }
  });
  float totals[kTall][Thin];
  PYCONV_EACH(i, kTall) PYCONV_EACH(j, Thin) totals[i][j] = sum_lanes(sums[i][j]);
  for (int i = 0; i < tall.rows; ++i) {
    for (int j = 0; j < Thin; ++j) {
      float& result = c[i * tall.c_stride + j * thin.c_stride];
      result = accumulate ? result + totals[i][j] : totals[i][j];
    }
  }
}

template <int Thin = kThin>
void any_dot_tile(const DotOperand& tall, const DotOperand& thin, int64_t depth, float* c, bool accumulate) {
  if (thin.rows == Thin) return dot_tile<Thin>(tall, thin, depth, c, accumulate);
  if constexpr (Thin > 1) any_dot_tile<Thin - 1>(tall, thin, depth, c, accumulate);
}

}  // namespace

void multiply_dots(const DotOperand& tall, const DotOperand& thin, int64_t depth, float* c) {
  DotOperand left = tall, right = thin;
  for (int64_t k = 0; k < depth; k += kDepthBlock) {
    for (int64_t i = 0; i < tall.rows; i += kTall) {
      left.data = tall.data + i * tall.stride + k, left.rows = std::min<int64_t>(kTall, tall.rows - i);
      for (int64_t j = 0; j < thin.rows; j += right.rows) {
        right.data = thin.data + j * thin.stride + k, right.rows = next_tile_rows(thin.rows - j, kThin);
        any_dot_tile(left, right, std::min(kDepthBlock, depth - k), c + i * tall.c_stride + j * thin.c_stride, k > 0);
      }
    }
  }
}

}  // namespace pyconv::PYCONV_TARGET
