// The first two passes of a softmax over one row, which cross-entropy shares.
#pragma once

#include "cpu/simd_math.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET {

constexpr int64_t kLongestSoftmax = 1 << 17;  // longer rows need the portable kernels' float64 sums

struct RowSum {
  float top, sum;  // the sum of exp(x - top)
};

// Also stores the exponentials, unless `powers` is null.
PYCONV_INLINE RowSum exponentiate(const float* row, int64_t columns, float* powers) {
  Vec tops = splat(-INFINITY), sums{};
  for_vectors(0, columns, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
    tops = lane_numbers() < lanes ? max(load(row + c, lanes), tops) : tops;
  });
  const float top = max_lanes(tops);
  for_vectors(0, columns, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
    const Vec power = exp(load(row + c, lanes) - top);
    sums = lane_numbers() < lanes ? sums + power : sums;
    if (powers) store(powers + c, power, lanes);
  });
  return {top, sum_lanes(sums)};
}

}  // namespace pyconv::PYCONV_TARGET
