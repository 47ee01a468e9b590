// Philox with one block in each lane of a vector.
#pragma once

#include "cpu/vectors.h"
#include "math/philox.h"

namespace pyconv::PYCONV_TARGET {

typedef uint32_t Words __attribute__((vector_size(sizeof(Vec))));
typedef uint64_t WordPairs __attribute__((vector_size(sizeof(Vec))));

// The full products of the even lanes.
PYCONV_INLINE Vec multiply_even(WordPairs pairs, uint32_t factor) {
#if defined(__AVX512F__)
  return Vec(_mm512_maskz_mul_epu32(0xff, __m512i(pairs), _mm512_set1_epi32(factor)));
#elif defined(__AVX2__)
  return Vec(_mm256_mul_epu32(__m256i(pairs), _mm256_set1_epi32(factor)));
#else
  return Vec((pairs & 0xffffffff) * factor);
#endif
}

template <int half>
constexpr int zipped(int lane) {
  return lane / 2 + half * kLanes / 2 + lane % 2 * kLanes;
}

// Word i of each of kLanes blocks. `first` is a multiple of kLanes.
PYCONV_INLINE void philox_lanes(RandomStream stream, uint64_t first, Words (&words)[4]) {
  words[0] = Words(lane_numbers()) + uint32_t(first);
  words[1] = Words{} + uint32_t(first >> 32);
  words[2] = Words{} + uint32_t(stream.offset);
  words[3] = Words{} + uint32_t(stream.offset >> 32);
  philox_rounds(words, stream.seed, [](Words word, uint32_t factor, Words& high, Words& low) {
    const Vec even = multiply_even(WordPairs(word), factor), odd = multiply_even(WordPairs(word) >> 32, factor);
    low = Words(shuffle<even_blocks<1>>(even, odd));
    high = Words(shuffle<odd_blocks<1>>(even, odd));
  });
}

// From one block in each lane to the order of the elements that the words decide.
template <class Lanes>
PYCONV_INLINE void to_element_order(Lanes (&words)[4]) {
  const auto zip = [](const Lanes(&from)[4], Lanes(&to)[4]) {
    for (int i = 0; i < 2; ++i) {
      to[2 * i] = Lanes(shuffle<zipped<0>>(Vec(from[i]), Vec(from[i + 2])));
      to[2 * i + 1] = Lanes(shuffle<zipped<1>>(Vec(from[i]), Vec(from[i + 2])));
    }
  };
  Lanes halfway[4];
  zip(words, halfway);
  zip(halfway, words);
}

}  // namespace pyconv::PYCONV_TARGET
