// The operands and geometry of the three convolution passes, checked once for every back end.
#pragma once

#include "kernel.h"
#include "math/layer_checks.h"
#include "math/window.h"

namespace pyconv {

enum class ConvPass { Forward, InputGrad, WeightGrad };

// Tap t of output o reads the input at o * stride - padding + t * dilation, or zero outside it.
struct ConvAxis {
  int64_t stride, padding, dilation;

  PYCONV_SHARED int64_t input(int64_t output, int64_t tap) const { return output * stride - padding + tap * dilation; }
};

struct ConvShape {
  int64_t N, H, W, C, K, R, S, P, Q, groups;  // P and Q before pooling
  ConvAxis rows, columns;
  FusedPool pool;

  PYCONV_SHARED int64_t group_inputs() const { return C / groups; }
  PYCONV_SHARED int64_t group_outputs() const { return K / groups; }
  // The map that is stored: y or dy.
  PYCONV_SHARED int64_t stored_rows() const { return pool == FusedPool::None ? P : P / 2; }
  PYCONV_SHARED int64_t stored_columns() const { return pool == FusedPool::None ? Q : Q / 2; }
};

struct ConvCall {
  ConvShape shape;
  DType dtype;
  Operand input;   // x or dx: (N, H, W, C)
  Operand filter;  // w or dw: (R, S, C / groups, K)
  Operand output;  // y or dy: (N, stored rows, stored columns, K)
  Operand winners;
  Operand bias;    // bias or dbias
  Operand scale;   // forward only
  Operand addend;  // residual, or the input gradient's addend

  ConvCall(const Call& call, ConvPass pass)
      : ConvCall(call, pass, dense_tensor(call, pass == ConvPass::WeightGrad ? "dw" : "w", 4)) {}

  // A kernel that takes its filter in another form gives only the plain one's type and shape.
  ConvCall(const Call& call, ConvPass pass, const Operand& plain_filter)
      : input(dense_tensor(call, pass == ConvPass::InputGrad ? "dx" : "x", 4)),
        filter(plain_filter),
        output(dense_tensor(call, pass == ConvPass::Forward ? "y" : "dy", 4)) {
    dtype = input.dtype;
    call.require((dtype == DType::Float32 || dtype == DType::Float64) && filter.dtype == dtype && output.dtype == dtype,
                 "the maps and the filter must all be float32 or all float64");
    read_shape(call);
    winners = sized_optional(call, "winners", DType::UInt8, output.size());
    call.require(shape.pool == FusedPool::Max || !winners, "only a max pool has winners");
    call.require(shape.pool != FusedPool::Max || winners || pass == ConvPass::Forward,
                 "the gradient of a max pool needs winners");
    if (pass == ConvPass::Forward) {
      scale = sized_optional(call, "scale", dtype, shape.K);
      bias = sized_optional(call, "bias", dtype, shape.K);
      addend = sized_optional(call, "residual", dtype, shape.N * shape.P * shape.Q * shape.K);
    } else if (pass == ConvPass::InputGrad) {
      addend = sized_optional(call, "addend", dtype, input.size());
    } else {
      bias = sized_optional(call, "dbias", dtype, shape.K);
    }
  }

 private:
  static ConvAxis read_axis(const Call& call, int dim) {
    return {pair_entry(call, "stride", dim, 1), pair_entry(call, "padding", dim, 0),
            pair_entry(call, "dilation", dim, 1)};
  }

  void read_shape(const Call& call) {
    shape.pool = parse_fused_pool(call);
    shape.N = input.shape[0], shape.H = input.shape[1], shape.W = input.shape[2], shape.C = input.shape[3];
    shape.R = filter.shape[0], shape.S = filter.shape[1], shape.K = filter.shape[3];
    shape.P = pair_entry(call, "output", 0, 1), shape.Q = pair_entry(call, "output", 1, 1);
    shape.rows = read_axis(call, 0), shape.columns = read_axis(call, 1);
    shape.groups = call.integer("groups");
    call.require(shape.groups >= 1 && shape.C % shape.groups == 0 && shape.K % shape.groups == 0 &&
                     filter.shape[2] == shape.group_inputs(),
                 "the channels must divide into the groups, and match the filter");
    call.require(output.shape[0] == shape.N && output.shape[1] == shape.stored_rows() &&
                     output.shape[2] == shape.stored_columns() && output.shape[3] == shape.K,
                 "the output map does not match the geometry");
  }
};

}  // namespace pyconv
