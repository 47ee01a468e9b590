// The portable products compute a few neighbouring results at once, which share one factor. They sum in float64.
#pragma once

#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {

constexpr int kStrip = 8;

PYCONV_SHARED inline int64_t strips_in(int64_t count) { return (count + kStrip - 1) / kStrip; }

struct Strip {
  double sums[kStrip] = {};
  int count;

  // `left` results remain from this strip's first on.
  PYCONV_SHARED explicit Strip(int64_t left) : count(left < kStrip ? int(left) : kStrip) {}

  // sums[j] += a[i * a_step] * b[i * b_step + j * b_next], for all i below `length`.
  template <class T>
  PYCONV_SHARED PYCONV_INLINE void add(int64_t length, const T* a, int64_t a_step, const T* b, int64_t b_step,
                                       int64_t b_next) {
    if (count == kStrip && b_next == 1) {
      add_whole(length, a, a_step, b, b_step, 1);  // a constant, so that the compiler can use vectors
    } else if (count == kStrip) {
      add_whole(length, a, a_step, b, b_step, b_next);
    } else {
      for (int64_t i = 0; i < length; ++i, a += a_step, b += b_step)
        for (int j = 0; j < count; ++j) sums[j] += double(*a) * b[j * b_next];
    }
  }

 private:
  template <class T>
  PYCONV_SHARED PYCONV_INLINE void add_whole(int64_t length, const T* a, int64_t a_step, const T* b, int64_t b_step,
                                             int64_t b_next) {
    for (int64_t i = 0; i < length; ++i, a += a_step, b += b_step) {
      const double factor = *a;
      sums[0] += factor * b[0], sums[1] += factor * b[b_next];
      sums[2] += factor * b[2 * b_next], sums[3] += factor * b[3 * b_next];
      sums[4] += factor * b[4 * b_next], sums[5] += factor * b[5 * b_next];
      sums[6] += factor * b[6 * b_next], sums[7] += factor * b[7 * b_next];
    }
  }
};

}  // namespace pyconv::PYCONV_TARGET
