// The operands of `update`, checked once for every back end.
#pragma once

#include <string>

#include "kernel.h"
#include "math/layer_checks.h"
#include "math/optimizers.h"

namespace pyconv {

// The memory of one run, and the update of one element of it.
template <class T>
struct UpdateData {
  const T *grad, *param, *state[kMaxStates];
  T *new_param, *new_state[kMaxStates];
  const float* step;
  float* new_step;

  PYCONV_SHARED double next_step() const { return step ? *step + 1.0 : 1.0; }

  PYCONV_SHARED void apply(const UpdateRule& rule, const UpdateRates<T>& rates, int64_t i, T gradient) const {
    T values[kMaxStates];
    for (int s = 0; s < kMaxStates; ++s) values[s] = rule.has_state[s] ? state[s][i] : 0;
    new_param[i] = apply_update(rule.kind, rule, rates, gradient, param[i], values);
    for (int s = 0; s < kMaxStates; ++s)
      if (rule.has_state[s]) new_state[s][i] = values[s];
  }
};

// All but `has_state`.
inline UpdateRule parse_update_rule(const Call& call) {
  const Rule kind = call.choice<Rule>("rule", {"sgd", "adam", "rmsprop", "adadelta", "adagrad"});
  return {kind, call.flag("maximize"), call.flag("decoupled"), call.flag("nesterov"), call.flag("keras"), {}};
}

inline RateSlots parse_rate_slots(const Call& call) {
  return {call.scalar("lr"), call.scalar("weight_decay"), call.scalar("beta1"), call.scalar("beta2"),
          call.scalar("eps")};
}

// `grad` may be absent, for kernels that compute the gradient themselves.
struct UpdateCall {
  UpdateRule rule;
  RateSlots rates;
  Operand grad, param, step, state[kMaxStates], new_param, new_step, new_state[kMaxStates];

  explicit UpdateCall(const Call& call)
      : rule(parse_update_rule(call)),
        rates(parse_rate_slots(call)),
        grad(call.optional("grad")),
        param(call.tensor("param")),
        step(call.optional("step")),
        new_param(call.tensor("new_param")) {
    const auto check = [&](const Operand& operand) {
      call.require(operand.dense() && operand.dtype == param.dtype && operand.size() == param.size(),
                   "the parameter, gradient and states must be dense, and of one size and dtype");
    };
    constexpr int kFewestStates[] = {0, 2, 1, 2, 1}, kMostStates[] = {1, 3, 3, 2, 1};
    const int kind = int(rule.kind);

    check(param);
    check(new_param);
    if (grad) check(grad);
    for (int s = 0; s < kMaxStates; ++s) {
      state[s] = call.optional("state" + std::to_string(s));
      rule.has_state[s] = static_cast<bool>(state[s]);
      call.require(state[s] ? s < kMostStates[kind] : s >= kFewestStates[kind], "the states do not suit the rule");
      if (!state[s]) continue;
      new_state[s] = call.tensor("new_state" + std::to_string(s));
      check(state[s]);
      check(new_state[s]);
    }
    call.require(step || (rule.kind != Rule::Adam && rule.kind != Rule::Adagrad), "this rule needs a step count");
    if (step) {
      new_step = call.tensor("new_step");
      call.require(step.dtype == DType::Float32 && new_step.dtype == DType::Float32, "step counts must be float32");
    }
  }

  template <class T>
  UpdateData<T> data(const Frame& frame) const {
    return {frame.data<T>(grad),
            frame.data<T>(param),
            {frame.data<T>(state[0]), frame.data<T>(state[1]), frame.data<T>(state[2])},
            frame.data<T>(new_param),
            {frame.data<T>(new_state[0]), frame.data<T>(new_state[1]), frame.data<T>(new_state[2])},
            frame.data<float>(step),
            frame.data<float>(new_step)};
  }
};

}  // namespace pyconv
