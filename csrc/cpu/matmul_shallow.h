#pragma once

#include "math/matmul_call.h"

namespace pyconv::PYCONV_TARGET {

// For a product with neither bias nor activation. Returns an empty Launch unless it is large and shallow.
Launch prepare_shallow_matmul(Call& call, const MatmulCall& op);

}  // namespace pyconv::PYCONV_TARGET
