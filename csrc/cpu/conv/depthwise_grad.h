#pragma once

#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

// Returns an empty Launch for a layer that is not depthwise, or has a pool.
Launch prepare_depthwise_weight_grad(Call& call, const ConvCall& op);

}  // namespace pyconv::PYCONV_TARGET
