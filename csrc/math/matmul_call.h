// The operands of `matmul`, checked once for every back end.
#pragma once

#include "kernel.h"
#include "math/layer_checks.h"

namespace pyconv {

struct MatmulCall {
  Operand a, b, c, bias;
  int64_t B, M, K, N;

  explicit MatmulCall(const Call& call) : a(call.tensor("a")), b(call.tensor("b")), c(dense_tensor(call, "c", 3)) {
    B = c.shape[0], M = c.shape[1], K = a.shape[2], N = c.shape[2];
    call.require(a.rank == 3 && b.rank == 3 && a.shape[0] == B && a.shape[1] == M && b.shape[0] == B &&
                     b.shape[1] == K && b.shape[2] == N,
                 "the shapes must be (B, M, K), (B, K, N) and (B, M, N)");
    call.require((c.dtype == DType::Float32 || c.dtype == DType::Float64) && a.dtype == c.dtype && b.dtype == c.dtype,
                 "the matrices must all be float32 or all float64");
    bias = sized_optional(call, "bias", c.dtype, N);
  }
};

}  // namespace pyconv
