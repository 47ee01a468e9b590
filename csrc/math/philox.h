// Philox4x32-10 (Salmon et al., 2011): random numbers as a pure function of seed, offset and position,
// so that every device and thread count draws the same ones.
#pragma once

#include <cstdint>

#include "kernel.h"

namespace pyconv {

// One draw of a tensor. The generator gives each draw an offset of its own.
struct RandomStream {
  uint64_t seed;
  uint64_t offset;

  // Seeds and offsets reach kernels as scalars, which hold integers under 2^53.
  PYCONV_SHARED static RandomStream from_scalars(double seed, double offset) {
    return {static_cast<uint64_t>(seed), static_cast<uint64_t>(offset)};
  }
};

// `Word` is uint32_t or a vector of them; `multiply(word, factor, high, low)` gives the 64-bit product.
template <class Word, class Multiply>
PYCONV_SHARED inline void philox_rounds(Word (&counter)[4], uint64_t seed, Multiply multiply) {
  uint32_t key0 = static_cast<uint32_t>(seed), key1 = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < 10; ++round) {
    Word high0, low0, high1, low1;
    multiply(counter[0], 0xD2511F53u, high0, low0);
    multiply(counter[2], 0xCD9E8D57u, high1, low1);
    counter[0] = high1 ^ counter[1] ^ key0;
    counter[1] = low1;
    counter[2] = high0 ^ counter[3] ^ key1;
    counter[3] = low0;
    key0 += 0x9E3779B9u;
    key1 += 0xBB67AE85u;
  }
}

struct WideProduct {
  PYCONV_SHARED void operator()(uint32_t word, uint32_t factor, uint32_t& high, uint32_t& low) const {
    const uint64_t product = static_cast<uint64_t>(word) * factor;
    high = static_cast<uint32_t>(product >> 32);
    low = static_cast<uint32_t>(product);
  }
};

struct RandomBlock {
  uint32_t word[4];
};

// The 128 random bits at position `block` of a stream.
PYCONV_SHARED inline RandomBlock philox(RandomStream stream, uint64_t block) {
  RandomBlock bits{{static_cast<uint32_t>(block), static_cast<uint32_t>(block >> 32),
                    static_cast<uint32_t>(stream.offset), static_cast<uint32_t>(stream.offset >> 32)}};
  philox_rounds(bits.word, stream.seed, WideProduct{});
  return bits;
}

constexpr double kFullTurn = 6.283185307179586;  // for Box and Muller's normal numbers

// Uniform on [0, 1).
PYCONV_SHARED inline float uniform_float(uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24f; }
PYCONV_SHARED inline double uniform_double(uint32_t high, uint32_t low) {
  return static_cast<double>((static_cast<uint64_t>(high) << 32 | low) >> 11) * 0x1p-53;
}

// Element i is kept if word i % 4 of block i / 4 reaches the threshold, and is then scaled.
struct DropoutRate {
  uint32_t threshold;
  double scale;

  PYCONV_SHARED explicit DropoutRate(double p)
      : threshold(p < 1 ? static_cast<uint32_t>(p * 0x1p32) : 0xFFFFFFFFu), scale(p < 1 ? 1 / (1 - p) : 0) {}
};

}  // namespace pyconv
