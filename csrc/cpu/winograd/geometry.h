// Where the tiles of each pass lie on its two maps.
#pragma once

#include "cpu/winograd/scheme.h"
#include "cpu/winograd/tiles.h"

namespace pyconv::PYCONV_TARGET::winograd {

// The maps under an algorithm's inputs and outputs.
struct Tiling {
  TiledMap inputs, outputs;
};

// x and y, or x and dy. If `whole_windows`, no square of tiles cuts a window of the pool.
inline Tiling forward_tiling(const ConvShape& s, const Algorithm& algorithm, bool whole_windows) {
  const int pooled = s.pool != FusedPool::None, stride = s.rows.stride;
  const Extent tile = algorithm.outputs, step = {tile.rows * stride, tile.columns * stride};
  const int square = whole_windows && pooled && (tile.rows | tile.columns) % 2 ? 2 : 1;
  const Grid grid = {s.N, ceil_div(s.stored_rows() << pooled, square * tile.rows),
                     ceil_div(s.stored_columns() << pooled, square * tile.columns), square};
  return {{grid, s.H, s.W, s.C, FusedPool::None, algorithm.inputs, step, -s.rows.padding, -s.columns.padding},
          {grid, s.stored_rows(), s.stored_columns(), s.K, s.pool, tile, tile, 0, 0}};
}

// dy and dx: a forward pass at stride 1, over dy with the stride's gaps put back and with the opposite padding.
inline Tiling input_grad_tiling(const ConvShape& s, const Algorithm& algorithm) {
  const int stride = s.rows.stride;
  const Extent tile = algorithm.outputs, step = {tile.rows / stride, tile.columns / stride};
  const int64_t gap = stride == 2 ? doubling_gap(s.R) : 0;
  const auto first_output = [&](const ConvAxis& axis) { return -((s.R - 1 - axis.padding - gap) & (stride - 1)); };
  const auto first_input = [&](const ConvAxis& axis) {
    return (first_output(axis) - (s.R - 1 - axis.padding) + gap) / stride;
  };
  const int64_t top = first_output(s.rows), left = first_output(s.columns);
  const Grid grid = {s.N, ceil_div(s.H - top, tile.rows), ceil_div(s.W - left, tile.columns)};
  return {{grid, s.stored_rows(), s.stored_columns(), s.K, s.pool, algorithm.inputs, step, first_input(s.rows),
           first_input(s.columns)},
          {grid, s.H, s.W, s.C, FusedPool::None, tile, tile, top, left}};
}

// No more threads than get several microseconds of products each.
inline int useful_threads(const ConvShape& s, const Algorithm& algorithm, const Grid& grid, int threads) {
  return std::clamp<double>(double(grid.tiles()) * algorithm.points * s.C * s.K / (kLanes << 14), 1, threads);
}

}  // namespace pyconv::PYCONV_TARGET::winograd
