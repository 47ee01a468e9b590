// The element types, the 16-bit floats among them, and conversions as PyTorch makes them.
#pragma once

#include <cstring>
#include <type_traits>

#include "kernel.h"

namespace pyconv {

template <class To, class From>
PYCONV_SHARED PYCONV_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Both round to nearest, ties to even. They are free of branches so that loops over them vectorize.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  PYCONV_SHARED explicit BFloat16(float value) {
    const uint32_t word = bit_cast<uint32_t>(value);
    bits = uint16_t(value != value ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16);
  }
  PYCONV_SHARED operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  PYCONV_SHARED explicit Float16(float value) {
    const uint32_t word = bit_cast<uint32_t>(value), magnitude = word & 0x7fffffff;
    const uint32_t normal = (magnitude - kRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // The last place of 0.5f is that of a subnormal float16, so the addition does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
    const uint32_t rounded = magnitude < kRebias + (1 << 23) ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    bits = uint16_t((word >> 16 & 0x8000) | (value != value ? 0x7e00 : rounded));
  }
  PYCONV_SHARED operator float() const {
    const int32_t magnitude = bits & 0x7fff;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kRebias : kRebias);
    const uint32_t subnormal = bit_cast<uint32_t>(float(magnitude) * 0x1p-24f);
    return bit_cast<float>(uint32_t(bits & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }

  static constexpr uint32_t kRebias = (127 - 15) << 23;
};

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class To, class From>
PYCONV_SHARED PYCONV_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(float(value));
  } else if constexpr (kIsHalf<To>) {
    return To(float(value));
  } else if constexpr (std::is_floating_point_v<From> && sizeof(To) < 4 && !std::is_same_v<To, bool>) {
    return To(int64_t(value));  // wraps around
  } else {
    return To(value);
  }
}

#define PYCONV_DTYPES(X) \
  X(Bool, bool)          \
  X(UInt8, uint8_t)      \
  X(Int8, int8_t)        \
  X(Int16, int16_t)      \
  X(Int32, int32_t)      \
  X(Int64, int64_t)      \
  X(Float16, Float16)    \
  X(BFloat16, BFloat16)  \
  X(Float32, float)      \
  X(Float64, double)

// Of the types that kernels compute in: int64_t, double and float.
template <class T>
constexpr DType kDTypeOf = std::is_integral_v<T> ? DType::Int64
                           : sizeof(T) == 8      ? DType::Float64
                                                 : DType::Float32;

// Element `index` of memory whose dtype is known only at run time: one instance of a kernel then serves all dtypes.
template <class T>
PYCONV_SHARED T load_as(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
#define PYCONV_CASE(name, Stored) \
  case DType::name:               \
    return convert<T>(static_cast<const Stored*>(data)[index]);
    PYCONV_DTYPES(PYCONV_CASE)
#undef PYCONV_CASE
  }
  return T();
}

template <class T>
PYCONV_SHARED void store_as(void* data, DType dtype, int64_t index, T value) {
  switch (dtype) {
#define PYCONV_CASE(name, Stored)                               \
  case DType::name:                                             \
    static_cast<Stored*>(data)[index] = convert<Stored>(value); \
    break;
    PYCONV_DTYPES(PYCONV_CASE)
#undef PYCONV_CASE
  }
}

PYCONV_SHARED constexpr bool is_floating(DType dtype) { return dtype >= DType::Float16; }

// The dispatchers return body(T()) for the type that suits `dtype`. nvcc allows no device lambda inside a generic
// one, so `body` should hand on to a function template: [&](auto zero) { return prepare<decltype(zero)>(call); }

// An unsigned integer of the same size, for kernels that only move elements.
template <class Body>
auto dispatch_bits(DType dtype, const Body& body) {
  const int size = itemsize(dtype);
  return size == 1 ? body(uint8_t()) : size == 2 ? body(uint16_t()) : size == 4 ? body(uint32_t()) : body(uint64_t());
}

// float or double; any other dtype is an error.
template <class Body>
auto dispatch_float(const Call& call, DType dtype, const Body& body) {
  call.require(dtype == DType::Float32 || dtype == DType::Float64, "expected float32 or float64");
  return dtype == DType::Float32 ? body(float()) : body(double());
}

// The type to compute in, exact for every value of `dtype`: int64_t, float or double. Goes with load_as and store_as.
template <class Body>
auto dispatch_wide(DType dtype, const Body& body) {
  return !is_floating(dtype) ? body(int64_t()) : dtype == DType::Float64 ? body(double()) : body(float());
}

}  // namespace pyconv
