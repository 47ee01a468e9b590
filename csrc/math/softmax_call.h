// The operands of `softmax` and `cross_entropy`, checked once for every back end.
#pragma once

#include "kernel.h"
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

enum class Reduction : uint8_t { None, Mean, Sum };

// A row's target is t[c] = weight[c] * (smoothing / classes + (1 - smoothing) * (c == label)). Its loss is
// -sum(t * log p), and its gradient sum(t) * p - t. A mean divides both by the sum of weight[label].
struct CrossEntropyCall {
  Operand logits, labels, weight, loss, dlogits;
  int64_t rows, classes, ignore_index;
  Reduction reduction;
  bool log_input;
  int smoothing;  // in Frame::scalars

  explicit CrossEntropyCall(Call& call)
      : logits(dense_tensor(call, "logits", 2)),
        rows(logits.shape[0]),
        classes(logits.shape[1]),
        ignore_index(call.integer("ignore_index")),
        log_input(call.integer("log_input") != 0),
        smoothing(call.scalar("smoothing")) {
    const std::string& name = call.text("reduction");
    call.require(name == "none" || name == "mean" || name == "sum", "reduction must be none, mean or sum");
    reduction = name == "none" ? Reduction::None : name == "mean" ? Reduction::Mean : Reduction::Sum;
    labels = sized_tensor(call, "labels", DType::Int64, rows);
    weight = sized_optional(call, "weight", logits.dtype, classes);
    loss = sized_tensor(call, "loss", logits.dtype, reduction == Reduction::None ? rows : 1);
    dlogits = sized_optional(call, "dlogits", logits.dtype, logits.size());
    call.may_fault = true;
  }
};

}  // namespace pyconv
