// Consecutive float instructions of `map` in one pass, a few vectors at a time, with the running value in registers.
// The arithmetic then overlaps the wait for memory, and each step still rounds as it would alone.
#pragma once

#include "cpu/simd.h"
#include "math/elementwise.h"

namespace pyconv::PYCONV_TARGET {

// clang-format off
#define PYCONV_CHAINED_FORMULAS(X)                                                                                    \
  X(add) X(sub) X(mul) X(div) X(maximum) X(minimum) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(logical_and) X(logical_or)  \
  X(logical_not) X(where) X(neg) X(sign) X(reciprocal) X(sigmoid) X(relu) X(silu) X(gelu) X(gelu_grad) X(hardswish)   \
  X(hardswish_grad) X(leak) X(gate)
// These have a function of their name in simd.h or simd_math.h.
#define PYCONV_CHAINED_FUNCTIONS(X) X(abs) X(sqrt) X(exp) X(expm1) X(log) X(log1p) X(tanh)
// clang-format on

constexpr bool can_chain(elementwise::Op op) {
#define PYCONV_IS(name) op == elementwise::Op::name ||
  return PYCONV_CHAINED_FORMULAS(PYCONV_IS) PYCONV_CHAINED_FUNCTIONS(PYCONV_IS) false;
#undef PYCONV_IS
}

constexpr int kChainWidth = 8 * kLanes;  // elements in hand at once

// Where a register has the elements of a block. A narrow one holds only kChainWidth of them, which repeat, or which
// the chain reads before it moves on.
template <class T>
struct Place {
  static constexpr int64_t kWhole = -1, kNarrow = kChainWidth - 1;

  T* data;
  int64_t mask;

  PYCONV_INLINE T* at(int64_t position) const { return data + (position & mask); }
};

// `restart`, `others` and `result` are registers, or kNone.
struct Link {
  static constexpr uint8_t kNone = 255;

  elementwise::Op op;
  uint8_t running;    // which operand the running value is
  uint8_t restart;    // the running value comes from here, not from the link before
  uint8_t others[2];  // the remaining operands
  bool uniform;       // each of those is one number throughout the block
  uint8_t result;     // the last link always has one
};

// A result may be the very memory of an operand. With `streams`, the last one passes the caches by.
void run_chain(const Link* first, const Link* last, const Place<float>* places, int count, bool streams);

}  // namespace pyconv::PYCONV_TARGET
