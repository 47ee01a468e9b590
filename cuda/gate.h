// The gradient of the activation before a layer, applied as that layer's input gradient is stored.
#pragma once

#include "cuda/packs.h"

namespace pyconv::PYCONV_GPU {

// The tensor `gate` is the activation's result, and the attribute `gate` its name: relu unless given.
struct GateCall : Operand {
  Activation::Kind kind = Activation::kRelu;

  GateCall(const Call& call, const Operand& result) : Operand(call.optional("gate")) {
    call.require(!*this || (dense() && size() == result.size() && is_narrow_float(dtype)),
                 "gate must be dense, of the result's size, and of up to 32 bits");
    const std::string name = call.has("gate") ? call.text("gate") : "relu";
    call.require(name == "relu" || name == "tanh" || name == "sigmoid", "gate must be relu, tanh or sigmoid");
    if (name != "relu") kind = name == "tanh" ? Activation::kTanh : Activation::kSigmoid;
  }
};

struct Gate : Map {
  Activation::Kind kind = Activation::kNone;

  Gate() = default;
  Gate(const Frame& frame, const GateCall& gate) : Map(frame, gate), kind(gate ? gate.kind : Activation::kNone) {}

  // `y` was read from this map.
  template <int V>
  PYCONV_DEVICE Floats<V> passed(const Floats<V>& y, const Floats<V>& grad) const {
    if (kind == Activation::kNone) return grad;
    if (kind == Activation::kRelu) return through_activation({Activation::kRelu}, y, grad);
    return grad * (kind == Activation::kTanh ? splat<V>(1) - y * y : y * (splat<V>(1) - y));
  }
};

}  // namespace pyconv::PYCONV_GPU
