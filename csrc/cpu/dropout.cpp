// Dropout, with one Philox block in each lane. The generator's multiplications are the limit.
#include "cpu/vectors.h"
#include "math/dropout_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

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

// The words of kLanes blocks, in the order of the elements that they decide. `first` is a multiple of kLanes.
PYCONV_INLINE void draw(RandomStream stream, uint64_t first, Words (&words)[4]) {
  Words counter[4] = {Words(lane_numbers()) + uint32_t(first), Words{} + uint32_t(first >> 32),
                      Words{} + uint32_t(stream.offset), Words{} + uint32_t(stream.offset >> 32)};
  philox_rounds(counter, stream.seed, [](Words word, uint32_t factor, Words& high, Words& low) {
    const Vec even = multiply_even(WordPairs(word), factor), odd = multiply_even(WordPairs(word) >> 32, factor);
    low = Words(shuffle<even_blocks<1>>(even, odd));
    high = Words(shuffle<odd_blocks<1>>(even, odd));
  });
  const auto zip = [](const Words(&from)[4], Words(&to)[4]) {
    for (int i = 0; i < 2; ++i) {
      to[2 * i] = Words(shuffle<zipped<0>>(Vec(from[i]), Vec(from[i + 2])));
      to[2 * i + 1] = Words(shuffle<zipped<1>>(Vec(from[i]), Vec(from[i + 2])));
    }
  };
  Words halfway[4];
  zip(counter, halfway);
  zip(halfway, words);
}

Launch prepare_dropout(Call& call) {
  const DropoutCall dropout(call);
  if (dropout.x.dtype != DType::Float32) return {};
  const int64_t size = dropout.x.size();
  return [=](const Frame& frame) {
    const float* x = frame.data<float>(dropout.x);
    float* y = frame.data<float>(dropout.y);
    const DropoutRate rate(frame.scalars[dropout.p]);
    const auto stream = RandomStream::from_scalars(frame.scalars[dropout.seed], frame.scalars[dropout.offset]);
    parallel_for(ceil_div(size, 4 * kLanes), 128, [=](int64_t begin, int64_t end) {
      const Vec scale = splat(float(rate.scale));
      for (int64_t group = begin; group < end; ++group) {
        Words words[4];
        draw(stream, group * kLanes, words);
        const int64_t at = group * 4 * kLanes;
        for_vectors(0, std::min<int64_t>(4 * kLanes, size - at), [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
          store(y + at + i, load(x + at + i, lanes) * (words[i / kLanes] >= rate.threshold ? scale : Vec{}), lanes);
        });
      }
    });
  };
}

}  // namespace

PYCONV_KERNEL(dropout, prepare_dropout);

}  // namespace pyconv::PYCONV_TARGET
