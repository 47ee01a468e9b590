// The optimizer's step, for any kernel that has a gradient in its registers.
#pragma once

#include "cuda/epilogue.h"
#include "math/update_call.h"

namespace pyconv::PYCONV_GPU {

// An `update`, whose rates an earlier `update_rates` step may have worked out.
struct RatedUpdateCall : UpdateCall {
  Operand worked_rates;

  explicit RatedUpdateCall(const Call& call);

  bool is_tuned() const { return param.dtype == DType::Float32 && is_small(param); }
  bool is_aligned() const;
};

struct TensorUpdate {
  UpdateData<float> data = {};
  const UpdateRates<float>* rates = nullptr;

  TensorUpdate() = default;
  TensorUpdate(const Frame& frame, const RatedUpdateCall& update)
      : data(update.data<float>(frame)), rates(frame.data<UpdateRates<float>>(update.worked_rates)) {}

  // `my_rates` is a copy of *rates, which the compiler could not keep in registers across the stores.
  template <int V>
  PYCONV_DEVICE void apply(const UpdateRule& rule, const UpdateRates<float>& my_rates, uint32_t at,
                           const Floats<V>& grad) const {
    Floats<V> param = load<V>(data.param + at), states[kMaxStates] = {};
    PYCONV_UNROLL
    for (int s = 0; s < kMaxStates; ++s) {
      if (rule.has_state[s]) states[s] = load<V>(data.state[s] + at);
    }
    PYCONV_UNROLL
    for (int i = 0; i < V; ++i) {
      float state[kMaxStates] = {states[0][i], states[1][i], states[2][i]};
      param[i] = apply_update(rule.kind, rule, my_rates, grad[i], param[i], state);
      states[0][i] = state[0], states[1][i] = state[1], states[2][i] = state[2];
    }
    store(data.new_param + at, param);
    PYCONV_UNROLL
    for (int s = 0; s < kMaxStates; ++s) {
      if (rule.has_state[s]) store(data.new_state[s] + at, states[s]);
    }
    if (at == 0 && data.step) *data.new_step = static_cast<float>(data.next_step());
  }
};

// The parts ".0" and ".1" of a layer's step: the updates of its weight and, if present, of its bias.
struct LayerUpdateCall {
  std::vector<RatedUpdateCall> updates;
  DType rounding;

  // The gradients are those that the step writes.
  LayerUpdateCall(const Call& call, const Operand& weight_grad, const Operand& bias_grad);

  // Submits the work that makes the gradients from `inputs`, and the update. If that work ends by adding up the parts
  // of a split sum, the two are one kernel. Only the last kernel waits for the old weight's readers.
  void submit_after(const Frame& frame, WorkList gradient, const std::vector<Operand>& inputs) const;
};

// Takes the place of an epilogue: stores a layer's gradients, which the user may yet read, and steps its parameters.
struct LayerUpdate {
  UpdateRule rule;
  TensorUpdate weight, bias;
  Map rounding;
  bool aligned;

  LayerUpdate() = default;
  LayerUpdate(const Frame& frame, const LayerUpdateCall& layer)
      : rule(layer.updates[0].rule),
        weight(frame, layer.updates[0]),
        rounding(layer.rounding),
        aligned(layer.updates[0].is_aligned()) {
    if (layer.updates.size() > 1) bias = TensorUpdate(frame, layer.updates[1]);
  }

  // All the tile's team calls this. The epilogue says where the gradient lies.
  PYCONV_DEVICE void finish(const Epilogue& epilogue, const SharedTile& tile, uint32_t origin) const {
    epilogue.packed&& aligned ? step_tile<4>(epilogue, tile, origin) : step_tile<1>(epilogue, tile, origin);
  }

  PYCONV_DEVICE void finish_bias(const Map& bias_grad, uint32_t at, float sum) const {
    const Floats<1> grad = {rounding.rounded(sum)};
    bias_grad.write(at, grad);
    bias.apply(rule, *bias.rates, at, grad);
  }

 private:
  template <int V>
  PYCONV_DEVICE void step_tile(const Epilogue& epilogue, const SharedTile& tile, uint32_t origin) const {
    const int across = tile.columns / V, x = tile.team.thread % across * V, column = tile.first_column + x;
    const int end = column < epilogue.columns ? least(tile.rows, epilogue.rows.size - tile.first_row) : 0;
    const UpdateRates<float> rates = *weight.rates;
    PYCONV_NO_UNROLL
    for (int y = tile.team.thread / across; y < end; y += tile.team.size / across) {
      const uint32_t at = origin + column + epilogue.rows.at(tile.first_row + y).offset;
      const Floats<V> grad = rounding.rounded(load<V>(tile.values + y * tile.pitch + x));
      weight.apply(rule, rates, at, grad);
      epilogue.output.y.write(at, grad);
    }
  }
};

}  // namespace pyconv::PYCONV_GPU
