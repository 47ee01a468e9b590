// The cross-entropy of one row, and its gradient. A row belongs to a team of 1 to 32 lanes, which join their maxima and
// sums by shuffles.
#pragma once

#include <cmath>

#include "cuda/strips.h"
#include "cuda/work.h"
#include "math/softmax_call.h"

namespace pyconv::PYCONV_GPU {

struct Teams {
  static constexpr int kThreads = 256;

  int rows, columns, size = 1;

  Teams(int64_t rows, int64_t columns) : rows(int(rows)), columns(int(columns)) {
    while (size < kWarp && 8 * size < columns) size *= 2;
  }

  PYCONV_SHARED int per_block() const { return kThreads / size; }
  PYCONV_DEVICE int member() const { return threadIdx.x & (size - 1); }
  PYCONV_DEVICE float sum(float value) const { return sum_over_lanes(value, 1, size); }

  // Whole warps take every turn, for the shuffles' sake; a team with no row of its own repeats the last, and is idle.
  template <class Visit>
  PYCONV_DEVICE void for_rows(Visit visit) const {
    for (int first = blockIdx.x * per_block(); first < rows; first += gridDim.x * per_block()) {
      const int row = first + threadIdx.x / size;
      visit(least(row, rows - 1), row >= rows);
    }
  }
};

// log p is (logit - top) - log_sum. The two stay apart, or a large logit would round the sum away.
struct LogNorm {
  float top, log_sum;

  PYCONV_DEVICE float log_probability(float logit) const { return (logit - top) - log_sum; }

  // The top's own term, 1, is left out of the sum, so that a confident row's small loss keeps its digits.
  PYCONV_DEVICE static LogNorm of(const float* row, const Teams& teams) {
    float top = -INFINITY, others = 0, tops = 0;
    for (int c = teams.member(); c < teams.columns; c += teams.size) top = fmaxf(top, row[c]);
    for (int mask = teams.size / 2; mask > 0; mask /= 2) top = fmaxf(top, shuffle_xor(top, mask));
    for (int c = teams.member(); c < teams.columns; c += teams.size) {
      const float distance = row[c] - top;
      distance == 0 ? tops += 1 : others += expf(distance);
    }
    tops = teams.sum(tops);
    return {top, log1pf(teams.sum(others) + (tops - 1))};
  }
};

struct RowLoss {
  Targets<float> targets;
  const double* smoothing;
  Teams teams;
  bool log_input;

  // Gives the whole team the loss, and writes its gradient times `scale` to `grads`, unless that is null.
  PYCONV_DEVICE float operator()(int row, const float* scores, float* grads, float scale) const {
    const int classes = teams.columns;
    const bool counts = targets.counts(targets.labels[row]);
    const int label = counts ? static_cast<int>(targets.labels[row]) : -1;
    const float spread = static_cast<float>(*smoothing) / classes, peak = 1 - static_cast<float>(*smoothing);
    const auto target = [&](int c) {
      return (targets.weight ? targets.weight[c] : 1) * (spread + (c == label ? peak : 0));
    };
    const LogNorm norm = log_input ? LogNorm{0, 0} : LogNorm::of(scores, teams);
    float sum = 0, mass = 0;
    for (int c = teams.member(); counts && c < classes; c += teams.size) {
      if (c == label || spread != 0) sum -= target(c) * norm.log_probability(scores[c]), mass += target(c);
    }
    sum = teams.sum(sum), mass = teams.sum(mass);
    for (int c = teams.member(); grads && c < classes; c += teams.size) {
      const float log_p = norm.log_probability(scores[c]);
      // p - 1 would lose the digits of a confident row's gradient.
      const float grad = log_input    ? -target(c)
                         : c == label ? mass * expm1f(log_p) + (mass - target(c))
                                      : mass * expf(log_p) - target(c);
      grads[c] = counts ? grad * scale : 0;
    }
    return sum;
  }

  // This thread's share of what a mean divides by.
  PYCONV_DEVICE double sum_weights(int first, int stride) const {
    double sum = 0;
    for (int row = first; row < teams.rows; row += stride) {
      if (targets.counts(targets.labels[row])) sum += targets.weight_of(targets.labels[row]);
    }
    return sum;
  }
};

// As the step's first work, so that it can run at the start of the graph and the host need not wait for the forward
// pass.
void check_labels(const Frame& frame, const CrossEntropyCall& entropy);

}  // namespace pyconv::PYCONV_GPU
