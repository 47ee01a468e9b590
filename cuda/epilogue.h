// What happens to a tile of a matrix product, held in shared memory, on its way out:
// pool(activation(sum * scale + bias + addend)), an activation's gradient, and the sums that batch norm needs.
#pragma once

#include "cuda/gate.h"
#include "cuda/gemm/axes.h"
#include "cuda/moments.h"
#include "cuda/norm_grads.h"

namespace pyconv::PYCONV_GPU {

// The threads that finish a tile together: a block, or whole warps of one.
struct Team {
  int thread, size, barrier;

  PYCONV_DEVICE static Team whole_block() { return {int(threadIdx.x), int(blockDim.x), 0}; }
  PYCONV_DEVICE void sync() const { barrier ? sync_threads(barrier, size) : __syncthreads(); }
};

struct SharedTile {
  float* values;  // the epilogue may overwrite them
  int pitch, rows, columns;
  int first_row, first_column;
  Team team = Team::whole_block();
};

struct Epilogue {
  Pixels rows;  // where each row of the result lies, before pooling
  int columns;
  uint32_t batch_stride;
  int batch_channels;  // how far a batch moves in `scale` and `bias`
  bool packed;         // four columns may be moved at once
  uint32_t split_stride = 0;
  Map scale, bias, addend;
  Gate gate;
  LayerOutput output;
  Map column_sums;             // of the right factor: a bias gradient
  Moments* moments = nullptr;  // of sum + bias, each tile being a part
  NormGradSums norm;           // if sum + addend is the gradient of a batch norm's result. It must be `packed`.

  PYCONV_DEVICE uint32_t origin(int batch, int split) const { return batch * batch_stride + split * split_stride; }

  // All the tile's team calls this. A kernel that is never an input gradient can do without the code for `norm`.
  template <bool MaySumNormGrads = true>
  PYCONV_DEVICE void finish(const SharedTile& tile, int batch, uint32_t origin) const {
    if (MaySumNormGrads && norm.sums) return write_and_sum(tile, origin);
    packed ? write<4>(tile, batch * batch_channels, origin) : write<1>(tile, batch * batch_channels, origin);
    if (moments) measure(tile, batch * batch_channels);
  }

  // Four rows from a multiple of four, which are one window if a pool follows. All their loads come before the first
  // store, so that they wait for memory together.
  template <int V>
  PYCONV_DEVICE void finish_rows(Floats<V> (&sums)[4], int row, int channel, uint32_t offset) const {
    const int count = rows.size - row;
    uint32_t at[4];
    Floats<V> addends[4] = {}, gates[4] = {};
    PYCONV_UNROLL
    for (int j = 0; j < 4; ++j) {
      at[j] = offset + rows.at(row + j).offset;
      if (addend && j < count) addends[j] = addend.read<V>(at[j]);
      if (gate && j < count) gates[j] = gate.read<V>(at[j]);
    }
    const Floats<V> factor = scale ? scale.read<V>(channel) : splat<V>(1),
                    shift = bias ? bias.read<V>(channel) : Floats<V>{};
    Pooled<V> window = {};
    PYCONV_UNROLL
    for (int j = 0; j < 4; ++j) {
      output.add(window, rows.by_window ? j : 0, gate.passed(gates[j], sums[j] * factor + shift + addends[j]));
      if (!rows.by_window && j < count) output.write(at[j], window);
    }
    if (rows.by_window) output.write(offset + row / 4 * rows.columns.stride, window);
  }

 private:
  template <int V>
  PYCONV_DEVICE void write(const SharedTile& tile, int first_channel, uint32_t origin) const {
    const int across = tile.columns / V, x = tile.team.thread % across * V, column = tile.first_column + x;
    const int end = column < columns ? least(tile.rows, rows.size - tile.first_row) : 0;
    PYCONV_NO_UNROLL
    for (int y = tile.team.thread / across * 4; y < end; y += tile.team.size / across * 4) {
      Floats<V> sums[4];
      PYCONV_UNROLL
      for (int j = 0; j < 4; ++j) sums[j] = load<V>(tile.values + (y + j) * tile.pitch + x);
      finish_rows(sums, tile.first_row + y, first_channel + column, origin + column);
    }
  }

  // A thread sums four rows at a time, and leaves its totals in the first three that it has read.
  PYCONV_DEVICE void write_and_sum(const SharedTile& tile, uint32_t origin) const {
    const int across = tile.columns / 4, x = tile.team.thread % across * 4, channel = origin + tile.first_column + x;
    const int height = least(tile.rows, rows.size - tile.first_row), stride = tile.team.size / across * 4;
    const int first = tile.team.thread / across * 4, end = tile.first_column + x < columns ? height : 0;
    const Normalization& layer = norm.layer;
    const auto of = layer.coefficients<4>(channel);
    Floats<4> plain = {}, centered = {}, largest = {};
    PYCONV_NO_UNROLL
    for (int y = first; y < end; y += stride) {
      uint32_t at[4];
      Floats<4> addends[4] = {}, inputs[4] = {}, residuals[4] = {};
      PYCONV_UNROLL
      for (int j = 0; j < 4; ++j) {
        at[j] = channel + rows.at(tile.first_row + least(y + j, end - 1)).offset;
        inputs[j] = layer.x.read<4>(at[j]);
        if (addend) addends[j] = addend.read<4>(at[j]);
        if (layer.residual) residuals[j] = layer.residual.read<4>(at[j]);
      }
      PYCONV_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (y + j >= end) break;
        const Floats<4> dy = output.y.rounded(load<4>(tile.values + (y + j) * tile.pitch + x) + addends[j]);
        const Floats<4> distance = inputs[j] - of.mean;
        const Floats<4> grad = through_activation(layer.activation, distance * of.scale + of.shift + residuals[j], dy);
        output.y.write(at[j], dy);
        plain = plain + grad, centered = centered + grad * distance, largest = larger_size(largest, grad);
      }
    }
    float* mine = tile.values + first * tile.pitch + x;
    if (first < end) store(mine, plain), store(mine + tile.pitch, centered), store(mine + 2 * tile.pitch, largest);
    tile.team.sync();
    const int column = tile.team.thread;
    if (column >= least(tile.columns, columns - tile.first_column)) return;
    GradSums part = {};
    for (int y = 0; y < least(height, stride); y += 4) {
      const float* totals = tile.values + y * tile.pitch + column;
      part = {part.plain + totals[0], part.centered + totals[tile.pitch], fmaxf(part.largest, totals[2 * tile.pitch])};
    }
    norm.sums[size_t(origin + tile.first_column + column) * norm.parts + norm.first_part + tile.first_row / tile.rows] =
        part;
  }

  PYCONV_DEVICE void measure(const SharedTile& tile, int first_channel) const {
    const int x = tile.team.thread, channel = first_channel + tile.first_column + x;
    if (x >= least(tile.columns, columns - tile.first_column)) return;
    const int count = least(tile.rows, rows.size - tile.first_row);
    const float shift = bias ? bias.get(channel) : 0;
    float total = 0;
    PYCONV_UNROLL_4
    for (int y = 0; y < count; ++y) total += tile.values[y * tile.pitch + x];
    Moments part{output.y.rounded(total / count + shift), 0, 0, static_cast<float>(count)};
    PYCONV_UNROLL_4
    for (int y = 0; y < count; ++y) {
      const float distance = output.y.rounded(tile.values[y * tile.pitch + x] + shift) - part.center;
      part.sum += distance, part.squares += distance * distance;
    }
    moments[size_t(channel) * ceil_div(rows.size, tile.rows) + tile.first_row / tile.rows] = part;
  }
};

}  // namespace pyconv::PYCONV_GPU
