// Gradients of a convolution that a max pool follows. Each returns an empty Launch for a layer that it does not suit.
#pragma once

#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

Launch prepare_sparse_input_grad(Call& call, const ConvCall& op);
Launch prepare_sparse_weight_grad(Call& call, const ConvCall& op);

}  // namespace pyconv::PYCONV_TARGET
