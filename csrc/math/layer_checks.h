// Checks that the layer kernels' calls share.
#pragma once

#include <string>

#include "kernel.h"

namespace pyconv {

// The named tensor, which must be dense and have this rank.
inline Operand dense_tensor(const Call& call, const char* name, int rank) {
  const Operand& operand = call.tensor(name);
  call.require(operand.dense() && operand.rank == rank,
               std::string(name) + " must be dense, of rank " + std::to_string(rank));
  return operand;
}

// The named tensor if present, which must be dense and have this dtype and size.
inline Operand sized_optional(const Call& call, const char* name, DType dtype, int64_t size) {
  const Operand operand = call.optional(name);
  call.require(!operand || (operand.dense() && operand.dtype == dtype && operand.size() == size),
               std::string(name) + " has the wrong dtype, size or layout");
  return operand;
}

inline Operand sized_tensor(const Call& call, const char* name, DType dtype, int64_t size) {
  call.tensor(name);
  return sized_optional(call, name, dtype, size);
}

// The rows' or the columns' entry of an attribute such as `stride`.
inline int64_t pair_entry(const Call& call, const char* name, int dim, int64_t least) {
  const auto& pair = call.integers(name);
  call.require(pair.size() == 2 && pair[dim] >= least && pair[dim] <= INT32_MAX,
               std::string(name) + " is out of range");
  return pair[dim];
}

// Runs the float32 or the float64 form of a kernel on its checked operands.
template <class Operands>
Launch launch_real(const Call& call, DType dtype, const Operands& operands,
                   void (*narrow)(const Frame&, const Operands&), void (*wide)(const Frame&, const Operands&)) {
  call.require(dtype == DType::Float32 || dtype == DType::Float64, "the tensors must be float32 or float64");
  return [operands, run = dtype == DType::Float32 ? narrow : wide](const Frame& frame) { run(frame, operands); };
}

}  // namespace pyconv
