// Functions of doubles without branches or tables, so that the compiler vectorizes a loop over them.
#pragma once

#include <cmath>

#include "math/numbers.h"

namespace pyconv::PYCONV_TARGET {

// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr double kLn2Head = 0x1.62e42feep-1, kLn2Tail = 0x1.a39ef35793c76p-33;
constexpr double kWholeRounder = 0x1.8p52;  // a sum with this has no bits after the point

// For whole exponents of normal numbers.
PYCONV_INLINE double two_to_the(double exponent) {
  return bit_cast<double>(bit_cast<uint64_t>(exponent + (kWholeRounder + 1023)) << 52);
}

constexpr double factorial(int n) { return n ? n * factorial(n - 1) : 1; }

// The sum of r^(k - kFrom) / k! for k from kFrom to kTo.
template <int kFrom, int kTo>
PYCONV_INLINE double exp_series(double r) {
  constexpr double kCoefficient = 1 / factorial(kFrom);
  if constexpr (kFrom < kTo) return kCoefficient + r * exp_series<kFrom + 1, kTo>(r);
  return kCoefficient;
}

// The sum of 2 square^((k - kFrom) / 2) / k for odd k from kFrom to kTo.
template <int kFrom, int kTo>
PYCONV_INLINE double atanh_series(double square) {
  if constexpr (kFrom < kTo) return 2.0 / kFrom + square * atanh_series<kFrom + 2, kTo>(square);
  return 2.0 / kFrom;
}

template <int kDegree>
PYCONV_INLINE double exp_to_degree(double x) {
  x = x < -750 ? -750 : x > 710 ? 710 : x;
  const double n = x * 1.4426950408889634 + kWholeRounder - kWholeRounder, r = x - n * kLn2Head - n * kLn2Tail;
  const double half = n * 0.5 + kWholeRounder - kWholeRounder;  // in two factors, to reach denormals and infinity
  return exp_series<0, kDegree>(r) * two_to_the(half) * two_to_the(n - half);
}

// For normal positive numbers: x = 2^n * (1 + f) with 1 + f between the roots of 1/2 and 2, and log(1 + f) = 2
// atanh(s).
template <int kDegree>
PYCONV_INLINE double log_to_degree(double x) {
  const uint64_t bits = bit_cast<uint64_t>(x), one = bit_cast<uint64_t>(1.0);
  const uint64_t biased = (bits + one - bit_cast<uint64_t>(0.70710678118654752)) >> 52;
  const double n = bit_cast<double>(bit_cast<uint64_t>(kWholeRounder) + biased) - (kWholeRounder + 1023);
  const double f = bit_cast<double>(bits + one - (biased << 52)) - 1, s = f / (2 + f);
  return n * kLn2Head + (n * kLn2Tail + (f + s * (s * s * atanh_series<3, kDegree>(s * s) - f)));
}

PYCONV_INLINE double exp_of_double(double x) { return exp_to_degree<13>(x); }

PYCONV_INLINE double sigmoid_of_double(double x) { return 1 / (1 + exp_of_double(-x)); }

PYCONV_INLINE double tanh_of_double(double x) {
  const double twice = std::fabs(x) > 20 ? 40 : 2 * std::fabs(x);
  const double n = twice * 1.4426950408889634 + kWholeRounder - kWholeRounder, r = twice - n * kLn2Head - n * kLn2Tail;
  const double scale = two_to_the(n), growth = scale * (r + r * r * exp_series<2, 13>(r)) + (scale - 1);
  return std::copysign(growth / (growth + 2), x);
}

PYCONV_INLINE double log_of_double(double x) {
  const bool denormal = x < 0x1p-1022;
  const double result = log_to_degree<21>(denormal ? x * 0x1p52 : x) - (denormal ? 52 * (kLn2Head + kLn2Tail) : 0);
  return x > 0 ? (x < INFINITY ? result : x) : x == 0 ? -INFINITY : NAN;
}

// The exponential magnifies the error of the logarithm, so a power of floats needs more than their precision.
PYCONV_INLINE float power_in_double(float a, float b) {
  const float size = std::fabs(a);
  const float limit = size == 0 ? -INFINITY : size;
  const bool ordinary = (size > 0) & (size < INFINITY);
  const float usual = float(exp_to_degree<8>(b * log_to_degree<13>(size)));
  const float extreme = b * limit < 0 ? 0 : b * limit;
  const float power = (b == 0) | (size == 1) ? 1 : ordinary ? usual : extreme;
  const bool whole = std::floor(b) == b, odd = whole & (std::floor(b * 0.5f) != b * 0.5f);
  return ((a < 0) & ordinary & !whole) ? NAN : odd ? std::copysign(power, a) : power;
}

}  // namespace pyconv::PYCONV_TARGET
