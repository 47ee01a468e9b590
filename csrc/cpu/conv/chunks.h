// The gradients walk the output map in chunks that fit a cache. Each works on a patch: a copy of the input under the
// chunk, with the padding written out, so that every tap of every pixel lies at a fixed distance.
#pragma once

#include "cpu/pack.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

// A box of output pixels, before pooling.
struct Chunk {
  int64_t n, p, q;
  int64_t images, rows, columns;

  int64_t pixels() const { return images * rows * columns; }
};

class Chunks {
 public:
  // Chunks of about `pixels` pixels: whole images, else whole rows, else parts of rows. None splits a pooling window.
  Chunks(const ConvShape& shape, int64_t pixels);

  int64_t count() const { return groups_ * per_group(); }
  int64_t per_group() const { return bands_ * strips_; }  // consecutive chunks that cover the same images
  const Chunk& largest() const { return largest_; }
  Chunk operator[](int64_t index) const;

  // Where a chunk starts in dy. Its pixels follow each other there.
  int64_t stored_offset(const Chunk& chunk) const {
    return ((chunk.n * rows_ + chunk.p / unit_) * columns_ + chunk.q / unit_) * channels_;
  }

 private:
  int64_t unit_, images_, rows_, columns_, channels_;  // rows and columns in units
  int64_t groups_, bands_, strips_;
  Chunk largest_;
};

class Patch {
 public:
  // Room for `largest`, with `pixel_floats` floats from one pixel to the next.
  Patch(const ConvShape& shape, const Chunk& largest, int64_t pixel_floats);

  // As a double, which an absurd dilation cannot overflow.
  double pixels() const { return double(images_) * rows_.size * columns_.size; }
  int64_t floats() const { return whole_lines(images_ * rows_.size * columns_.size * pixel_floats_); }

  // Distances in floats: to the first tap of a chunk's pixel, and from there to another tap.
  int64_t pixel(int64_t image, int64_t row, int64_t column) const {
    return ((image * rows_.size + row * rows_.stride) * columns_.size + column * columns_.stride) * pixel_floats_;
  }
  int64_t tap(int64_t r, int64_t s) const {
    return (r * shape_.rows.dilation * columns_.size + s * shape_.columns.dilation) * pixel_floats_;
  }

  // Writes where each of a chunk's pooling windows starts, and returns their number.
  int64_t list_windows(const Chunk& chunk, int32_t* origins) const;

  // Copies `channels` channels, of which `x` points at the first.
  void fill(const float* x, const Chunk& chunk, int64_t channels, float* patch) const;
  // Fetches what fill will read.
  Prefetcher prefetcher(const float* x, const Chunk& chunk, int64_t channels, int64_t steps) const;
  // The transpose of fill: adds the patch to the map.
  void add_to(float* dx, const Chunk& chunk, int64_t channels, const float* patch) const;

 private:
  // A filter of one tap skips inputs, and so does its patch: `gap` inputs lie between two of the patch's pixels.
  struct Extent {
    int64_t gap, stride, reach, size;

    Extent(const ConvAxis& axis, int64_t taps, int64_t outputs);
    int64_t covering(int64_t outputs) const { return (outputs - 1) * stride + reach; }
  };

  template <class Visit>
  void for_each_row(const Chunk& chunk, Visit visit) const;

  ConvShape shape_;
  int64_t images_, pixel_floats_;
  Extent rows_, columns_;
};

}  // namespace pyconv::PYCONV_TARGET
