// Tuned kernels compute in float32, but a map may be stored in 16 bits: they convert as they load and store.
#pragma once

#include <initializer_list>
#include <utility>

#include "cuda/intrinsics.h"
#include "math/numbers.h"

namespace pyconv::PYCONV_GPU {

// V neighbouring channels. V is 4 where sizes and addresses allow it, and otherwise 1.
template <int V>
using Floats = Pack<float, V>;

#define PYCONV_LANEWISE(formula) \
  PYCONV_UNROLL                  \
  for (int i = 0; i < V; ++i) formula

PYCONV_SHARED constexpr bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }

// Whether a Map can hold it.
PYCONV_SHARED constexpr bool is_narrow_float(DType type) { return type == DType::Float32 || is_half(type); }

PYCONV_DEVICE float from_half(uint16_t bits, DType type) {
  return type == DType::Float16 ? from_float16(bits) : bit_cast<float>(uint32_t{bits} << 16);
}

PYCONV_DEVICE uint16_t to_half(float value, DType type) {
  return type == DType::Float16 ? to_float16(value) : BFloat16(value).bits;
}

// Memory of float32, float16 or bfloat16, or of nothing.
struct Map {
  void* data = nullptr;
  DType type = DType::Float32;

  Map() = default;
  explicit Map(DType type) : type(type) {}
  explicit Map(float* floats) : data(floats) {}
  Map(const Frame& frame, const Operand& operand, int64_t offset = 0) : type(operand.dtype) {
    if (operand) data = frame.data<char>(operand) + offset * itemsize(type);
  }

  PYCONV_SHARED explicit operator bool() const { return data != nullptr; }

  template <int V>
  PYCONV_DEVICE Floats<V> read(uint32_t at) const {
    if (type == DType::Float32) return load<V>(static_cast<const float*>(data) + at);
    const Pack<uint16_t, V> bits = load<V>(static_cast<const uint16_t*>(data) + at);
    Floats<V> values;
    PYCONV_LANEWISE(values[i] = from_half(bits[i], type));
    return values;
  }

  template <int V>
  PYCONV_DEVICE void write(uint32_t at, const Floats<V>& values) const {
    if (type == DType::Float32) return store(static_cast<float*>(data) + at, values);
    Pack<uint16_t, V> bits;
    PYCONV_LANEWISE(bits[i] = to_half(values[i], type));
    store(static_cast<uint16_t*>(data) + at, bits);
  }

  PYCONV_DEVICE float get(uint32_t at) const { return read<1>(at)[0]; }
  PYCONV_DEVICE void set(uint32_t at, float value) const { write(at, Floats<1>{value}); }

  // What reading `value` back would give.
  PYCONV_DEVICE float rounded(float value) const {
    return type == DType::Float32 ? value : from_half(to_half(value, type), type);
  }

  template <int V>
  PYCONV_DEVICE Floats<V> rounded(Floats<V> values) const {
    if (type == DType::Float32) return values;
    PYCONV_LANEWISE(values[i] = rounded(values[i]));
    return values;
  }
};

// The checks that all back ends share know no 16-bit maps. So `parse` sees the named ones as float32, and afterwards
// the members of its result get their real types back.
template <class Parsed, class Parse>
Parsed parse_maps(const Call& call, std::initializer_list<std::pair<const char*, Operand Parsed::*>> maps,
                  Parse parse) {
  Call widened = call;
  for (const auto& [name, member] : maps) {
    if (is_half(call.optional(name).dtype)) widened.tensors[name].dtype = DType::Float32;
  }
  Parsed parsed = parse(widened);
  for (const auto& [name, member] : maps) {
    if (parsed.*member && call.optional(name)) (parsed.*member).dtype = call.tensor(name).dtype;
  }
  return parsed;
}

}  // namespace pyconv::PYCONV_GPU
