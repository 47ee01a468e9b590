// The optimizers' rules for one element, or one SIMD vector of them. docs/kernels.md names each rule's
// rates and states.
#pragma once

#include <cmath>

#include "kernel.h"

namespace pyconv {

enum class Rule : uint8_t { Sgd, Adam, RmsProp, Adadelta, Adagrad };

constexpr int kMaxStates = 3;

// What a plan fixes of an update. An optional state turns its feature on: momentum, amsgrad, centering.
struct UpdateRule {
  Rule kind;
  bool maximize, decoupled, nesterov, keras;
  bool has_state[kMaxStates];
};

// Where the rates stand in Frame::scalars.
struct RateSlots {
  int lr, weight_decay, beta1, beta2, eps;
};

// One step's rates, with all that is the same for every element worked out in double precision.
template <class T>
struct UpdateRates {
  T sign, l2, shrink;  // the gradient becomes sign * grad + l2 * param, and the parameter shrink * param
  T beta1, beta2, rest1, rest2;
  T eps_inside, eps_outside;  // of the square root
  T lr_inside, lr_outside;    // of the velocity
};

// `step` counts from 1; rules with no use for it ignore it.
template <class T>
PYCONV_SHARED inline UpdateRates<T> update_rates(const UpdateRule& rule, RateSlots at, const double* scalars,
                                                 double step) {
  const double decay = scalars[at.weight_decay], beta1 = scalars[at.beta1], beta2 = scalars[at.beta2];
  double lr = scalars[at.lr], eps = scalars[at.eps];
  const double shrink = rule.decoupled ? 1 - lr * decay : 1;
  if (rule.kind == Rule::Adam) {
    const double correction = ::sqrt(1 - ::pow(beta2, step));
    lr *= correction / (1 - ::pow(beta1, step));
    if (!rule.keras) eps *= correction;
  }
  if (rule.kind == Rule::Adagrad) lr /= 1 + (step - 1) * beta2;
  const bool eps_inside = rule.kind == Rule::Adadelta || (rule.keras && rule.kind != Rule::Adam);
  const bool lr_inside = rule.keras && (rule.kind == Rule::Sgd || rule.kind == Rule::RmsProp);

  UpdateRates<T> rates;
  rates.sign = rule.maximize ? -1 : 1;
  rates.l2 = static_cast<T>(rule.decoupled ? 0 : decay);
  rates.shrink = static_cast<T>(shrink);
  rates.beta1 = static_cast<T>(beta1);
  rates.beta2 = static_cast<T>(beta2);
  rates.rest1 = static_cast<T>(1 - beta1);
  rates.rest2 = static_cast<T>(1 - beta2);
  rates.eps_inside = static_cast<T>(eps_inside ? eps : 0);
  rates.eps_outside = static_cast<T>(eps_inside ? 0 : eps);
  rates.lr_inside = static_cast<T>(lr_inside ? lr : 1);
  rates.lr_outside = static_cast<T>(lr_inside ? 1 : lr);
  return rates;
}

struct ScalarRoot {
  PYCONV_SHARED float operator()(float x) const { return ::sqrtf(x); }
  PYCONV_SHARED double operator()(double x) const { return ::sqrt(x); }
};

// Advances `state` and returns the new parameter. V is T or a vector of T, and `root` its square root.
// `kind` is rule.kind, passed apart so that a caller's constant removes the other rules.
template <class V, class T, class Root = ScalarRoot>
PYCONV_SHARED PYCONV_INLINE V apply_update(Rule kind, const UpdateRule& rule, const UpdateRates<T>& rates, V grad,
                                           V param, V (&state)[kMaxStates], Root root = {}) {
  grad = grad * rates.sign;
  if (rates.l2 != 0) grad += param * rates.l2;
  V direction = grad;
  switch (kind) {
    case Rule::Sgd:
      direction = grad * rates.lr_inside;
      if (rule.has_state[0]) {
        state[0] = state[0] * rates.beta1 + direction * rates.rest2;
        direction = rule.nesterov ? direction + state[0] * rates.beta1 : state[0];
      }
      break;
    case Rule::Adam: {
      state[0] = state[0] * rates.beta1 + grad * rates.rest1;
      V square = state[1] = state[1] * rates.beta2 + grad * rates.rest2 * grad;
      if (rule.has_state[2]) square = state[2] = state[2] > square ? state[2] : square;
      direction = state[0] / (root(square) + rates.eps_outside);
      break;
    }
    case Rule::RmsProp: {
      V square = state[0] = state[0] * rates.beta2 + grad * rates.rest2 * grad;
      if (rule.has_state[2]) {
        state[2] = state[2] * rates.beta2 + grad * rates.rest2;
        square -= state[2] * state[2];
      }
      direction = grad * rates.lr_inside / (root(square + rates.eps_inside) + rates.eps_outside);
      if (rule.has_state[1]) direction = state[1] = state[1] * rates.beta1 + direction;
      break;
    }
    case Rule::Adadelta:
      state[0] = state[0] * rates.beta2 + grad * rates.rest2 * grad;
      direction = grad * root((state[1] + rates.eps_inside) / (state[0] + rates.eps_inside));
      state[1] = state[1] * rates.beta2 + direction * rates.rest2 * direction;
      break;
    case Rule::Adagrad:
      state[0] += grad * grad;
      direction = grad / (root(state[0] + rates.eps_inside) + rates.eps_outside);
      break;
  }
  return param * rates.shrink - direction * rates.lr_outside;
}

}  // namespace pyconv
