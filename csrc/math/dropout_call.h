// The operands of `dropout`, checked once for every back end.
#pragma once

#include "kernel.h"
#include "math/layer_checks.h"
#include "math/philox.h"

namespace pyconv {

struct DropoutCall {
  Operand x, y;
  int p, seed, offset;  // in Frame::scalars

  explicit DropoutCall(const Call& call)
      : x(dense_tensor(call, "x", 1)),
        y(sized_tensor(call, "y", x.dtype, x.size())),
        p(call.scalar("p")),
        seed(call.scalar("seed")),
        offset(call.scalar("offset")) {}
};

}  // namespace pyconv
