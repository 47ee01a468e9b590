// Index arithmetic in 32 bits, which is all that a GPU does quickly. Tuned kernels decline tensors too large for it.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "cuda/intrinsics.h"
#include "kernel.h"

namespace pyconv::PYCONV_GPU {

// Leaves room to round a size up to whole tiles.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - (int64_t{1} << 24);

template <class T, class U>
PYCONV_SHARED constexpr T ceil_div(T a, U b) {
  return static_cast<T>((a + b - 1) / b);
}

template <class T>
PYCONV_SHARED constexpr T least(T a, T b) {
  return a < b ? a : b;
}

// Divides numbers under 2^31 with one multiplication (Granlund and Montgomery, 1994).
struct Divisor {
  int value = 1;
  uint32_t multiplier = 1, shift = 0;

  Divisor() = default;
  Divisor(int64_t divisor) : value(divisor > 1 ? static_cast<int>(divisor) : 1) {
    while ((int64_t{1} << shift) < value) ++shift;
    multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1);
  }

  // Takes the lowest digit off `number`, and returns it.
  PYCONV_DEVICE int split(int& number) const {
    const uint32_t whole = number;
    number = static_cast<int>((high_product(whole, multiplier) + whole) >> shift);
    return static_cast<int>(whole) - number * value;
  }
};

// Whether every offset into the operand fits an int.
inline bool is_small(const Operand& operand) {
  int64_t last = 0;
  for (int dim = 0; dim < operand.rank; ++dim) last += (operand.shape[dim] - 1) * operand.strides[dim];
  return last < kMaxElements && operand.size() < kMaxElements;
}

// Whether those that are present allow 16-byte loads.
inline bool are_aligned(std::initializer_list<Operand> operands) {
  for (const Operand& operand : operands) {
    if (operand && !operand.aligned) return false;
  }
  return true;
}

}  // namespace pyconv::PYCONV_GPU
