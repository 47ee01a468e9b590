// The checked operands of a `reduce` step, and how two partial results combine.
#pragma once

#include "math/numbers.h"
#include "math/strided.h"

namespace pyconv {

enum class ReduceOp { kSum, kProd, kMax, kMin, kArgMax, kArgMin };

PYCONV_SHARED constexpr bool is_arithmetic(ReduceOp op) { return op <= ReduceOp::kProd; }
PYCONV_SHARED constexpr bool is_max(ReduceOp op) { return op == ReduceOp::kMax || op == ReduceOp::kArgMax; }
PYCONV_SHARED constexpr bool gives_index(ReduceOp op) { return op >= ReduceOp::kArgMax; }

// Whether `later` displaces `first` as the extreme: a NaN beats all but an earlier NaN.
template <class T>
PYCONV_SHARED PYCONV_INLINE bool displaces(ReduceOp op, T first, T later) {
  return (first == first) & !(is_max(op) ? later <= first : later >= first);
}

// Sums and products of integers wrap around.
template <class T>
PYCONV_SHARED PYCONV_INLINE T combined(ReduceOp op, T first, T later) {
  if (is_arithmetic(op)) {
    if constexpr (std::is_integral_v<T>) {
      return T(op == ReduceOp::kSum ? uint64_t(first) + uint64_t(later) : uint64_t(first) * uint64_t(later));
    }
    return op == ReduceOp::kSum ? first + later : first * later;
  }
  return displaces(op, first, later) ? later : first;
}

// The result of some of the elements.
template <class T>
struct Reduction {
  T value;
  int64_t index;

  PYCONV_SHARED PYCONV_INLINE void append(ReduceOp op, const Reduction& later) {
    if (gives_index(op)) index = displaces(op, value, later.value) ? later.index : index;
    value = combined(op, value, later.value);
  }
};

struct ReduceCall {
  Operand x, y;
  ReduceOp op;
  bool squares;        // of the elements take their place
  Strided<2> kept;     // of x and y, in the order of x's memory
  Strided<1> reduced;  // of x; in the order of its memory too, unless the result is an index

  explicit ReduceCall(const Call& call) : x(call.tensor("x")), y(call.tensor("y")) {
    op = call.choice<ReduceOp>("op", {"sum", "prod", "max", "min", "argmax", "argmin"});
    squares = call.flag("squares");
    call.require(!squares || (op == ReduceOp::kSum && is_floating(x.dtype)), "only floats have a sum of squares");
    call.require(x.rank == y.rank, "x and y differ in rank");
    for (int d = 0; d < x.rank; ++d) {
      call.require(y.shape[d] == x.shape[d] || y.shape[d] == 1, "y must have the size of x, or 1, in each dimension");
      const int64_t steps[] = {x.strides[d], y.strides[d]};
      y.shape[d] == 1 ? reduced.append(x.shape[d], steps) : kept.append(x.shape[d], steps);
    }
    kept = kept.in_order_of(0);
    if (!gives_index(op)) reduced = reduced.in_order_of(0);
  }

  // A sum of integers into a floating-point result must not wrap around.
  bool floating() const { return is_floating(x.dtype) || (is_arithmetic(op) && is_floating(y.dtype)); }
};

}  // namespace pyconv
