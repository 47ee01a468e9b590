// Depthwise layers, and others whose groups are so narrow that a vector holds several.
#pragma once

#include "math/activations.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

// Each declines a layer that it does not suit.
Launch prepare_depthwise_forward(Call& call, const ConvCall& op, const Activation& activation);
Launch prepare_depthwise_input_grad(Call& call, const ConvCall& op);
Launch prepare_depthwise_weight_grad(Call& call, const ConvCall& op);

}  // namespace pyconv::PYCONV_TARGET
