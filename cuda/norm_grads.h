// The two sums that batch norm's gradient needs of each channel. They are taken part by part (by a kernel of their own,
// or by the epilogue of the next layer's input gradient) and merged.
#pragma once

#include "cuda/scaled.h"
#include "math/batch_norm_call.h"

namespace pyconv::PYCONV_GPU {

// Besides or instead of y or dx, a batch norm can write their scaled copy, under a bound from its statistics.
struct NormCall : BatchNormCall {
  ScaledCall scaled;
  Operand reach, residual_bound;  // from which y's bound follows

  NormCall(const BatchNormCall& norm) : BatchNormCall(norm) {}

  bool needs_sums() const { return BatchNormCall::needs_sums() || scaled.bound; }
};

// The layer before its activation, for one thread's channels.
struct Normalization {
  Channels<float> channels = {};
  Map x, residual;
  Activation activation;
  int C = 0;

  Normalization() = default;
  Normalization(const NormCall& norm, const Frame& frame)
      : channels(norm.channels<float>(frame)),
        x(frame, norm.x),
        residual(frame, norm.residual),
        activation(norm.activation),
        C(static_cast<int>(norm.C)) {}

  template <int V>
  struct Coefficients {
    Floats<V> mean, scale, shift;
  };

  template <int V>
  PYCONV_DEVICE Coefficients<V> coefficients(int c) const {
    Coefficients<V> of = {};
    if (c >= C) return of;
    PYCONV_LANEWISE(
        (of.mean[i] = channels.mean[c + i], of.scale[i] = channels.scale(c + i), of.shift[i] = channels.shift(c + i)));
    return of;
  }

  template <int V>
  PYCONV_DEVICE Floats<V> before_activation(const Coefficients<V>& of, const Floats<V>& centered, int at) const {
    const Floats<V> value = centered * of.scale + of.shift;
    return residual ? value + residual.read<V>(at) : value;
  }
};

// Of the gradient before the activation, and of that times x - mean; and the gradient's largest size.
struct alignas(16) GradSums {
  float plain, centered, largest;
};

// Where the tiles of one product leave their parts.
struct NormGradSums {
  Normalization layer;
  GradSums* sums = nullptr;  // [channels][parts]
  int parts = 0, first_part = 0;
};

NormCall parse_norm_grad(const Call& call);

// The whole gradient. It needs `scratch_bytes` of the frame's scratch memory.
Launch plan_norm_grad(const NormCall& norm, int device, size_t& scratch_bytes);

// All that follows the sums. It finds them, in so many parts, at the start of the frame's scratch memory.
Launch plan_norm_grad_from_sums(const NormCall& norm, int parts, int device, size_t& scratch_bytes);

}  // namespace pyconv::PYCONV_GPU
