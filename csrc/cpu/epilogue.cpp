#include "cpu/epilogue.h"

#include <algorithm>

#include "cpu/pack.h"
#include "cpu/simd_math.h"

namespace pyconv::PYCONV_TARGET {

namespace {

// Two vectors at a time, since a smooth activation is a long chain of dependent instructions.
template <Activation::Kind Kind>
void activate_rows_as(double slope, float* values, int64_t rows, int64_t columns, int64_t stride) {
  const Activation activation = {Kind, slope};
  for (int64_t row = 0; row < rows; ++row, values += stride) {
    for (int64_t i = 0; i < columns; i += 2 * kLanes) {
      const int first = std::min<int64_t>(kLanes, columns - i), second = std::min<int64_t>(kLanes, columns - i - first);
      const Vec a = activate(activation, load(values + i, first)),
                b = activate(activation, load(values + i + first, second));
      store(values + i, a, first), store(values + i + first, b, second);
    }
  }
}

}  // namespace

void activate_rows(const Activation& activation, float* values, int64_t rows, int64_t columns, int64_t stride) {
  using A = Activation;
  static constexpr decltype(&activate_rows_as<A::kNone>) kByKind[] = {
      activate_rows_as<A::kNone>,      activate_rows_as<A::kRelu>, activate_rows_as<A::kRelu6>,
      activate_rows_as<A::kLeakyRelu>, activate_rows_as<A::kTanh>, activate_rows_as<A::kSigmoid>,
      activate_rows_as<A::kSilu>,      activate_rows_as<A::kGelu>, activate_rows_as<A::kHardswish>};
  if (columns == stride) columns *= rows, rows = 1;
  kByKind[activation.kind](activation.slope, values, rows, columns, stride);
}

void pool_rows(FusedPool pool, const float* rows, int64_t columns, int64_t channels, int64_t stride, float* pooled,
               uint8_t* winners) {
  for (int64_t window = 0; window < columns / 2; ++window) {
    const float *upper = rows + 2 * window * stride, *lower = upper + columns * stride;
    for_vectors(0, channels, [&](int64_t k, int lanes) {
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
    for_vectors(0, channels, [&](int64_t k, int lanes) {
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
