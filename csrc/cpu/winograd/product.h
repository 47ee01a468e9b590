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

// Into how many parts to cut the `items` rows of each band, so that the threads finish soonest. Each part transforms
// the band's own operand again, which takes as long as `overhead` rows.
inline int64_t best_parts(int64_t bands, int64_t items, double overhead, int threads) {
  const auto time = [&](int64_t parts) {
    return ceil_div(bands * parts, threads) * (ceil_div(items, parts) + overhead);
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= threads; ++parts) best = time(parts) < time(best) ? parts : best;
  return best;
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
  Planes a, b, c;
  bool weight_grad;  // `a` is stored as (depth, rows)
  bool streaming;    // the operands outgrow the L2 cache, so each point fetches the next one's

  // The calls of the micro-kernel for one point.
  int64_t steps(int64_t rows, int64_t columns) const {
    return ceil_div(rows, tile_rows(vectors_for(std::min(b.width, columns)))) * ceil_div(columns, b.width);
  }

  // Calls before(point) ahead of each point. `ahead` takes a step with each call of the micro-kernel.
  template <class Before>
  void run(const Algorithm& algorithm, int64_t rows, int64_t columns, int64_t depth, const float* left,
           const float* right, float* result, bool accumulate, Lookahead& ahead, const Before& before) const {
    const int64_t a_row = weight_grad ? 1 : a.width;
    int64_t a_rows[kMaxTileRows], c_rows[kMaxTileRows];
    for (int i = 0; i < kMaxTileRows; ++i) a_rows[i] = i * a_row, c_rows[i] = i * c.width;
    Tile tile;
    tile.a_rows = a_rows, tile.a_step = weight_grad ? a.width : 1, tile.b_step = b.width;
    tile.c_rows = c_rows;
    const int64_t slice = even_part(depth, algorithm.depth);
    const auto pace = [&](int64_t floats, int64_t calls) { return std::min(kLine, ceil_div(floats, calls * depth)); };
    tile.streams[0].step = pace((weight_grad ? depth : rows) * a.width, steps(rows, columns));
    tile.streams[1].step = pace(depth * b.width, steps(rows, b.width));

    for (int p = 0, points = algorithm.points.size(); p < points; ++p) {
      before(p);
      const Point point = algorithm.points[p], next = algorithm.points[p + 1 < points ? p + 1 : 0];
      const float* panel = right + point.b * b.plane;
      tile.streams[0].at = left + next.a * a.plane;
      for (int64_t column = 0; column < columns; column += b.width, panel += b.chunk) {
        const int vectors = vectors_for(std::min(b.width, columns - column));
        tile.columns = vectors * kLanes, tile.streams[1].at = panel + (next.b - point.b) * b.plane;
        for (int64_t row = 0, count; row < rows; row += count) {
          count = next_tile_rows(rows - row, tile_rows(vectors));
          const TileKernel kernel =
              streaming && vectors > 1 ? streaming_tile_kernel(count, vectors) : tile_kernel(count, vectors);
          tile.c = result + point.c * c.plane + row * c.width + column;
          ahead.first.step(), ahead.second.step();
          for (int64_t k = 0; k < depth; k += slice) {
            tile.a = left + point.a * a.plane + row * a_row + k * tile.a_step, tile.b = panel + k * b.width,
            tile.length = std::min(slice, depth - k);
            tile.addend = k || accumulate || point.adds ? tile.c : nullptr;
            kernel(tile);
            for (Stream& stream : tile.streams) stream.at += tile.length * stream.step;
          }
        }
      }
    }
  }
};

}  // namespace pyconv::PYCONV_TARGET::winograd
