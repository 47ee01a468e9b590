// Transcendental functions of vectors, within three units in the last place and right for NaN, infinities and
// denormals. With them, the formulas of math/activations.h take vectors too.
#pragma once

#include "cpu/simd.h"
#include "math/activations.h"

namespace pyconv::PYCONV_TARGET {

typedef uint32_t Bits __attribute__((vector_size(sizeof(Vec))));

// Coefficients from the constant term up.
template <class... Rest>
PYCONV_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return fma(polynomial(x, rest...), x, splat(first));
  }
}

PYCONV_INLINE Vec copysign(Vec magnitude, Vec sign) { return Vec(IVec(abs(magnitude)) | (IVec(sign) & INT32_MIN)); }

// For exponents of normal numbers.
PYCONV_INLINE Vec power_of_two(IVec exponent) { return Vec((exponent + 127) << 23); }

// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr float kLn2High = 0x1.62ep-1f, kLn2Low = float(0.69314718055994531 - 0x1.62ep-1);

// e^x = 2^exponent * (1 + fraction)
struct Exponential {
  IVec exponent;
  Vec fraction;

  PYCONV_INLINE explicit Exponential(Vec x) {
    const Vec rounder = splat(0x1.8p23f);  // a sum with this has no bits after the point
    const Vec shifted = fma(x, splat(1.44269504f), rounder), n = shifted - rounder;
    const Vec r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
    exponent = IVec(shifted) - IVec(rounder);
    fraction = fma(polynomial(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040), r * r, r);
  }
};

PYCONV_INLINE Vec exp(Vec x) {
  const Exponential e(min(splat(89), max(splat(-104), x)));
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(0xffff, e.fraction + 1, to_float(e.exponent));
#else
  const IVec half = e.exponent >> 1;  // in two factors, to reach denormals and infinity
  return (e.fraction + 1) * power_of_two(half) * power_of_two(e.exponent - half);
#endif
}

PYCONV_INLINE Vec log(Vec x) {
  const IVec denormal = x < 0x1p-126f;
  const IVec bits = IVec(abs(denormal ? x * 0x1p23f : x));
  // x = 2^n * (1 + f) with 1 + f between the roots of 1/2 and 2, and log(1 + f) = 2 atanh(s).
  const IVec exponent = (bits - bit_cast<int32_t>(0.70710678f)) >> 23;
  const Vec n = to_float(exponent - (denormal & 23)), f = Vec(bits - exponent * (1 << 23)) - 1;
  const Vec s = f / (2 + f), square = s * s;
  const Vec near_one = fma(s, square * polynomial(square, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9) - f, f);
  const Vec result = fma(n, splat(kLn2High), fma(n, splat(kLn2Low), near_one));
  return x > 0 ? (x < INFINITY ? result : x) : x == 0 ? splat(-INFINITY) : splat(NAN);
}

// The quotient makes up for the rounding of 1 + x.
PYCONV_INLINE Vec log1p(Vec x) {
  const Vec sum = 1 + x, result = log(sum);
  return sum == 1 ? x : abs(result) < 16 ? result + (x - (sum - 1)) / sum : result;
}

PYCONV_INLINE Vec expm1(Vec x) {
  const Exponential e(min(splat(89), max(splat(-20), x)));
  const Vec half = power_of_two(e.exponent - 1);  // the whole power may overflow where the result does not
  return abs(x) < 0x1p-25f ? x : 2 * fma(half, e.fraction, half - 0.5f);
}

PYCONV_INLINE Vec tanh(Vec x) {
  const Exponential e(2 * min(splat(10), abs(x)));
  const Vec scale = power_of_two(e.exponent), growth = fma(scale, e.fraction, scale - 1);
  return copysign(growth / (growth + 2), x);
}

constexpr float kLargestAngle = 4096;

// sin(x + quarters * pi / 2) for x from 0 to kLargestAngle.
PYCONV_INLINE Vec turned_sine(Vec x, int quarters) {
  // pi / 2 in parts of 12 bits, whose products with the count of quarter turns are exact, and the rest.
  constexpr float kHalfPi[] = {0x1.922p0f, -0x1.2aep-18f, -0x1.deap-31f, 0x1.184698p-44f};
  const Vec rounder = splat(0x1.8p23f), shifted = fma(x, splat(0.636619772f), rounder), n = shifted - rounder;
  for (const float part : kHalfPi) x = fma(n, splat(-part), x);
  const Vec square = x * x;
  const Vec sine = fma(x * square, polynomial(square, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880), x);
  const Vec cosine = polynomial(square, 1, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800);
  const IVec quadrant = IVec(shifted) + quarters;
  const Vec value = (quadrant & 1) != 0 ? cosine : sine;
  return (quadrant & 2) != 0 ? -value : value;
}

// All for angles up to kLargestAngle only.
PYCONV_INLINE Vec sin(Vec x) { return Vec(IVec(turned_sine(abs(x), 0)) ^ (IVec(x) & INT32_MIN)); }
PYCONV_INLINE Vec cos(Vec x) { return turned_sine(abs(x), 1); }
PYCONV_INLINE Vec tan(Vec x) { return sin(x) / cos(x); }

// Minimax fits of erf(x) / x - 1 below 1, and of log(erfc(x)) from 1 to 4.
PYCONV_INLINE Vec erf(Vec x) {
  const Vec a = min(splat(4), abs(x));
  const Vec near = polynomial(a * a, 1.283791659e-1f, -3.761262713e-1f, 1.128360017e-1f, -2.685444436e-2f,
                              5.189535010e-3f, -8.020839111e-4f, 7.889114373e-5f);
  const Vec far = polynomial(a - 1, -1.849605516f, -2.638966816f, -8.431183364e-1f, -4.150068970e-2f, 9.890895963e-3f,
                             -1.826167158e-3f, 1.855752560e-4f);
  return copysign(a < 1 ? fma(a, near, a) : 1 - exp(far), x);
}

// Within 1e-7 of the truth, but not to the last place in the lower tail. Minimax fits of the tail's binary logarithm
// up to 6, past which it counts as 0, and of 2^r around 0.
PYCONV_INLINE Vec normal_cdf(Vec x) {
  const Vec a = abs(x), rounder = splat(0x1.8p23f);
  const Vec exponent = fma(a,
                           polynomial(a, -1.151107488e+00f, -4.591817822e-01f, -5.259389713e-02f, 7.226365330e-03f,
                                      -2.759150590e-04f, -1.235576450e-04f, 2.526444682e-05f, -1.587880380e-06f),
                           splat(-1));
  const Vec shifted = exponent + rounder, r = exponent - (shifted - rounder);
  const Vec power = polynomial(r, 1, 6.931472029e-01f, 2.402264792e-01f, 5.550332424e-02f, 9.618435946e-03f,
                               1.339889337e-03f, 1.535387467e-04f);
  const Vec tail = a < 6 ? Vec(Bits(power) + (Bits(shifted) << 23)) : Vec{};
  return x < 0 ? tail : 1 - tail;
}

// The angle from the x axis to (x, y), for y >= 0. Not for two zeros or two infinities.
PYCONV_INLINE Vec upper_angle(Vec y, Vec x) {
  const Vec run = abs(x);
  const IVec steep = y > run;
  const Vec t = (steep ? run : y) / (steep ? y : run), square = t * t;
  const Vec flat =
      fma(t * square,
          polynomial(square, -3.333330187e-01f, 1.999863863e-01f, -1.426524542e-01f, 1.095757621e-01f,
                     -8.419458781e-02f, 5.823454025e-02f, -3.145568878e-02f, 1.106443292e-02f, -1.827210965e-03f),
          t);
  const Vec acute = steep ? 1.57079633f - flat : flat;
  return x < 0 ? 3.14159265f - acute : acute;
}

PYCONV_INLINE Vec atan(Vec x) { return copysign(upper_angle(abs(x), splat(1)), x); }
PYCONV_INLINE Vec asin(Vec x) { return copysign(upper_angle(abs(x), sqrt((1 - x) * (1 + x))), x); }
PYCONV_INLINE Vec acos(Vec x) { return upper_angle(sqrt((1 - x) * (1 + x)), x); }

PYCONV_INLINE Vec atan2(Vec y, Vec x) {
  const Vec side = copysign(splat(1), x);
  const IVec diagonal = abs(y) == abs(x);  // also the zeros and the infinities
  return copysign(upper_angle(diagonal & (y != 0) ? splat(1) : abs(y), diagonal | ((y == 0) & (x == x)) ? side : x), y);
}

// Both square the exponential of half the argument, which overflows no sooner than they do.
PYCONV_INLINE Vec cosh(Vec x) {
  const Vec root = exp(0.5f * abs(x)), half = 0.5f * root * root;
  return half + 0.25f / half;
}

PYCONV_INLINE Vec sinh(Vec x) {
  const Vec growth = expm1(abs(x));
  return copysign(abs(x) < 80 ? 0.5f * (growth + growth / (growth + 1)) : cosh(x), x);
}

}  // namespace pyconv::PYCONV_TARGET

template <>
struct pyconv::Math<pyconv::PYCONV_TARGET::Vec> {
  using Element = float;
  using Vec = PYCONV_TARGET::Vec;
  static PYCONV_INLINE Vec exp(Vec x) { return PYCONV_TARGET::exp(x); }
  static PYCONV_INLINE Vec tanh(Vec x) { return PYCONV_TARGET::tanh(x); }
  static PYCONV_INLINE Vec normal_cdf(Vec x) { return PYCONV_TARGET::normal_cdf(x); }
};
