// A first layer with a max pool. Each returns an empty Launch for a layer that it does not suit.
#pragma once

#include "math/activations.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

Launch prepare_thin_forward(Call& call, const ConvCall& op, const Activation& activation);
Launch prepare_thin_weight_grad(Call& call, const ConvCall& op);

}  // namespace pyconv::PYCONV_TARGET
