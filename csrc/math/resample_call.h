// The operands of `resample`, checked once for every back end.
#pragma once

#include "kernel.h"
#include "math/layer_checks.h"

namespace pyconv {

// For each output along one dimension, the inputs that it takes and their weights.
template <class T>
struct TapTable {
  const int64_t* sources;
  const T* weights;
  int64_t width, inputs;

  // A source outside the input ends an output's list.
  PYCONV_SHARED int64_t count(int64_t output) const {
    int64_t tap = 0;
    while (tap < width && uint64_t(source(output, tap)) < uint64_t(inputs)) ++tap;
    return tap;
  }
  PYCONV_SHARED int64_t source(int64_t output, int64_t tap) const { return sources[output * width + tap]; }
  PYCONV_SHARED T weight(int64_t output, int64_t tap) const { return weights[output * width + tap]; }
};

struct ResampleCall {
  Operand x, y, sources[2], weights[2];  // the tables of the rows, then of the columns
  int64_t N, H, W, C, P, Q;

  explicit ResampleCall(const Call& call)
      : x(dense_tensor(call, "x", 4)),
        sources{dense_tensor(call, "row_sources", 2), dense_tensor(call, "column_sources", 2)},
        weights{sized_tensor(call, "row_weights", x.dtype, sources[0].size()),
                sized_tensor(call, "column_weights", x.dtype, sources[1].size())},
        N(x.shape[0]),
        H(x.shape[1]),
        W(x.shape[2]),
        C(x.shape[3]),
        P(sources[0].shape[0]),
        Q(sources[1].shape[0]) {
    call.require(sources[0].dtype == DType::Int64 && sources[1].dtype == DType::Int64, "sources must be int64");
    y = sized_tensor(call, "y", x.dtype, N * P * Q * C);
  }

  template <class T>
  TapTable<T> table(const Frame& frame, int axis) const {
    return {frame.data<int64_t>(sources[axis]), frame.data<T>(weights[axis]), sources[axis].shape[1], axis ? W : H};
  }
};

}  // namespace pyconv
