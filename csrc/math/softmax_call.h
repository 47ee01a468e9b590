// The operands of `softmax` and `cross_entropy`, checked once for every back end.
#pragma once

#include "kernel.h"
#include "math/fault.h"
#include "math/layer_checks.h"

namespace pyconv {

struct SoftmaxCall {
  Operand x, y;
  int64_t rows, columns;
  bool log;

  explicit SoftmaxCall(const Call& call)
      : x(dense_tensor(call, "x", 2)),
        y(sized_tensor(call, "y", x.dtype, x.size())),
        rows(x.shape[0]),
        columns(x.shape[1]),
        log(call.integer("log") != 0) {}
};

enum class LossReduction : uint8_t { None, Mean, Sum };

// The labels and class weights of one run.
template <class T>
struct Targets {
  const int64_t* labels;
  const T* weight;
  int64_t rows, classes, ignore_index;

  PYCONV_SHARED bool counts(int64_t label) const { return (label != ignore_index) & (label >= 0) & (label < classes); }
  PYCONV_SHARED double weight_of(int64_t label) const { return weight ? weight[label] : 1; }

  // What the reduction divides by. Reports the first bad label.
  PYCONV_SHARED double checked_divisor(const Frame& frame, LossReduction reduction) const {
    int64_t counted = 0, ignored = 0;  // a loop without branches, which compilers vectorize
    for (int64_t row = 0; row < rows; ++row) counted += counts(labels[row]), ignored += labels[row] == ignore_index;
    for (int64_t row = 0; counted + ignored < rows && row < rows; ++row)
      if (!counts(labels[row]) && labels[row] != ignore_index) raise_fault(frame, labels[row], classes);
    if (reduction != LossReduction::Mean) return 1;
    if (!weight) return static_cast<double>(counted);
    double sum = 0;
    for (int64_t row = 0; row < rows; ++row) sum += counts(labels[row]) ? weight[labels[row]] : 0;
    return sum;
  }
};

// A row's target is t[c] = weight[c] * (smoothing / classes + (1 - smoothing) * (c == label)). Its loss is
// -sum(t * log p), and its gradient sum(t) * p - t. A mean divides both by the sum of weight[label].
struct CrossEntropyCall {
  Operand logits, labels, weight, loss, dlogits;
  int64_t rows, classes, ignore_index;
  LossReduction reduction;
  bool log_input;
  int smoothing;  // in Frame::scalars

  explicit CrossEntropyCall(Call& call)
      : logits(dense_tensor(call, "logits", 2)),
        rows(logits.shape[0]),
        classes(logits.shape[1]),
        ignore_index(call.integer("ignore_index")),
        reduction(call.choice<LossReduction>("reduction", {"none", "mean", "sum"})),
        log_input(call.integer("log_input") != 0),
        smoothing(call.scalar("smoothing")) {
    labels = sized_tensor(call, "labels", DType::Int64, rows);
    weight = sized_optional(call, "weight", logits.dtype, classes);
    loss = sized_tensor(call, "loss", logits.dtype, reduction == LossReduction::None ? rows : 1);
    dlogits = sized_optional(call, "dlogits", logits.dtype, logits.size());
    call.may_fault = true;
  }

  template <class T>
  Targets<T> targets(const Frame& frame) const {
    return {frame.data<int64_t>(labels), frame.data<T>(weight), rows, classes, ignore_index};
  }
};

}  // namespace pyconv
