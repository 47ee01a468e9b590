// The checked operands of `copy` and `flip`.
#pragma once

#include "math/strided.h"

namespace pyconv {

struct CopyCall {
  Operand x, y;  // a flip has turned x round, so its strides may be negative

  explicit CopyCall(const Call& call) : x(call.tensor("x")), y(call.tensor("y")) {
    call.require(x.same_shape(y), "x and y differ in shape");
    if (call.kernel != "flip") return;
    for (const int64_t d : call.integers("dims")) {
      call.require(d >= 0 && d < x.rank, "dims names an unknown dimension");
      x.offset_bytes += (x.shape[d] - 1) * x.strides[d] * itemsize(x.dtype);
      x.strides[d] = -x.strides[d];
    }
  }
};

}  // namespace pyconv
