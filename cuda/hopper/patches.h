// A convolution's matrix of pixels by taps, as TMA gathers it: a panel holds one chunk of one tap's channels.
#pragma once

#include <cstdlib>

#include "cuda/gemm/axes.h"
#include "cuda/hopper/instructions.h"

namespace pyconv::PYCONV_GPU {

// TMA reaches only forwards from a window's corner, so an input gradient takes its taps last to first. Before a fused
// pool, a window spans 2x2 outputs.
struct PatchAxis {
  WindowCorners corners;
  Divisor windows;
  int taps, tap_step, output_step;

  PatchAxis(uint32_t size, const Digit& pixels, const Digit& filter, bool pooled)
      : corners{int(size), pixels.first + least(0, (filter.count.value - 1) * filter.step),
                pixels.step * (pooled ? 2 : 1), pixels.count.value},
        windows(pixels.count),
        taps(filter.count.value),
        tap_step(std::abs(filter.step)),
        output_step(pooled ? pixels.step : 0) {}

  bool suits_tma() const { return corners.suit_tma() && (taps - 1) * tap_step + output_step < 256; }
};

struct Patches {
  struct Window {
    int n, h, w;
  };
  struct Chunk {
    int r, s, channel;
  };

  PatchAxis rows, columns;
  int images, channels;
  int width, chunk_channels;  // of a panel
  Divisor chunks_per_tap;     // the last one may reach past the channels

  Patches(const Pixels& pixels, const FilterTaps& taps, const Bounds& bounds, DType type)
      : rows(bounds.height, pixels.rows, taps.rows, pixels.by_window),
        columns(bounds.width, pixels.columns, taps.columns, pixels.by_window),
        images(pixels.size / (rows.windows.value * columns.windows.value * (pixels.by_window ? 4 : 1))),
        channels(taps.channels.value),
        width(panel_width(least(channels, 128) * itemsize(type))),
        chunk_channels(width / itemsize(type)),
        chunks_per_tap(ceil_div(channels, chunk_channels)) {}

  bool suit_tma() const { return rows.suits_tma() && columns.suits_tma(); }

  CUtensorMap tensor_map(const Map& memory, int windows_per_panel) const {
    return patch_map(memory, images, rows.corners, columns.corners, channels, {windows_per_panel, width});
  }

  PYCONV_SHARED int chunks() const { return rows.taps * columns.taps * chunks_per_tap.value; }

  PYCONV_DEVICE Window window(int index) const {
    const int q = columns.windows.split(index), p = rows.windows.split(index);
    return {index, rows.corners.first + p * rows.corners.stride, columns.corners.first + q * columns.corners.stride};
  }

  PYCONV_DEVICE Chunk chunk(int index) const {
    const int channel = chunks_per_tap.split(index) * chunk_channels;
    return {index / columns.taps, index % columns.taps, channel};
  }

  PYCONV_DEVICE void advance(Chunk& chunk) const {
    if ((chunk.channel += chunk_channels) < channels) return;
    chunk.channel = 0;
    if (++chunk.s == columns.taps) chunk.s = 0, ++chunk.r;
  }

  // `output` is one of the four under a pool.
  PYCONV_DEVICE void load(uint32_t to, const CUtensorMap& map, uint32_t barrier, Window first, Chunk chunk,
                          int output = 0) const {
    load_patch_panel(to, map, barrier, first.n, first.h, first.w, chunk.channel,
                     chunk.r * rows.tap_step + output / 2 * rows.output_step,
                     chunk.s * columns.tap_step + output % 2 * columns.output_step);
  }
};

}  // namespace pyconv::PYCONV_GPU
