// What happens to a tile of a matrix product, held in shared memory, on its way out:
// pool(activation(sum * scale + bias + addend)), and batch-norm statistics.
#pragma once

#include "cuda/gemm/axes.h"
#include "cuda/moments.h"
#include "cuda/packs.h"

namespace pyconv::PYCONV_GPU {

struct Affine {
  Map scale, bias, addend;

  template <int V>
  PYCONV_DEVICE Floats<V> apply(Floats<V> sum, int channel, uint32_t at) const {
    if (scale) sum = sum * scale.read<V>(channel);
    if (bias) sum = sum + bias.read<V>(channel);
    return addend ? sum + addend.read<V>(at) : sum;
  }
};

struct SharedTile {
  const float* values;
  int pitch, rows, columns;
  int first_row, first_column;
};

struct Epilogue {
  Pixels rows;  // where each row of the result lies, before pooling
  int columns;
  uint32_t batch_stride;
  int batch_channels;  // how far a batch moves in `scale` and `bias`
  bool packed;         // four columns may be moved at once
  uint32_t split_stride = 0;
  Affine affine;
  LayerOutput output;
  Map column_sums;             // of the right factor: a bias gradient
  Moments* moments = nullptr;  // of sum + bias, each tile being a part

  PYCONV_DEVICE uint32_t origin(int batch, int split) const { return batch * batch_stride + split * split_stride; }

  // All the block's threads call this.
  PYCONV_DEVICE void finish(const SharedTile& tile, int batch, uint32_t origin) const {
    packed ? write<4>(tile, batch * batch_channels, origin) : write<1>(tile, batch * batch_channels, origin);
    if (moments) measure(tile, batch * batch_channels);
  }

 private:
  template <int V>
  PYCONV_DEVICE void write(const SharedTile& tile, int first_channel, uint32_t origin) const {
    const int across = tile.columns / V, corners = output.corners();
    const int x = threadIdx.x % across * V, column = tile.first_column + x;
    const int end = column < columns ? least(tile.rows, rows.size - tile.first_row) : 0;
    PYCONV_NO_UNROLL
    for (int y = threadIdx.x / across * corners; y < end; y += blockDim.x / across * corners) {
      Pooled<V> window = {};
      uint32_t at = 0;
      PYCONV_NO_UNROLL
      for (int corner = 0; corner < corners; ++corner) {
        at = origin + rows.at(tile.first_row + y + corner).offset + column;
        const Floats<V> sum = load<V>(tile.values + (y + corner) * tile.pitch + x);
        output.add(window, corner, affine.apply(sum, first_channel + column, at));
      }
      output.write(corners == 1 ? at : origin + (tile.first_row + y) / 4 * rows.columns.stride + column, window);
    }
  }

  PYCONV_DEVICE void measure(const SharedTile& tile, int first_channel) const {
    const int x = threadIdx.x, channel = first_channel + tile.first_column + x;
    if (x >= least(tile.columns, columns - tile.first_column)) return;
    const int count = least(tile.rows, rows.size - tile.first_row);
    const float bias = affine.bias ? affine.bias.get(channel) : 0;
    float total = 0;
    PYCONV_UNROLL_4
    for (int y = 0; y < count; ++y) total += tile.values[y * tile.pitch + x];
    Moments part{output.y.rounded(total / count + bias), 0, 0, static_cast<float>(count)};
    PYCONV_UNROLL_4
    for (int y = 0; y < count; ++y) {
      const float distance = output.y.rounded(tile.values[y * tile.pitch + x] + bias) - part.center;
      part.sum += distance, part.squares += distance * distance;
    }
    moments[size_t(channel) * ceil_div(rows.size, tile.rows) + tile.first_row / tile.rows] = part;
  }
};

}  // namespace pyconv::PYCONV_GPU
