// What happens to a tile of a matrix product, held in shared memory, on its way out:
// pool(activation(sum * scale + bias + addend)), the gate of a ReLU's gradient, and batch-norm statistics.
#pragma once

#include "cuda/gemm/axes.h"
#include "cuda/moments.h"
#include "cuda/packs.h"

namespace pyconv::PYCONV_GPU {

inline Operand parse_gate(const Call& call, const Operand& result) {
  const Operand gate = call.optional("gate");
  call.require(!gate || (gate.dense() && gate.size() == result.size() && is_narrow_float(gate.dtype)),
               "gate must be dense, of the result's size, and of up to 32 bits");
  return gate;
}

// The threads that finish a tile together: a block, or whole warps of one.
struct Team {
  int thread, size, barrier;

  PYCONV_DEVICE static Team whole_block() { return {int(threadIdx.x), int(blockDim.x), 0}; }
  PYCONV_DEVICE void sync() const { barrier ? sync_threads(barrier, size) : __syncthreads(); }
};

struct SharedTile {
  const float* values;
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
  Map gate;  // shaped as the result, which becomes 0 where this is not positive
  LayerOutput output;
  Map column_sums;             // of the right factor: a bias gradient
  Moments* moments = nullptr;  // of sum + bias, each tile being a part

  PYCONV_DEVICE uint32_t origin(int batch, int split) const { return batch * batch_stride + split * split_stride; }

  // All the tile's team calls this.
  PYCONV_DEVICE void finish(const SharedTile& tile, int batch, uint32_t origin) const {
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
      const Floats<V> value = sums[j] * factor + shift + addends[j];
      output.add(window, rows.by_window ? j : 0,
                 gate ? through_activation({Activation::kRelu}, gates[j], value) : value);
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
