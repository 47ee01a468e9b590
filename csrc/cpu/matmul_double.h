#pragma once

#include "math/activations.h"
#include "math/matmul_call.h"

namespace pyconv::PYCONV_TARGET {

// Returns an empty Launch for a product so thin that packing would not pay.
Launch prepare_double_matmul(Call& call, const MatmulCall& op, const Activation& activation);

}  // namespace pyconv::PYCONV_TARGET
