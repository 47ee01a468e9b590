// The activations and their slopes, for float, double and the CPU's vectors.
#pragma once

#include <cmath>

#include "kernel.h"

namespace pyconv {

// The functions that formulas build on. cpu/simd_math.h specializes this for vectors.
template <class T>
struct Math {
  using Element = T;
  PYCONV_SHARED static T exp(T x) { return std::exp(x); }
  PYCONV_SHARED static T tanh(T x) { return std::tanh(x); }
  PYCONV_SHARED static T normal_cdf(T x) { return T(0.5) + T(0.5) * std::erf(x * T(0.70710678118654752)); }
};

struct Activation {
  enum Kind { kNone, kRelu, kRelu6, kLeakyRelu, kTanh, kSigmoid, kSilu, kGelu, kHardswish };

  Kind kind = kNone;
  double slope = 0;  // of kLeakyRelu, below zero
};

// From the attributes `activation`, which may be absent, and `slope`.
inline Activation parse_activation(const Call& call) {
  if (!call.has("activation")) return {};
  const auto kind = call.choice<Activation::Kind>(
      "activation", {"none", "relu", "relu6", "leaky_relu", "tanh", "sigmoid", "silu", "gelu", "hardswish"});
  return {kind, kind == Activation::kLeakyRelu ? call.real("slope") : 0};
}

template <class T>
PYCONV_SHARED PYCONV_INLINE T relu(T x) {
  return x < 0 ? T{} : x;  // keeps NaN
}

template <class T>
PYCONV_SHARED PYCONV_INLINE T sigmoid(T x) {
  return 1 / (1 + Math<T>::exp(-x));
}

template <class T>
PYCONV_SHARED PYCONV_INLINE T silu(T x) {
  return x / (1 + Math<T>::exp(-x));
}

template <class T>
PYCONV_SHARED PYCONV_INLINE T gelu(T x) {
  return x * Math<T>::normal_cdf(x);
}

template <class T>
PYCONV_SHARED PYCONV_INLINE T hardswish(T x) {
  using Element = typename Math<T>::Element;
  return x >= 3 ? x : x * relu(x + 3) * Element(1.0 / 6);
}

template <class T>
PYCONV_SHARED PYCONV_INLINE T hardswish_grad(T dy, T x) {
  using Element = typename Math<T>::Element;
  return x <= -3 ? T{} : x >= 3 ? dy : dy * (x * Element(1.0 / 3) + Element(0.5));
}

// Both functions are inlined, so a constant `kind` leaves only its own formula.
template <class T>
PYCONV_SHARED PYCONV_INLINE T activate(const Activation& activation, T x) {
  using Element = typename Math<T>::Element;
  switch (activation.kind) {
    case Activation::kRelu:
      return relu(x);
    case Activation::kRelu6:
      return x > 6 ? T{} + 6 : relu(x);
    case Activation::kLeakyRelu:
      return x > 0 ? x : x * Element(activation.slope);
    case Activation::kTanh:
      return Math<T>::tanh(x);
    case Activation::kSigmoid:
      return sigmoid(x);
    case Activation::kSilu:
      return silu(x);
    case Activation::kGelu:
      return gelu(x);
    case Activation::kHardswish:
      return hardswish(x);
    default:
      return x;
  }
}

// `dy` times the slope at the activation's input `x`. Where the slope is 0 so is the result, whatever `dy` is.
template <class T>
PYCONV_SHARED PYCONV_INLINE T activation_grad(const Activation& activation, T x, T dy) {
  using Element = typename Math<T>::Element;
  switch (activation.kind) {
    case Activation::kRelu:
      return x <= 0 ? T{} : dy;
    case Activation::kRelu6:
      return x <= 0 ? T{} : x >= 6 ? T{} : dy;
    case Activation::kLeakyRelu:
      return x > 0 ? dy : dy * Element(activation.slope);
    case Activation::kTanh: {
      const T y = Math<T>::tanh(x);
      return dy * (1 - y * y);
    }
    case Activation::kSigmoid: {
      const T y = sigmoid(x);
      return dy * y * (1 - y);
    }
    case Activation::kSilu: {
      const T gate = sigmoid(x);
      return dy * gate * (1 + x * (1 - gate));
    }
    case Activation::kGelu:
      return dy * (Math<T>::normal_cdf(x) + x * Element(0.39894228040143268) * Math<T>::exp(Element(-0.5) * x * x));
    case Activation::kHardswish:
      return hardswish_grad(dy, x);
    default:
      return dy;
  }
}

}  // namespace pyconv
