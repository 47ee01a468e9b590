// A convolution is a product of matrices that are never stored. An axis maps a row or column number to a cursor, and
// an element lies at the sum of its two cursors, or is zero if that sum falls outside the map.
#pragma once

#include "cuda/index.h"

namespace pyconv::PYCONV_GPU {

// The `h` of an index past the end of its axis. Real coordinates stay within half of it, either way.
constexpr int kOutside = -(1 << 29);

// Offsets wrap around, and come right once both parts are added.
struct Cursor {
  uint32_t offset;
  int h, w;
};

// An axis of an ordinary matrix.
struct Line {
  int size;
  uint32_t stride;

  PYCONV_DEVICE Cursor at(int index) const { return {index * stride, index < size ? 0 : kOutside, 0}; }
};

// One coordinate of a pixel or tap: digit i lies at `first + i * step`, and a coordinate is worth `stride` elements.
struct Digit {
  Divisor count;
  int first = 0, step = 0;
  uint32_t stride = 0;

  PYCONV_DEVICE int coordinate(int digit) const { return first + digit * step; }
};

// (n, p, q), row by row, or else 2x2 window by window, so that a fused pool finds its four pixels in a row.
struct Pixels {
  int size;
  uint32_t image_stride;
  Digit rows, columns;  // with `by_window`, these count windows
  bool by_window = false;

  PYCONV_DEVICE Cursor at(int index) const {
    int n = by_window ? index / 4 : index;
    int q = columns.count.split(n), p = rows.count.split(n);
    if (by_window) p = 2 * p + (index >> 1 & 1), q = 2 * q + (index & 1);
    const int h = rows.coordinate(p), w = columns.coordinate(q);
    return {n * image_stride + h * rows.stride + w * columns.stride, index < size ? h : kOutside, w};
  }
};

// (r, s, c), in the order of the filter.
struct FilterTaps {
  int size;
  Digit rows, columns;
  Divisor channels;
  uint32_t channel_stride = 1;

  PYCONV_DEVICE Cursor at(int index) const {
    int r = index;
    const int c = channels.split(r), s = columns.count.split(r);
    const int h = rows.coordinate(r), w = columns.coordinate(s);
    return {h * rows.stride + w * columns.stride + c * channel_stride, index < size ? h : kOutside, w};
  }
};

// The map that cursors move over. An ordinary matrix's is one by one.
struct Bounds {
  uint32_t height = 1, width = 1;

  PYCONV_DEVICE bool hold(const Cursor& a, const Cursor& b) const {
    return static_cast<uint32_t>(a.h + b.h) < height && static_cast<uint32_t>(a.w + b.w) < width;
  }
};

// The rows of an ordinary matrix, and its columns, for where pixels and taps are expected.
inline Pixels plain_pixels(int64_t size, int64_t stride) {
  return {static_cast<int>(size), static_cast<uint32_t>(stride), {}, {}};
}

inline FilterTaps plain_taps(int64_t size, int64_t stride) {
  return {static_cast<int>(size), {}, {}, size, static_cast<uint32_t>(stride)};
}

inline Line line(int64_t size, int64_t stride) { return {static_cast<int>(size), static_cast<uint32_t>(stride)}; }

inline Digit digit(int64_t count, int64_t first, int64_t step, int64_t stride) {
  return {count, static_cast<int>(first), static_cast<int>(step), static_cast<uint32_t>(stride)};
}

}  // namespace pyconv::PYCONV_GPU
