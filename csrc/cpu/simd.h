// Vectors of floats for the instruction set being compiled, in GCC's vector extensions: arithmetic, comparisons,
// `mask ? a : b` and `v[lane]` work as written, and a scalar operand is broadcast.
#pragma once

#include <utility>

#include "math/numbers.h"

#if defined(__AVX__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Before a loop whose turns do not depend on each other, even if a result is the very memory of an operand.
#ifdef __clang__
#define PYCONV_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define PYCONV_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace pyconv::PYCONV_TARGET {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t IVec __attribute__((vector_size(4 * kLanes)));  // also what a comparison gives: 0 or -1 in each lane
typedef uint8_t ByteVec __attribute__((vector_size(kLanes)));

constexpr int64_t ceil_div(int64_t count, int64_t part) { return (count + part - 1) / part; }
constexpr int64_t round_up(int64_t count, int64_t multiple) { return ceil_div(count, multiple) * multiple; }

PYCONV_INLINE Vec splat(float value) { return value - Vec{}; }  // adding zero would lose the sign of -0

// No load or store needs alignment.
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));
PYCONV_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
PYCONV_INLINE void store(float* to, Vec v) { *reinterpret_cast<UnalignedVec*>(to) = v; }

template <size_t... lane>
PYCONV_INLINE IVec lane_numbers(std::index_sequence<lane...>) {
  return IVec{lane...};
}
PYCONV_INLINE IVec lane_numbers() { return lane_numbers(std::make_index_sequence<kLanes>()); }

// The first `count` lanes, from 0 to kLanes. The others load as zero, and their memory is not touched.
#if defined(__AVX512F__)
PYCONV_INLINE __mmask16 first_lanes(int count) { return __mmask16((1u << count) - 1); }
PYCONV_INLINE Vec load(const float* from, int count) { return _mm512_maskz_loadu_ps(first_lanes(count), from); }
PYCONV_INLINE void store(float* to, Vec v, int count) { _mm512_mask_storeu_ps(to, first_lanes(count), v); }
#elif defined(__AVX2__)
PYCONV_INLINE Vec load(const float* from, int count) {
  return _mm256_maskload_ps(from, __m256i(lane_numbers() < count));
}
PYCONV_INLINE void store(float* to, Vec v, int count) {
  count == kLanes ? store(to, v) : _mm256_maskstore_ps(to, __m256i(lane_numbers() < count), v);  // slow on AMD
}
#else
PYCONV_INLINE Vec load(const float* from, int count) {
  if (count == kLanes) return load(from);
  return Vec{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
PYCONV_INLINE void store(float* to, Vec v, int count) {
  if (count == kLanes) return store(to, v);
  if (count > 0) to[0] = v[0];
  if (count > 1) to[1] = v[1];
  if (count > 2) to[2] = v[2];
}
#endif

// One byte a lane, such as the winners of a pooling.
PYCONV_INLINE IVec load_bytes(const uint8_t* from, int count = kLanes) {
#if defined(__AVX512F__)
  return IVec(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_maskz_loadu_epi8(first_lanes(count), from)));
#else
  ByteVec bytes{};
  count == kLanes ? memcpy(&bytes, from, kLanes) : memcpy(&bytes, from, count);
#if defined(__AVX2__)
  return IVec(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bit_cast<int64_t>(bytes))));
#else
  return __builtin_convertvector(bytes, IVec);
#endif
#endif
}

// The lanes must hold 0 to 255.
PYCONV_INLINE void store_bytes(uint8_t* to, IVec v, int count = kLanes) {
#if defined(__AVX512F__)
  _mm_mask_storeu_epi8(to, first_lanes(count), _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(v)));
#else
#if defined(__AVX2__)
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1));
  const __m128i bytes = _mm_packus_epi16(words, words);
#else
  const ByteVec bytes = __builtin_convertvector(v, ByteVec);
#endif
  count == kLanes ? memcpy(to, &bytes, kLanes) : memcpy(to, &bytes, count);
#endif
}

// a * b + c
PYCONV_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

PYCONV_INLINE Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__SSE2__)
  return _mm_sqrt_ps(x);
#elif defined(__aarch64__)
  return vsqrtq_f32(x);
#else
  return Vec{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
#endif
}

// Both give `b` if either is NaN.
#if defined(__AVX512F__)
PYCONV_INLINE Vec max(Vec a, Vec b) { return _mm512_maskz_max_ps(0xffff, a, b); }
PYCONV_INLINE Vec min(Vec a, Vec b) { return _mm512_maskz_min_ps(0xffff, a, b); }
#elif defined(__AVX2__)
PYCONV_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
PYCONV_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
#else
PYCONV_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
PYCONV_INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }
#endif

PYCONV_INLINE Vec abs(Vec x) { return Vec(IVec(x) & INT32_MAX); }
PYCONV_INLINE Vec to_float(IVec v) { return __builtin_convertvector(v, Vec); }

template <int (*source)(int), size_t... lane>
PYCONV_INLINE Vec shuffle(Vec a, Vec b, std::index_sequence<lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, source(lane)...);
#else
  return __builtin_shuffle(a, b, IVec{source(lane)...});
#endif
}

// Lane i of the result is lane source(i) of `a` followed by `b`.
template <int (*source)(int)>
PYCONV_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<source>(a, b, std::make_index_sequence<kLanes>());
}

// Sources for `shuffle`, which see a vector as blocks of `width` lanes.
template <int width>
constexpr int swapped_blocks(int lane) {
  return lane ^ width;
}
template <int width>
constexpr int even_blocks(int lane) {
  return lane & width ? kLanes + lane - width : lane;
}
template <int width>
constexpr int odd_blocks(int lane) {
  return even_blocks<width>(lane) + width;
}

template <int width = kLanes / 2, class Combine>
PYCONV_INLINE float fold_lanes(Vec v, Combine combine) {
  if constexpr (width == 0) {
    return v[0];
  } else {
    return fold_lanes<width / 2>(combine(v, shuffle<swapped_blocks<width>>(v, v)), combine);
  }
}

PYCONV_INLINE float sum_lanes(Vec v) {
  return fold_lanes(v, [](Vec a, Vec b) { return a + b; });
}

// Undefined if a lane is NaN.
PYCONV_INLINE float max_lanes(Vec v) {
  return fold_lanes(v, [](Vec a, Vec b) { return max(a, b); });
}

// Transposes a square in registers, by exchanging ever smaller blocks across the diagonal.
template <int width = kLanes / 2>
PYCONV_INLINE void transpose(Vec (&rows)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i & width) continue;
    const Vec upper = rows[i], lower = rows[i | width];
    rows[i] = shuffle<even_blocks<width>>(upper, lower);
    rows[i | width] = shuffle<odd_blocks<width>>(upper, lower);
  }
  if constexpr (width > 1) transpose<width / 2>(rows);
}

}  // namespace pyconv::PYCONV_TARGET
