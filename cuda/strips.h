// How kernels over channels-last maps share out their work. A thread keeps one pack of channels and walks down the
// pixels; a block is up to 32 such packs wide, and takes one part of the pixels.
#pragma once

#include <algorithm>

#include "cuda/packs.h"

namespace pyconv::PYCONV_GPU {

// The sum over the lanes that agree in their index modulo `stride`, among groups of `width`; all get it.
template <class T>
PYCONV_DEVICE T sum_over_lanes(T value, int stride = 1, int width = kWarp) {
  for (int mask = width / 2; mask >= stride; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

struct Strips {
  static constexpr int kThreads = 256;
  static constexpr size_t kSharedBytes = kThreads * sizeof(Floats<4>);  // for reduce()

  int packs, pixels, width_bits = 0, pixels_per_part;
  Divisor strips;

  // Aims at `blocks` blocks, within the given numbers of pixels for a thread.
  Strips(int64_t packs, int64_t pixels, int64_t blocks, int64_t fewest, int64_t most)
      : packs(static_cast<int>(packs)), pixels(static_cast<int>(pixels)), strips(ceil_div(packs, kWarp)) {
    while (width() < least<int64_t>(packs, kWarp)) ++width_bits;
    const int64_t each = ceil_div(pixels * strips.value, blocks * height());
    pixels_per_part = static_cast<int>(std::clamp(each, fewest, most) * height());
  }

  PYCONV_SHARED int width() const { return 1 << width_bits; }
  PYCONV_SHARED int height() const { return kThreads >> width_bits; }
  PYCONV_SHARED int parts() const { return ceil_div(pixels, pixels_per_part); }
  unsigned blocks() const { return parts() * strips.value; }

  struct Share {
    int part, pack;
    int begin, end;  // this thread's pixels, height() apart; none if its pack lies past the channels
    int count;       // of the part's pixels
    bool leads;      // the one thread that stores this pack's sums
  };

  PYCONV_DEVICE Share share() const {
    int part = blockIdx.x;
    const int pack = strips.split(part) * width() + (threadIdx.x & (width() - 1)), row = threadIdx.x >> width_bits;
    const int first = part * pixels_per_part, count = least(pixels_per_part, pixels - first);
    return {part, pack, first + row, pack < packs ? first + count : 0, count, row == 0 && pack < packs};
  }

  // Over the block's threads that have the same pack, in a fixed order; all get it.
  template <int V, class Combine>
  PYCONV_DEVICE Floats<V> reduce(Floats<V> value, Combine combine) const {
    for (int mask = kWarp / 2; mask >= width(); mask /= 2) {
      Floats<V> other;
      PYCONV_LANEWISE(other[i] = shuffle_xor(value[i], mask));
      value = combine(value, other);
    }
    float* warps = shared_memory<float>();
    __syncthreads();  // the last result has been read
    store(warps + threadIdx.x * V, value);
    __syncthreads();
    Floats<V> total = {};
    PYCONV_UNROLL
    for (int first = 0; first < kThreads; first += kWarp)
      total = combine(total, load<V>(warps + (first + threadIdx.x % kWarp) * V));
    return total;
  }

  template <int V>
  PYCONV_DEVICE Floats<V> sum(const Floats<V>& value) const {
    return reduce(value, [](const Floats<V>& a, const Floats<V>& b) { return a + b; });
  }
};

}  // namespace pyconv::PYCONV_GPU
