// Batch-norm statistics, measured part by part (by a kernel of their own, or by a convolution's epilogue) and merged.
#pragma once

#include "cuda/work.h"
#include "math/batch_norm_call.h"

namespace pyconv::PYCONV_GPU {

// Of one channel over one part of the pixels. The sums are taken about a rough mean, so that nothing cancels.
struct alignas(16) Moments {
  float center, sum, squares, count;
};

struct StatisticsCall : BatchNormStatsCall {
  Operand reach;  // for each channel, a bound on the distance from its mean

  explicit StatisticsCall(const Call& call)
      : BatchNormStatsCall(call), reach(sized_optional(call, "reach", DType::Float32, channels)) {}
};

StatisticsCall parse_statistics(const Call& call);

// `moments` is [channels][parts].
void merge_moments(const Frame& frame, const StatisticsCall& norm, const Moments* moments, int parts);

// Both passes. It needs `scratch_bytes` of the frame's scratch memory.
Launch plan_statistics(const StatisticsCall& norm, int device, size_t& scratch_bytes);

}  // namespace pyconv::PYCONV_GPU
