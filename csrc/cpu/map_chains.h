// Several cheap instructions of `map` in one pass over a block, with the running value in registers. The arithmetic
// then overlaps the wait for memory, and each step still rounds as it would alone.
#pragma once

#include "math/elementwise.h"

namespace pyconv::PYCONV_TARGET {

#define PYCONV_CHAINED_OPS(X) X(add) X(sub) X(mul) X(div) X(maximum) X(minimum) X(gate) X(relu) X(neg)

constexpr bool can_chain(elementwise::Op op) {
#define PYCONV_IS(name) op == elementwise::Op::name ||
  return PYCONV_CHAINED_OPS(PYCONV_IS) false;
#undef PYCONV_IS
}

struct Link {
  enum Side : uint8_t { kLeft, kRight, kBoth };

  elementwise::Op op;
  Side side;           // which operands the running value is
  const float* other;  // the remaining one
};

// `result` may be the very memory of an operand.
void run_chain(const float* start, const Link* first, const Link* end, float* result, int count);

}  // namespace pyconv::PYCONV_TARGET
