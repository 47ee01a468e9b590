// Convolution that skips the zeros which a ReLU leaves in x or, for the input gradient, in dy.
#pragma once

#include "math/activations.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

// Each declines unless the attribute `skip_zeros` asks for it and the layer suits.
Launch prepare_skipping_forward(Call& call, const ConvCall& op, const Activation& activation);
Launch prepare_skipping_input_grad(Call& call, const ConvCall& op);
Launch prepare_skipping_weight_grad(Call& call, const ConvCall& op);

}  // namespace pyconv::PYCONV_TARGET
