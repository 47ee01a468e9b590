// Cross-entropy with its gradient. Threads share the rows, and a row stays in cache for its three passes: maximum,
// exponentials, scaling. The exponentials are the limit.
#include "cpu/exponentials.h"
#include "cpu/planes.h"
#include "math/softmax_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// Rows too short to fill a vector are transposed, so that each lane has a row of its own.
struct ShortRows {
  static constexpr int kRows = 128, kColumns = kLanes * 3 / 4;

  int64_t count, columns;
  float inputs[kColumns][kRows];
  float planes[kColumns][kRows];  // the probabilities
  float top[kRows], sum[kRows];
  PlaneCopier copy{DType::Float32, DType::Float32};

  ShortRows(const float* x, int64_t rows, int64_t columns) : count(std::min<int64_t>(rows, kRows)), columns(columns) {
    copy(x, inputs, {columns, count, 1, columns, kRows, 1});
    for (int64_t c = 0; c < columns; ++c) std::fill(inputs[c] + count, inputs[c] + round_up(count, kLanes), 0.f);
    for (int64_t row = 0; row < count; row += kLanes) {
      Vec tops = splat(-INFINITY), sums{};
      for (int64_t c = 0; c < columns; ++c) tops = max(load(inputs[c] + row), tops);
      for (int64_t c = 0; c < columns; ++c) {
        const Vec power = exp(load(inputs[c] + row) - tops);
        store(planes[c] + row, power);
        sums += power;
      }
      const Vec factor = 1 / sums;
      for (int64_t c = 0; c < columns; ++c) store(planes[c] + row, load(planes[c] + row) * factor);
      store(top + row, tops);
      store(sum + row, sums);
    }
  }

  void write(float* y) const { copy(planes, y, {count, columns, 1, kRows, columns, 1}); }
};

int64_t row_grain(int64_t columns) { return 4096 / (columns + 48); }

// Returns the loss of a row that counts, and stores its gradient times `scale` unless `grad` is null.
float entropy_row(const Targets<float>& targets, const float* logits, int64_t label, float smoothing, bool log_input,
                  float scale, float* grad) {
  const int64_t classes = targets.classes;
  const RowSum norm = log_input ? RowSum{0, 1} : exponentiate(logits, classes, grad);
  const float log_sum = std::log(norm.sum), own = float(targets.weight_of(label)) * (1 - smoothing);
  const auto spread = [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
    return (targets.weight ? load(targets.weight + c, lanes) : splat(1)) * (smoothing / classes);
  };
  float loss = own * (log_sum - (logits[label] - norm.top)), mass = own;
  if (smoothing != 0) {
    Vec losses{}, masses{};
    for_vectors(0, classes, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
      const Vec target = lane_numbers() < lanes ? spread(c, lanes) : Vec{};
      losses += target * (log_sum - (load(logits + c, lanes) - norm.top));
      masses += target;
    });
    loss += sum_lanes(losses), mass += sum_lanes(masses);
  }
  if (!grad) return loss;
  for_vectors(0, classes, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
    const Vec share = log_input ? Vec{} : load(grad + c, lanes) * (mass / norm.sum);
    const Vec target = spread(c, lanes) + (lane_numbers() == int(label - c) ? splat(own) : Vec{});
    store(grad + c, (share - target) * scale, lanes);
  });
  return loss;
}

// The same for up to ShortRows::kRows rows from `first` on, without smoothing.
void entropy_of_short_rows(const Targets<float> targets, const float* logits, int64_t first, int64_t count, float scale,
                           float* losses, float* dlogits) {
  const int64_t classes = targets.classes;
  logits += first * classes;
  ShortRows rows(logits, count, classes);
  const int64_t* given = targets.labels + first;
  float labels[ShortRows::kRows], weights[ShortRows::kRows];  // a row that does not count has the label -1
  for (int64_t row = 0; row < rows.count; ++row) labels[row] = float(targets.counts(given[row]) ? int(given[row]) : -1);
  for (int64_t row = 0; targets.weight && row < rows.count; ++row)
    weights[row] = targets.weight[std::max(int(labels[row]), 0)];
  for_vectors(0, rows.count, [&](int64_t row, int lanes) PYCONV_LOOP_BODY {
    const Vec label = load(labels + row, lanes), own = targets.weight ? load(weights + row, lanes) : splat(1);
    const Vec factor = label < 0 ? Vec{} : own * scale;
    Vec logit{};
    for (int64_t c = 0; c < classes; ++c) {
      const Vec p = load(rows.planes[c] + row);
      logit = label == float(c) ? load(rows.inputs[c] + row) : logit;
      store(rows.planes[c] + row, factor == 0 ? Vec{} : (label == float(c) ? p - 1 : p) * factor);
    }
    const Vec loss = own * (log(load(rows.sum + row)) - (logit - load(rows.top + row)));
    store(losses + first + row, label < 0 ? Vec{} : loss, lanes);
  });
  if (dlogits) rows.write(dlogits + first * classes);
}

Launch prepare_cross_entropy(Call& call) {
  const CrossEntropyCall entropy(call);
  if (entropy.logits.dtype != DType::Float32 || entropy.classes > kLongestSoftmax) return {};
  call.scratch_bytes = entropy.rows * sizeof(float);
  return [=](const Frame& frame) {
    const Targets<float> targets = entropy.targets<float>(frame);
    const double divisor = targets.checked_divisor(frame, entropy.reduction);
    const float* logits = frame.data<float>(entropy.logits);
    float *loss = frame.data<float>(entropy.loss), *dlogits = frame.data<float>(entropy.dlogits);
    float* losses = entropy.reduction == LossReduction::None ? loss : static_cast<float*>(frame.scratch);
    const float smoothing = float(frame.scalars[entropy.smoothing]), scale = float(1 / divisor);
    const int64_t classes = entropy.classes;
    parallel_for(entropy.rows, row_grain(classes), [&](int64_t begin, int64_t end) {
      if (classes <= ShortRows::kColumns && smoothing == 0 && !entropy.log_input) {
        for (int64_t row = begin; row < end; row += ShortRows::kRows)
          entropy_of_short_rows(targets, logits, row, end - row, scale, losses, dlogits);
        return;
      }
      for (int64_t row = begin; row < end; ++row) {
        float* grad = dlogits ? dlogits + row * classes : nullptr;
        const int64_t label = targets.labels[row];
        if (targets.counts(label)) {
          losses[row] = entropy_row(targets, logits + row * classes, label, smoothing, entropy.log_input, scale, grad);
        } else {
          losses[row] = 0;
          if (grad) std::fill_n(grad, classes, 0.f);
        }
      }
    });
    if (entropy.reduction == LossReduction::None) return;
    double sum = 0;
    for_vectors(0, entropy.rows, [&](int64_t row, int lanes) { sum += sum_lanes(load(losses + row, lanes)); });
    *loss = float(sum / divisor);
  };
}

}  // namespace

PYCONV_KERNEL(cross_entropy, prepare_cross_entropy);

}  // namespace pyconv::PYCONV_TARGET
