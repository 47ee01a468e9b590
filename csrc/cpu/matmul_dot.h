// Products with a thin side, whose operands both run along the depth: a linear layer on a few samples, or with a few
// outputs. Vectors run along the depth too, so nothing is packed and no lane idles.
#pragma once

#include <cstdint>

namespace pyconv::PYCONV_TARGET {

// A matrix whose rows run along the depth, and the distance in c from one of its rows' results to the next's.
struct DotOperand {
  const float* data;
  int64_t rows, stride, c_stride;
};

// c = every row of `tall` times every row of `thin`, on this thread. `tall` is read once.
void multiply_dots(const DotOperand& tall, const DotOperand& thin, int64_t depth, float* c);

}  // namespace pyconv::PYCONV_TARGET
