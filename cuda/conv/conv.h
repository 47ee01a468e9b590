// The three convolution algorithms, and the views of a convolution that they share.
#pragma once

#include "cuda/epilogue.h"
#include "math/batch_norm_call.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_GPU {

// Whether the implicit GEMM uses Hopper's instructions: never, where they suit it, or else it fails.
enum class WgmmaUse { Never, Allowed, Required };

// A convolution with float32 sums, whose offsets all fit 32 bits.
struct Conv : ConvCall {
  Conv(const Call& call, ConvPass pass);

  ConvPass pass;
  GateCall gate;
  Operand left_bound, right_bound;  // of the factors, if they are scaled
  bool centered_dy;
  Activation activation;
  bool tf32;
  WgmmaUse wgmma;
  int device;

  int64_t depth() const { return shape.R * shape.S * shape.group_inputs(); }  // of the forward pass's sums
  bool is_scaled() const { return left_bound || right_bound; }
  bool is_depthwise() const { return shape.C == shape.groups && shape.K == shape.groups; }

  // Over x. Their cursors add up to the input that a tap of an output pixel reads.
  Pixels output_pixels() const;
  FilterTaps taps() const;
  Bounds input_bounds() const;

  // For a matrix of output_pixels() by output channels, or of taps() by output channels.
  Epilogue forward_epilogue(const Frame& frame) const;
  Epilogue weight_grad_epilogue(const Frame& frame) const;

  Unscaling::Bounds scales(const Frame& frame) const {
    return {frame.data<float>(left_bound), frame.data<float>(right_bound), centered_dy};
  }
  MapGrad output_grad(const Frame& frame) const;
};

// Each sets `scratch_bytes`. Only the direct gradients take a pooled dy.
// Given `norm`, the forward pass also takes the statistics of its result.
Launch plan_direct(const Conv& conv, size_t& scratch_bytes);
Launch plan_im2col(const Conv& conv, size_t& scratch_bytes);
Launch plan_implicit_gemm(const Conv& conv, size_t& scratch_bytes, const StatisticsCall* norm);

// An input gradient, and then that of the batch norm whose result was the layer's input.
Launch plan_input_and_norm_grads(const Conv& conv, const NormCall& norm, size_t& scratch_bytes);

}  // namespace pyconv::PYCONV_GPU
