#include "cpu/map_loops.h"

#include <algorithm>

#include "cpu/double_math.h"
#include "cpu/map_chains.h"
#include "cpu/simd_math.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using elementwise::Op;

// The compiler vectorizes all of these that call no library function.
template <Op op, class T>
void plain_loop(const T* a, const T* b, const T* c, T* result, int count) {
  PYCONV_INDEPENDENT
  for (int i = 0; i < count; ++i) result[i] = elementwise::apply<op>(a[i], b[i], c[i]);
}

// Four vectors at a time: one is a chain of dependent steps too long for the processor to see past.
template <class Function>
PYCONV_INLINE void transform(const float* a, float* result, int count, const Function& function) {
  int i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const Vec w = load(a + i), x = load(a + i + kLanes), y = load(a + i + 2 * kLanes), z = load(a + i + 3 * kLanes);
    const Vec values[] = {function(w), function(x), function(y), function(z)};
    for (int v = 0; v < 4; ++v) store(result + i + v * kLanes, values[v]);
  }
  for (; i < count; i += kLanes) {
    const int lanes = std::min(kLanes, count - i);
    store(result + i, function(load(a + i, lanes)), lanes);
  }
}

template <Vec (*function)(Vec)>
void vector_loop(const float* a, const float*, const float*, float* result, int count) {
  transform(a, result, count, [](Vec x) PYCONV_LOOP_BODY { return function(x); });
}

// The vector forms hold for moderate angles only.
template <Op op, Vec (*function)(Vec)>
void angle_loop(const float* a, const float* b, const float* c, float* result, int count) {
  int huge = 0;
  for (int i = 0; i < count; ++i) huge |= std::fabs(a[i]) > kLargestAngle;
  (huge ? plain_loop<op, float> : vector_loop<function>)(a, b, c, result, count);
}

void atan2_loop(const float* a, const float* b, const float*, float* result, int count) {
  for_vectors(0, count, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    store(result + i, atan2(load(a + i, lanes), load(b + i, lanes)), lanes);
  });
}

template <Op op>
void remainder_loop(const float* a, const float* b, const float* c, float* result, int count) {
  int unusual = 0;
  for (int i = 0; i < count; ++i) unusual |= !elementwise::has_short_quotient(a[i], b[i]);
  if (unusual) return plain_loop<op>(a, b, c, result, count);
  PYCONV_INDEPENDENT
  for (int i = 0; i < count; ++i) {
    const float rest = elementwise::short_remainder(a[i], b[i]);
    result[i] = op == Op::fmod ? rest : elementwise::with_sign_of(b[i], rest);
  }
}

// Without wide vectors, the library's tables are faster than double_math.h.
constexpr bool kWideVectors = kLanes >= 8;

template <double (*function)(double)>
void double_loop(const double* a, const double*, const double*, double* result, int count) {
  PYCONV_INDEPENDENT
  for (int i = 0; i < count; ++i) result[i] = function(a[i]);
}

template <class T>
void power_loop(const T* a, const T* b, const T* c, T* result, int count) {
  if constexpr (std::is_same_v<T, float> && kWideVectors) {
    PYCONV_INDEPENDENT
    for (int i = 0; i < count; ++i) result[i] = power_in_double(a[i], b[i]);
  } else {
    plain_loop<Op::pow>(a, b, c, result, count);
  }
}

constexpr float kModerateExponent = 16;

// For finite x above 0. The exponential magnifies the error of the logarithm, so that is kept as a sum of two floats,
// with fused multiply-adds. Its series is that of `log`.
PYCONV_INLINE Vec moderate_power(Vec x, Vec exponent) {
  const IVec denormal = x < 0x1p-126f, bits = IVec(denormal ? x * 0x1p23f : x);
  const IVec binade = (bits - bit_cast<int32_t>(0.70710678f)) >> 23;
  const Vec n = to_float(binade - (denormal & 23)), f = Vec(bits - binade * (1 << 23)) - 1;
  const Vec divisor = 2 + f, s = f / divisor, square = s * s;
  const Vec left_over = fma(-s, 2 - divisor + f, fma(-s, divisor, f)) * (1 - s);  // twice the error of s
  const Vec series = fma(s * square, polynomial(square, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11), left_over);
  const Vec whole = n * kLn2High, rough = whole + 2 * s, small = whole - rough + 2 * s + fma(n, splat(kLn2Low), series);
  const Vec high = rough + small, low = rough - high + small;
  const Vec product = exponent * high, power = exp(product);
  return power < INFINITY ? fma(power, fma(exponent, low, fma(exponent, high, -product)), power) : power;
}

[[maybe_unused]] void moderate_power_loop(const float* a, float exponent, float* result, int count) {
  const bool whole = std::floor(exponent) == exponent;
  const int32_t sign = whole && int(exponent) % 2 ? INT32_MIN : 0;
  const Vec of_zero = splat(exponent > 0 ? 0 : INFINITY), of_infinity = 1 / of_zero,
            lowest = splat(whole ? -INFINITY : 0);
  transform(a, result, count, [=](Vec x) PYCONV_LOOP_BODY {
    const Vec size = abs(x), usual = x >= lowest ? moderate_power(size, splat(exponent)) : splat(NAN);
    return Vec(IVec(size == 0 ? of_zero : size == INFINITY ? of_infinity : usual) | (IVec(x) & sign));
  });
}

// A multiplication by the reciprocal takes a fifth of the time of a 64-bit division.
template <Op op>
void uniform_division_loop(const int64_t* a, const int64_t* b, const int64_t* c, int64_t* result, int count) {
  int64_t signs = b[0] <= 0 ? -1 : 0;
  for (int i = 0; i < count; ++i) signs |= a[i];
  if (signs < 0) return plain_loop<op>(a, b, c, result, count);
  const uint64_t divisor = b[0], reciprocal = UINT64_MAX / divisor;
  for (int i = 0; i < count; ++i) {
    const uint64_t quotient = __uint128_t(uint64_t(a[i])) * reciprocal >> 64;  // at most 1 too small
    const uint64_t rest = a[i] - quotient * divisor;
    result[i] = op == Op::remainder ? std::min(rest, rest - divisor) : quotient + (rest >= divisor);
  }
}

template <class T>
void uniform_power_loop(const T* a, const T* b, const T* c, T* result, int count) {
  const T exponent = b[0];
  if (exponent == 2) return plain_loop<Op::mul>(a, a, a, result, count);
  if (exponent == T(0.5)) return plain_loop<Op::sqrt>(a, a, a, result, count);
  if (exponent == T(-0.5)) return plain_loop<Op::rsqrt>(a, a, a, result, count);
  if (exponent == -1) return plain_loop<Op::reciprocal>(a, a, a, result, count);
  if (exponent == 1) return void(memmove(result, a, count * sizeof(T)));  // the slope of a square
  if (exponent == 3) return void(std::transform(a, a + count, result, [](T x) { return x * x * x; }));
  if constexpr (std::is_same_v<T, float> && kWideVectors) {
    if (exponent != 0 && std::fabs(exponent) <= kModerateExponent)
      return moderate_power_loop(a, exponent, result, count);
  }
  power_loop(a, b, c, result, count);
}

MapLoop<float> float_loop(Op op) {
  // clang-format off
  switch (op) {
    case Op::sin: return angle_loop<Op::sin, sin>;
    case Op::cos: return angle_loop<Op::cos, cos>;
    case Op::tan: return angle_loop<Op::tan, tan>;
    case Op::asin: return vector_loop<asin>;
    case Op::acos: return vector_loop<acos>;
    case Op::atan: return vector_loop<atan>;
    case Op::atan2: return atan2_loop;
    case Op::sinh: return vector_loop<sinh>;
    case Op::cosh: return vector_loop<cosh>;
    case Op::remainder: return remainder_loop<Op::remainder>;
    case Op::fmod: return remainder_loop<Op::fmod>;
    case Op::erf: return vector_loop<erf>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace

template <class T>
MapLoop<T> map_loop(Op op, bool uniform_b) {
  using namespace elementwise;
  if constexpr (std::is_same_v<T, float>) {
    if (const auto loop = float_loop(op)) return loop;
  }
  if constexpr (std::is_same_v<T, double> && kWideVectors) {
    if (op == Op::exp) return double_loop<exp_of_double>;
    if (op == Op::tanh) return double_loop<tanh_of_double>;
    if (op == Op::sigmoid) return double_loop<sigmoid_of_double>;
    if (op == Op::log) return double_loop<log_of_double>;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (op == Op::pow) return uniform_b ? uniform_power_loop<T> : power_loop<T>;
  } else {
    if (op == Op::remainder && uniform_b) return uniform_division_loop<Op::remainder>;
    if (op == Op::floor_div && uniform_b) return uniform_division_loop<Op::floor_div>;
  }
#define PYCONV_CASE(name, operands, types, ...)                                                    \
  if constexpr ((types & kTypeOf<T>) != 0 && !(std::is_same_v<T, float> && can_chain(Op::name))) { \
    if (op == Op::name) return plain_loop<Op::name, T>;                                            \
  }
  PYCONV_MAP_OPS(PYCONV_CASE)
#undef PYCONV_CASE
  return nullptr;
}

template <>
MapLoop<uint8_t> map_loop<uint8_t>(Op op, bool) {
  if (op == Op::bitwise_and || op == Op::logical_and || op == Op::mul) return plain_loop<Op::bitwise_and, uint8_t>;
  if (op == Op::bitwise_or || op == Op::logical_or) return plain_loop<Op::bitwise_or, uint8_t>;
  if (op == Op::bitwise_xor || op == Op::logical_xor || op == Op::ne) return plain_loop<Op::bitwise_xor, uint8_t>;
  return op == Op::logical_not ? plain_loop<Op::logical_not, uint8_t>
         : op == Op::eq        ? plain_loop<Op::eq, uint8_t>
                               : nullptr;
}

template MapLoop<float> map_loop<float>(Op, bool);
template MapLoop<double> map_loop<double>(Op, bool);
template MapLoop<int64_t> map_loop<int64_t>(Op, bool);

}  // namespace pyconv::PYCONV_TARGET
