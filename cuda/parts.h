// A step that joins several has all their tensors, attributes and scalars. A suffix, such as ".0", tells whose they
// are.
#pragma once

#include "cuda/target.h"
#include "kernel.h"

namespace pyconv::PYCONV_GPU {

// The call of one of the joined steps. Attributes with no suffix belong to all of them.
inline Call part_of(const Call& call, const std::string& suffix) {
  const auto take = [&](const auto& entries, auto& found) {
    for (const auto& [name, value] : entries) {
      const size_t dot = name.find('.');
      if (dot != std::string::npos && name.substr(dot) == suffix) found[name.substr(0, dot)] = value;
    }
  };
  Call part;
  part.kernel = call.kernel, part.device = call.device, part.attributes = call.attributes;
  take(call.tensors, part.tensors), take(call.attributes, part.attributes), take(call.scalars, part.scalars);
  return part;
}

inline Call part_of(const Call& call, int64_t index) { return part_of(call, "." + std::to_string(index)); }

// The attribute `rounding`: the type that a result would have passed through, had the steps not been joined.
inline DType parse_rounding(const Call& call) {
  const DType type = call.has("rounding") ? parse_dtype(call.text("rounding")) : DType::Float32;
  call.require(type >= DType::Float16 && type <= DType::Float32, "rounding must be a float of up to 32 bits");
  return type;
}

}  // namespace pyconv::PYCONV_GPU
