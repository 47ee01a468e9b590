// The operations of the `map` kernel on float, double and int64_t, with PyTorch's semantics.
#pragma once

#include <type_traits>

#include "math/activations.h"

// X(name, operands, types, formula in a, b and c). Comparisons give 0 or 1.
// clang-format off
#define PYCONV_MAP_OPS(X)                                                 \
  X(add, 2, kAll, T(Wrapping<T>(a) + Wrapping<T>(b)))                     \
  X(sub, 2, kAll, T(Wrapping<T>(a) - Wrapping<T>(b)))                     \
  X(mul, 2, kAll, T(Wrapping<T>(a) * Wrapping<T>(b)))                     \
  X(div, 2, kFloats, a / b)                                               \
  X(floor_div, 2, kAll, floor_divide(a, b))                               \
  X(trunc_div, 2, kAll, trunc_divide(a, b))                               \
  X(remainder, 2, kAll, with_sign_of(b, trunc_remainder(a, b)))           \
  X(fmod, 2, kAll, trunc_remainder(a, b))                                 \
  X(pow, 2, kAll, power(a, b))                                            \
  X(maximum, 2, kAll, (a > b) | (a != a) ? a : b)                         \
  X(minimum, 2, kAll, (a < b) | (a != a) ? a : b)                         \
  X(atan2, 2, kFloats, std::atan2(a, b))                                  \
  X(eq, 2, kAll, truth<T>(a == b))                                        \
  X(ne, 2, kAll, truth<T>(a != b))                                        \
  X(lt, 2, kAll, truth<T>(a < b))                                         \
  X(le, 2, kAll, truth<T>(a <= b))                                        \
  X(gt, 2, kAll, truth<T>(a > b))                                         \
  X(ge, 2, kAll, truth<T>(a >= b))                                        \
  X(logical_and, 2, kAll, truth<T>((a != 0) & (b != 0)))                  \
  X(logical_or, 2, kAll, truth<T>((a != 0) | (b != 0)))                   \
  X(logical_xor, 2, kAll, truth<T>((a != 0) != (b != 0)))                 \
  X(logical_not, 1, kAll, truth<T>(a == 0))                               \
  X(bitwise_and, 2, kIntegers, a & b)                                     \
  X(bitwise_or, 2, kIntegers, a | b)                                      \
  X(bitwise_xor, 2, kIntegers, a ^ b)                                     \
  X(bitwise_not, 1, kIntegers, ~a)                                        \
  X(shift_left, 2, kIntegers, uint64_t(b) < 64 ? T(uint64_t(a) << b) : 0) \
  X(shift_right, 2, kIntegers, a >> (uint64_t(b) < 64 ? b : 63))          \
  X(where, 3, kAll, a != 0 ? b : c)                                       \
  X(neg, 1, kAll, T(-Wrapping<T>(a)))                                     \
  X(abs, 1, kAll, magnitude(a))                                           \
  X(sign, 1, kAll, truth<T>(a > 0) - truth<T>(a < 0))                     \
  X(sqrt, 1, kFloats, std::sqrt(a))                                       \
  X(rsqrt, 1, kFloats, 1 / std::sqrt(a))                                  \
  X(reciprocal, 1, kFloats, 1 / a)                                        \
  X(exp, 1, kFloats, std::exp(a))                                         \
  X(expm1, 1, kFloats, std::expm1(a))                                     \
  X(log, 1, kFloats, std::log(a))                                         \
  X(log1p, 1, kFloats, std::log1p(a))                                     \
  X(sin, 1, kFloats, std::sin(a))                                         \
  X(cos, 1, kFloats, std::cos(a))                                         \
  X(tan, 1, kFloats, std::tan(a))                                         \
  X(asin, 1, kFloats, std::asin(a))                                       \
  X(acos, 1, kFloats, std::acos(a))                                       \
  X(atan, 1, kFloats, std::atan(a))                                       \
  X(sinh, 1, kFloats, std::sinh(a))                                       \
  X(cosh, 1, kFloats, std::cosh(a))                                       \
  X(tanh, 1, kFloats, std::tanh(a))                                       \
  X(sigmoid, 1, kFloats, pyconv::sigmoid(a))                              \
  X(erf, 1, kFloats, std::erf(a))                                         \
  X(floor, 1, kAll, std::is_integral_v<T> ? a : T(std::floor(Real<T>(a)))) \
  X(ceil, 1, kAll, std::is_integral_v<T> ? a : T(std::ceil(Real<T>(a))))  \
  X(round, 1, kAll, std::is_integral_v<T> ? a : T(std::rint(Real<T>(a)))) \
  X(trunc, 1, kAll, std::is_integral_v<T> ? a : T(std::trunc(Real<T>(a)))) \
  X(isnan, 1, kAll, truth<T>(a != a))                                     \
  X(isinf, 1, kAll, truth<T>(magnitude(Real<T>(a)) == INFINITY))          \
  X(relu, 1, kAll, pyconv::relu(a))                                       \
  X(silu, 1, kFloats, pyconv::silu(a))                                    \
  X(gelu, 1, kFloats, pyconv::gelu(a))                                    \
  X(gelu_grad, 2, kFloats, activation_grad({Activation::kGelu}, b, a))    \
  X(hardswish, 1, kFloats, pyconv::hardswish(a))                          \
  X(hardswish_grad, 2, kFloats, pyconv::hardswish_grad(a, b))             \
  X(leak, 3, kFloats, b > 0 ? a : a * c)                                  \
  X(gate, 2, kAll, b <= 0 ? T{} : a)
// clang-format on

namespace pyconv::elementwise {

#define PYCONV_ENUMERATOR(name, ...) name,
enum class Op : uint8_t { load, scalar, PYCONV_MAP_OPS(PYCONV_ENUMERATOR) count };
#undef PYCONV_ENUMERATOR

enum Types { kFloats = 1, kIntegers = 2, kAll = 3 };
template <class T>
constexpr Types kTypeOf = std::is_integral_v<T> ? kIntegers : kFloats;

template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;  // signed overflow is undefined
template <class T>
using Real = std::conditional_t<std::is_integral_v<T>, double, T>;

// Also for the CPU's vectors.
template <class T, class Condition>
PYCONV_SHARED PYCONV_INLINE T truth(Condition holds) {
  return holds ? T{} + 1 : T{};
}

template <class T>
PYCONV_SHARED PYCONV_INLINE T magnitude(T a) {
  if constexpr (std::is_integral_v<T>) {
    return a < 0 ? T(-uint64_t(a)) : a;
  } else {
    return std::fabs(a);
  }
}

// An integer divided by 0 gives 0 here; the kernel reports it. The processor would also trap on INT64_MIN / -1.
template <class T>
PYCONV_SHARED T trunc_divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 ? 0 : b == -1 ? T(-uint64_t(a)) : a / b;
  } else {
    return std::trunc(a / b);
  }
}

// While the quotient is short, the remainder is exact in double, and ten times as fast as the library's.
PYCONV_SHARED PYCONV_INLINE bool has_short_quotient(float a, float b) {
  return (std::fabs(a) < 0x1p24f * std::fabs(b)) & (std::fabs(b) < INFINITY);
}

PYCONV_SHARED PYCONV_INLINE float short_remainder(float a, float b) {
  return std::copysign(float(a - int32_t(double(a) / b) * double(b)), a);
}

// From the remainder with the dividend's sign to the one with the divisor's.
template <class T>
PYCONV_SHARED PYCONV_INLINE T with_sign_of(T b, T rest) {
  return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
}

template <class T>
PYCONV_SHARED T trunc_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || b == -1 ? 0 : a % b;
  } else {
    if constexpr (std::is_same_v<T, float>) {
      if (has_short_quotient(a, b)) return short_remainder(a, b);
    }
    return std::fmod(a, b);
  }
}

template <class T>
PYCONV_SHARED T floor_divide(T a, T b) {
  const T rest = trunc_remainder(a, b);
  const T borrow = truth<T>(rest != 0 && (rest < 0) != (b < 0));
  if constexpr (std::is_integral_v<T>) {
    return trunc_divide(a, b) - borrow;
  } else {
    // Not floor(a / b), whose quotient may round up to a whole number: 1 // 0.1 is 9.
    if (b == 0) return a / b;
    const T quotient = (a - rest) / b - borrow, whole = std::floor(quotient);
    return quotient == 0 ? std::copysign(T(0), a / b) : whole + truth<T>(quotient - whole > T(0.5));
  }
}

template <class T>
PYCONV_SHARED T power(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b < 0 && a != 1 && a != -1) return 0;
    uint64_t result = 1, square = a;
    for (uint64_t bits = b; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;
    return T(result);
  } else {
    return std::pow(a, b);
  }
}

// 0 for a type that the operation does not take.
template <Op op, class T>
PYCONV_SHARED PYCONV_INLINE T apply(T a, T b, T c) {
#define PYCONV_CASE(name, operands, types, ...) \
  if constexpr (op == Op::name && (types & kTypeOf<T>) != 0) return (__VA_ARGS__);  // nvcc 12.1 needs the parentheses
  PYCONV_MAP_OPS(PYCONV_CASE)
#undef PYCONV_CASE
  return T{};
}

constexpr int operand_count(Op op) {
#define PYCONV_CASE(name, operands, ...) op == Op::name ? operands:
  return PYCONV_MAP_OPS(PYCONV_CASE) 0;
#undef PYCONV_CASE
}

PYCONV_SHARED constexpr bool divides(Op op) { return op >= Op::floor_div && op <= Op::fmod; }

// A few machine instructions, rather than dozens.
constexpr bool is_cheap(Op op) {
  return !divides(op) && op != Op::pow && op != Op::atan2 && (op < Op::exp || op > Op::erf) &&
         (op < Op::silu || op > Op::gelu_grad);
}

}  // namespace pyconv::elementwise
