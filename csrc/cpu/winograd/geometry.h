// Where the tiles of each pass lie on its two maps.
#pragma once

#include "cpu/winograd/scheme.h"
#include "cpu/winograd/tiles.h"

namespace pyconv::PYCONV_TARGET::winograd {

// The maps under an algorithm's inputs and outputs.
struct Tiling {
  TiledMap inputs, outputs;
};

inline Extent dilation_of(const ConvShape& s) { return {int(s.rows.dilation), int(s.columns.dilation)}; }

// How many tiles of this side cover an axis, when they interleave in sets of `dilation`.
constexpr int64_t tiles_along(int64_t pixels, int64_t side, int64_t dilation) {
  return pixels / (side * dilation) * dilation + std::min(pixels % (side * dilation), dilation);
}

// x and y, or x and dy. If `whole_windows`, no square of tiles cuts a window of the pool.
inline Tiling forward_tiling(const ConvShape& s, const Algorithm& algorithm, bool whole_windows) {
  const int pooled = s.pool != FusedPool::None;
  const Extent tile = algorithm.result.extent(),
               step = {int(tile.rows * s.rows.stride), int(tile.columns * s.columns.stride)};
  const int square = whole_windows && pooled && (tile.rows | tile.columns) % 2 ? 2 : 1;
  const Grid grid = {s.N, tiles_along(s.stored_rows() << pooled, square * tile.rows, s.rows.dilation),
                     tiles_along(s.stored_columns() << pooled, square * tile.columns, s.columns.dilation), square,
                     dilation_of(s)};
  return {{grid, s.H, s.W, s.C, FusedPool::None, algorithm.data.extent(), step, -s.rows.padding, -s.columns.padding},
          {grid, s.stored_rows(), s.stored_columns(), s.K, s.pool, tile, tile, 0, 0}};
}

// dy and dx: a forward pass at stride 1, over dy with the stride's gaps put back and with the opposite padding.
inline Tiling input_grad_tiling(const ConvShape& s, const Algorithm& algorithm) {
  const int down = s.rows.stride, across = s.columns.stride;
  const Extent tile = algorithm.result.extent(), step = {tile.rows / down, tile.columns / across};
  const int64_t above = (s.R - 1) * s.rows.dilation - s.rows.padding - spreading_gap(s.R, down);
  const int64_t before = (s.S - 1) * s.columns.dilation - s.columns.padding - spreading_gap(s.S, across);
  const int64_t top = (above % down - down) % down, left = (before % across - across) % across;
  const Grid grid = {s.N, tiles_along(s.H - top, tile.rows, s.rows.dilation),
                     tiles_along(s.W - left, tile.columns, s.columns.dilation), 1, dilation_of(s)};
  return {{grid, s.stored_rows(), s.stored_columns(), s.K, s.pool, algorithm.data.extent(), step, (top - above) / down,
           (left - before) / across},
          {grid, s.H, s.W, s.C, FusedPool::None, tile, tile, top, left}};
}

// No more threads than get several microseconds of products each.
inline int useful_threads(const ConvShape& s, const Algorithm& algorithm, const Grid& grid, int threads) {
  return std::clamp<double>(
      double(grid.tiles()) * algorithm.points.size() * s.group_inputs() * s.group_outputs() / (kLanes << 14), 1,
      threads);
}

}  // namespace pyconv::PYCONV_TARGET::winograd
