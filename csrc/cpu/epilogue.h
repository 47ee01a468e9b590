// What follows a product while its result is still in the cache: the activation, and a fused pool.
#pragma once

#include "cpu/tile.h"
#include "math/activations.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

// Applies any activation in place, to `rows` rows of `columns` floats.
void activate_rows(const Activation& activation, float* values, int64_t rows, int64_t columns, int64_t stride);

// Splits an activation into what a tile does in registers and what needs a pass of its own.
class Epilogue {
 public:
  explicit Epilogue(const Activation& activation) : activation_(activation) {}

  template <class Product>
  void set_clamp(Product& tile) const {
    tile.clamp = clamps();
    tile.ceiling = activation_.kind == Activation::kRelu6 ? 6 : std::numeric_limits<float>::infinity();
  }

  void activate(float* values, int64_t rows, int64_t columns, int64_t stride) const {
    if (!clamps() && activation_.kind != Activation::kNone) activate_rows(activation_, values, rows, columns, stride);
  }

 private:
  bool clamps() const { return activation_.kind == Activation::kRelu || activation_.kind == Activation::kRelu6; }

  Activation activation_;
};

// Pools a window, given row-major. A max pool raises `winner` from zero.
PYCONV_INLINE Vec pool_window(FusedPool pool, const Vec (&corners)[4], IVec& winner) {
  if (pool == FusedPool::Avg) return (corners[0] + corners[1] + (corners[2] + corners[3])) * 0.25f;
  Vec best = corners[0];
  for (int corner = 1; corner < 4; ++corner) {
    const IVec wins = (corners[corner] > best) | (corners[corner] != corners[corner]);
    best = wins ? corners[corner] : best;
    winner = wins ? corner : winner;
  }
  return best;
}

// Pools two rows of `columns` pixels into one. Pixels are `stride` floats apart on both sides; `winners` may be null.
void pool_rows(FusedPool pool, const float* rows, int64_t columns, int64_t channels, int64_t stride, float* pooled,
               uint8_t* winners);

// The gradient of that: spreads `windows` pixels of `dy` over two rows, whose pixels are `row_stride` floats apart
// and are filled in whole vectors as far as that allows. Without `winners` the pool was an average.
void unpool_rows(const float* dy, const uint8_t* winners, int64_t windows, int64_t channels, int64_t stride,
                 float* rows, int64_t row_stride);

}  // namespace pyconv::PYCONV_TARGET
