// Softmax and cross-entropy: one work item a row, with sums in double precision.
#include <cmath>

#include "math/softmax_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// log p[c] is (row[c] - top) - log_sum. The two stay apart, or a large logit would round the sum away.
struct RowNorm {
  double top = 0, log_sum = 0;

  PYCONV_SHARED double log_probability(double logit) const { return (logit - top) - log_sum; }
};

template <class T>
PYCONV_SHARED RowNorm row_norm(const T* row, int64_t columns) {
  T top = row[0];
  for (int64_t c = 1; c < columns; ++c) top = row[c] > top ? row[c] : top;
  double sum = 0;
  for (int64_t c = 0; c < columns; ++c) sum += ::exp(static_cast<double>(row[c]) - top);
  return {top, ::log(sum)};
}

template <class T>
void run_softmax(const Frame& frame, const SoftmaxCall& softmax) {
  const T* x = frame.data<T>(softmax.x);
  T* y = frame.data<T>(softmax.y);
  const int64_t columns = softmax.columns;
  const bool log = softmax.log;
  for_each(
      frame, softmax.rows,
      [=] PYCONV_SHARED(int64_t row) {
        const RowNorm norm = row_norm(x + row * columns, columns);
        for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
          const double value = norm.log_probability(x[i]);
          y[i] = static_cast<T>(log ? value : ::exp(value));
        }
      },
      8 * columns);
}

// Scratch holds the divisor, then each row's loss.
template <class T>
void run_cross_entropy(const Frame& frame, const CrossEntropyCall& entropy) {
  const Targets<T> targets = entropy.targets<T>(frame);
  const T* logits = frame.data<T>(entropy.logits);
  T *loss = frame.data<T>(entropy.loss), *dlogits = frame.data<T>(entropy.dlogits);
  double *divisor = static_cast<double*>(frame.scratch), *losses = divisor + 1;
  const double* smoothing = frame.scalars + entropy.smoothing;
  const int64_t rows = entropy.rows, classes = entropy.classes;
  const LossReduction reduction = entropy.reduction;
  const bool log_input = entropy.log_input;

  for_each(frame, 1, [=] PYCONV_SHARED(int64_t) { *divisor = targets.checked_divisor(frame, reduction); });
  for_each(
      frame, rows,
      [=] PYCONV_SHARED(int64_t row) {
        const T* scores = logits + row * classes;
        const int64_t label = targets.labels[row];
        const bool counts = targets.counts(label);
        const RowNorm norm = log_input || !counts ? RowNorm{} : row_norm(scores, classes);
        const auto target = [&](int64_t c) {
          return counts ? targets.weight_of(c) * (*smoothing / classes + (c == label ? 1 - *smoothing : 0)) : 0;
        };
        double sum = 0, mass = 0;
        for (int64_t c = 0; counts && c < classes; ++c)
          if (c == label || *smoothing != 0) sum -= target(c) * norm.log_probability(scores[c]), mass += target(c);
        losses[row] = sum;
        if (reduction == LossReduction::None) loss[row] = static_cast<T>(sum);
        for (int64_t c = 0; dlogits && c < classes; ++c) {
          const double share = log_input ? 0 : mass * ::exp(norm.log_probability(scores[c]));
          dlogits[row * classes + c] = counts ? static_cast<T>((share - target(c)) / *divisor) : 0;
        }
      },
      8 * classes);
  if (reduction == LossReduction::None) return;
  for_each(frame, 1, [=] PYCONV_SHARED(int64_t) {
    double sum = 0;
    for (int64_t row = 0; row < rows; ++row) sum += losses[row];
    *loss = static_cast<T>(sum / *divisor);
  });
}

Launch prepare_softmax(Call& call) {
  const SoftmaxCall softmax(call);
  return launch_real(call, softmax.x.dtype, softmax, run_softmax<float>, run_softmax<double>);
}

Launch prepare_cross_entropy(Call& call) {
  const CrossEntropyCall entropy(call);
  call.scratch_bytes = (entropy.rows + 1) * sizeof(double);
  return launch_real(call, entropy.logits.dtype, entropy, run_cross_entropy<float>, run_cross_entropy<double>);
}

}  // namespace

PYCONV_KERNEL(softmax, prepare_softmax);
PYCONV_KERNEL(cross_entropy, prepare_cross_entropy);

}  // namespace pyconv::PYCONV_TARGET
