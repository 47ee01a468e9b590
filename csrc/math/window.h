// Which inputs a pooling window covers, and which windows cover an input.
#pragma once

#include <cstdint>

#include "kernel.h"

namespace pyconv {

// The 2x2 pool at stride 2 that convolution and batch norm can end in.
enum class FusedPool { None, Max, Avg };

inline FusedPool parse_fused_pool(const Call& call) {
  return call.has("pool") ? call.choice<FusedPool>("pool", {"none", "max", "avg"}) : FusedPool::None;
}

// Half open.
struct Interval {
  int64_t begin, end;
};

// One window along one axis: tap t reads the input at origin + t * dilation.
struct Taps {
  int64_t origin;
  int64_t begin, end;  // the taps inside the input
  int64_t padded;      // how many lie inside the input or its padding
};

struct WindowAxis {
  int64_t input, output, kernel, stride, padding, dilation;
  bool adaptive;  // windows share the input evenly, and `kernel` is the longest of them

  PYCONV_SHARED Taps taps(int64_t window) const {
    if (adaptive) {
      const int64_t origin = window * input / output, count = ((window + 1) * input + output - 1) / output - origin;
      return {origin, 0, count, count};
    }
    const int64_t origin = window * stride - padding;
    return {origin, taps_before(-origin), taps_before(input - origin), taps_before(input + padding - origin)};
  }

  // The windows that span `position`. With dilation, some of them step over it.
  PYCONV_SHARED Interval windows(int64_t position) const {
    if (adaptive) return {position * output / input, ((position + 1) * output + input - 1) / input};
    const int64_t lowest = position + padding - (kernel - 1) * dilation, end = (position + padding) / stride + 1;
    return {lowest > 0 ? (lowest + stride - 1) / stride : 0, end < output ? end : output};
  }

  // The tap of a spanning window that reads `position`, or -1.
  PYCONV_SHARED int64_t tap_at(const Taps& window, int64_t position) const {
    const int64_t distance = position - window.origin;
    if (dilation == 1) return distance;
    return distance % dilation ? -1 : distance / dilation;
  }

 private:
  PYCONV_SHARED int64_t taps_before(int64_t distance) const {
    const int64_t count = dilation == 1 ? distance : (distance + dilation - 1) / dilation;
    return count < 0 ? 0 : count < kernel ? count : kernel;
  }
};

struct Window {
  WindowAxis rows, columns;
  bool max, count_padding;
  int64_t divisor;  // 0 for the window's size

  // What an average divides by.
  PYCONV_SHARED int64_t count(const Taps& row, const Taps& column) const {
    if (divisor) return divisor;
    return count_padding ? row.padded * column.padded : (row.end - row.begin) * (column.end - column.begin);
  }

  PYCONV_SHARED int64_t winner(int64_t row_tap, int64_t column_tap) const {
    return row_tap * columns.kernel + column_tap;
  }
};

}  // namespace pyconv
