// For gradients that have no use for a pool's zeros: dy as it was before the pool, less an odd last row and column.
#pragma once

#include "cpu/epilogue.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {

class Unpooled {
 public:
  explicit Unpooled(const ConvCall& op) : shape(op.shape), op_(op) {
    if (shape.pool != FusedPool::None) shape.P -= shape.P % 2, shape.Q -= shape.Q % 2, shape.pool = FusedPool::None;
  }

  int64_t scratch_floats() const { return op_.shape.pool == FusedPool::None ? 0 : 4 * op_.output.size(); }

  const float* gradient(const Frame& frame, float* scratch) const {
    const float* dy = frame.data<float>(op_.output);
    const uint8_t* winners = frame.data<uint8_t>(op_.winners);
    if (op_.shape.pool == FusedPool::None) return dy;
    const int64_t windows = shape.Q / 2, line = windows * shape.K;
    parallel_for(shape.N * (shape.P / 2), 1 + 2048 / line, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        unpool_rows(dy + i * line, winners ? winners + i * line : nullptr, windows, shape.K, shape.K,
                    scratch + 4 * i * line, shape.K);
    });
    return scratch;
  }

  ConvShape shape;

 private:
  ConvCall op_;
};

}  // namespace pyconv::PYCONV_TARGET
