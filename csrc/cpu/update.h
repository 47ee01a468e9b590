// An optimizer step in pieces, so that a kernel can spend a gradient while it is still in cache.
#pragma once

#include "math/update_call.h"

namespace pyconv::PYCONV_TARGET {

class Updater {
 public:
  // Once in each run, on one thread: this advances the step count.
  Updater(const UpdateCall& call, const Frame& frame);

  // Updates the `count` float32 elements from `at` on, whose gradients start at `grad`.
  void apply(const float* grad, int64_t at, int64_t count) const;

 private:
  UpdateRule rule_;
  UpdateData<float> data_;
  UpdateRates<float> rates_;
};

}  // namespace pyconv::PYCONV_TARGET
