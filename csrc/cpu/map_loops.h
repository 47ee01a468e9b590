// The loop over one block of each operation of `map` that is not part of a chain.
#pragma once

#include "math/elementwise.h"

namespace pyconv::PYCONV_TARGET {

// `result` may be the very memory of an operand.
template <class T>
using MapLoop = void (*)(const T* a, const T* b, const T* c, T* result, int count);

// For float, double and int64_t. `uniform_b` promises that all of `b` is one value.
template <class T>
MapLoop<T> map_loop(elementwise::Op op, bool uniform_b);

// Null unless the operation makes 0 or 1 of operands that are.
template <>
MapLoop<uint8_t> map_loop<uint8_t>(elementwise::Op op, bool uniform_b);

}  // namespace pyconv::PYCONV_TARGET
