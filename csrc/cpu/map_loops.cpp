#include "cpu/map_loops.h"

#include <algorithm>

#include "cpu/double_math.h"
#include "cpu/simd_math.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using elementwise::Op;

// The compiler vectorizes all of these that call no library function.
template <Op op, class T>
void plain_loop(const T* a, const T* b, const T* c, T* result, int count) {
#pragma GCC ivdep
  for (int i = 0; i < count; ++i) result[i] = elementwise::apply<op>(a[i], b[i], c[i]);
}

// Four vectors at a time: one is a chain of dependent steps too long for the processor to see past.
template <Vec (*function)(Vec)>
void vector_loop(const float* a, const float*, const float*, float* result, int count) {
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
#pragma GCC ivdep
  for (int i = 0; i < count; ++i) {
    const float rest = elementwise::short_remainder(a[i], b[i]);
    result[i] = op == Op::fmod ? rest : elementwise::with_sign_of(b[i], rest);
  }
}

// Without wide vectors, the library's tables are faster than double_math.h.
constexpr bool kWideVectors = kLanes >= 8;

template <double (*function)(double)>
void double_loop(const double* a, const double*, const double*, double* result, int count) {
#pragma GCC ivdep
  for (int i = 0; i < count; ++i) result[i] = function(a[i]);
}

template <class T>
void power_loop(const T* a, const T* b, const T* c, T* result, int count) {
  if constexpr (std::is_same_v<T, float> && kWideVectors) {
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) result[i] = power_in_double(a[i], b[i]);
  } else {
    plain_loop<Op::pow>(a, b, c, result, count);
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
  if (exponent != 3) return power_loop(a, b, c, result, count);
#pragma GCC ivdep
  for (int i = 0; i < count; ++i) result[i] = a[i] * a[i] * a[i];
}

MapLoop<float> float_loop(Op op) {
  // clang-format off
  switch (op) {
    case Op::exp: return vector_loop<exp>;
    case Op::expm1: return vector_loop<expm1>;
    case Op::log: return vector_loop<log>;
    case Op::log1p: return vector_loop<log1p>;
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
    case Op::tanh: return vector_loop<tanh>;
    case Op::erf: return vector_loop<erf>;
    case Op::sigmoid: return vector_loop<sigmoid<Vec>>;
    case Op::silu: return vector_loop<silu<Vec>>;
    case Op::gelu: return vector_loop<gelu<Vec>>;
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
    if (op == Op::log) return double_loop<log_of_double>;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (op == Op::pow) return uniform_b ? uniform_power_loop<T> : power_loop<T>;
  }
#define PYCONV_CASE(name, operands, types, ...)         \
  if constexpr ((types & kTypeOf<T>) != 0) {            \
    if (op == Op::name) return plain_loop<Op::name, T>; \
  }
  PYCONV_MAP_OPS(PYCONV_CASE)
#undef PYCONV_CASE
  return nullptr;
}

template MapLoop<float> map_loop<float>(Op, bool);
template MapLoop<double> map_loop<double>(Op, bool);
template MapLoop<int64_t> map_loop<int64_t>(Op, bool);

}  // namespace pyconv::PYCONV_TARGET
