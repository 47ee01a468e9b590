#include "cpu/epilogue.h"

#include <algorithm>

#include "cpu/pack.h"
#include "cpu/simd_math.h"

namespace pyconv::PYCONV_TARGET {

void activate_rows(const Activation& activation, float* values, int64_t rows, int64_t columns, int64_t stride) {
  if (columns == stride) columns *= rows, rows = 1;
  const Activation local = activation;
  for (int64_t row = 0; row < rows; ++row, values += stride) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      const int lanes = std::min<int64_t>(kLanes, columns - i);
      store(values + i, activate(local, load(values + i, lanes)), lanes);
    }
  }
}

void pool_rows(FusedPool pool, const float* rows, int64_t columns, int64_t channels, int64_t stride, float* pooled,
               uint8_t* winners) {
  for (int64_t window = 0; window < columns / 2; ++window) {
    const float *upper = rows + 2 * window * stride, *lower = upper + columns * stride;
    for_each_vector(channels, [&](int64_t k, int lanes) {
      const Vec corners[] = {load(upper + k, lanes), load(upper + stride + k, lanes), load(lower + k, lanes),
                             load(lower + stride + k, lanes)};
      const int64_t at = window * stride + k;
      IVec winner = {};
      store(pooled + at, pool_window(pool, corners, winner), lanes);
      if (winners) store_bytes(winners + at, winner, lanes);
    });
  }
}

void unpool_rows(const float* dy, const uint8_t* winners, int64_t windows, int64_t channels, int64_t stride,
                 float* rows, int64_t row_stride) {
  for (int64_t window = 0; window < windows; ++window) {
    for_each_vector(channels, [&](int64_t k, int lanes) {
      const Vec gradient = load(dy + window * stride + k, lanes);
      const IVec winner = winners ? load_bytes(winners + window * stride + k, lanes) : IVec{};
      const int written = lanes == kLanes ? kLanes : std::min<int64_t>(kLanes, row_stride - k);
      for (int corner = 0; corner < 4; ++corner) {
        const Vec part = !winners ? gradient * 0.25f : winner == corner ? gradient : Vec{};
        store(rows + (2 * (corner / 2 * windows + window) + corner % 2) * row_stride + k, part, written);
      }
    });
  }
}

}  // namespace pyconv::PYCONV_TARGET
