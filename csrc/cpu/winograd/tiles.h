// Maps cut into tiles: reading them into planes, writing them back, and fetching them early.
#pragma once

#include <vector>

#include "cpu/winograd/product.h"
#include "math/activations.h"

namespace pyconv::PYCONV_TARGET::winograd {

// Tiles count row-major through the batch. A tile of odd side would cut a pool's windows, so there they count by
// squares of four, which are pooled together. Under a dilation, a tile's pixels are that far apart, and tiles
// interleave.
struct Grid {
  int64_t images, rows, columns;  // of squares
  int square = 1;                 // tiles along a square's side
  Extent dilation = {1, 1};

  int64_t tiles() const { return images * rows * columns * square * square; }
};

// A dense (N, rows, columns, channels) map under a grid. With a pool, the tiles lie on the map before pooling.
struct TiledMap {
  Grid grid;
  int64_t rows, columns, channels;  // as stored
  FusedPool pool;
  Extent size, step;  // of a tile, and from one to the next
  int64_t top, left;  // of the first tile

  // A tile, and the part of it that lies on the map.
  struct Window {
    int64_t image, top, left;
    int first_row, end_row, first_column, end_column;

    int area() const { return (end_row - first_row) * (end_column - first_column); }
  };

  Window window(int64_t tile, Extent extent) const;
  // Fetches `part` of the channels of roughly the pixels that `tiles` need and the tiles before them did not. A step
  // after each product lets memory work meanwhile.
  Prefetcher lookahead(const float* data, Range tiles, Range part, int64_t steps) const;
  int halvings() const { return pool != FusedPool::None; }
  // Of the stored pixel under (y, x) of a window.
  int64_t offset(const Window& at, int y, int x) const {
    const int64_t row = at.top + int64_t(y) * grid.dilation.rows, column = at.left + int64_t(x) * grid.dilation.columns;
    return ((at.image * rows + (row >> halvings())) * columns + (column >> halvings())) * channels;
  }
  // Without a pool: from a pixel of a tile to the one below, and to the next.
  int64_t pitch() const { return grid.dilation.rows * columns * channels; }
  int64_t stride() const { return grid.dilation.columns * channels; }
  int64_t floats() const { return grid.images * rows * columns * channels; }
};

// Transforms tiles of x or dy. Pixels off the map are zero, and a pooled gradient is spread out on the way.
class TileReader {
 public:
  TileReader(const TiledMap& map, const Transform& transform)
      : map_(map), transform_(transform), zeros_(round_up(map.channels, kLanes) + 2 * kLine) {}

  const TiledMap& map() const { return map_; }

  // Writes `channels` of `tiles` to consecutive rows of `to`. If `sums` is given, adds each channel's pixels to it.
  void read(const float* data, const uint8_t* winners, Range tiles, Range channels, const Planes& planes, float* to,
            float* sums = nullptr) const;
  // The same as a parallel region.
  void read_together(const float* data, const uint8_t* winners, Range tiles, Range channels, const Planes& planes,
                     float* to, int threads) const;

 private:
  TiledMap map_;
  Transform transform_;
  std::vector<float> zeros_;
};

// What becomes of a result: target = pool(activation(result * scale + bias + addend)).
struct Target {
  float* data;
  uint8_t* winners;
  const float *scale, *bias, *addend;
};

// Transforms rows of products back to tiles of y or dx.
struct TileWriter {
  TiledMap map;
  Transform transform;
  Activation activation;
  int64_t addend_rows, addend_columns;  // a pool drops an odd last row or column, which the addend still has

  // `channels` are at most kBand, and `tiles` are whole squares.
  void write(const float* from, const Planes& planes, Range tiles, Range channels, const Target& target) const;
};

}  // namespace pyconv::PYCONV_TARGET::winograd
