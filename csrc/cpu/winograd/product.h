// Transformed operands, and their products: one matrix for each point.
#pragma once

#include <algorithm>

#include "cpu/pack.h"
#include "cpu/tasks.h"
#include "cpu/winograd/algorithm.h"

namespace pyconv::PYCONV_TARGET::winograd {

constexpr int64_t kLine = 16;  // floats in a cache line

constexpr int64_t length(Range range) { return range.end - range.begin; }
// Up to `size` items from `begin` on, that stop at `end`.
constexpr Range piece(int64_t begin, int64_t size, int64_t end) { return {begin, std::min(begin + size, end)}; }

// The size of the fewest equal parts of `count` that are no larger than `most`, in multiples of `unit`.
constexpr int64_t even_part(int64_t count, int64_t most, int64_t unit = 1) {
  return round_up(ceil_div(count, ceil_div(count, most)), unit);
}

// The columns of one product, where threads share them out. Narrow bands cost little, and balance better.
constexpr int64_t shared_band(int64_t columns, int threads) {
  const int64_t bands = ceil_div(columns, kBand);
  return even_part(columns, bands % threads && bands < 4 * threads ? kBand / 2 : kBand, kLanes);
}

// The layout (chunks, points, rows, width), where a chunk is `width` channels. A row is a tile, or an input channel of
// the filter. Planes lie an odd number of cache lines apart, so that a transform's stores spread over the cache's sets.
struct Planes {
  int64_t width = 0, plane = 0, chunk = 0, floats = 0;

  Planes() = default;
  Planes(int64_t points, int64_t rows, int64_t channels, int64_t width)
      : width(width),
        plane((ceil_div(rows * width, kLine) | 1) * kLine),
        chunk(points * plane),
        floats(ceil_div(channels, width) * chunk) {}

  // The right operand of a product: each chunk is one panel of the micro-kernel.
  static Planes panels(int64_t points, int64_t rows, int64_t channels) {
    return {points, rows, channels, std::min<int64_t>(channels, kPanel)};
  }
};

// For each point, c (rows, columns) = a (rows, depth) * b (depth, columns). `a` and `c` are one chunk each.
struct Product {
  int64_t points;
  Planes a, b, c;
  bool transposed;  // `a` is stored as (depth, rows)

  // Calls between(point) after each point.
  template <class Between>
  void run(int64_t rows, int64_t columns, int64_t depth, const float* left, const float* right, float* result,
           bool accumulate, const Between& between) const {
    const int64_t a_row = transposed ? 1 : a.width, a_step = transposed ? a.width : 1;
    for (int64_t p = 0; p < points; ++p, left += a.plane, right += b.plane, result += c.plane) {
      const float* panel = right;
      for (int64_t column = 0; column < columns; column += b.width, panel += b.chunk) {
        const int64_t width = whole_vectors(std::min(b.width, columns - column));
        multiply(rows, width, depth, left, a_row, a_step, panel, b.width, result + column, c.width, accumulate);
      }
      between(p);
    }
  }
};

}  // namespace pyconv::PYCONV_TARGET::winograd
