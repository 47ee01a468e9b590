// Layers with few channels and many small images. Each returns an empty Launch for a layer that it does not suit.
#pragma once

#include "math/activations.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

Launch prepare_batched_forward(Call& call, const ConvCall& op, const Activation& activation);
Launch prepare_batched_input_grad(Call& call, const ConvCall& op);
Launch prepare_batched_weight_grad(Call& call, const ConvCall& op);

}  // namespace pyconv::PYCONV_TARGET
