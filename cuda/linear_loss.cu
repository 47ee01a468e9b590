// A classifier's last layer, its cross-entropy, and the layer's input gradient, in true float32. A block takes one row:
// a warp for each logit, then one warp for the loss, then a thread for each pack of the gradient. Every block reads all
// the weights from the cache, so this suits small layers, where launches and latency are the limit.
#include "cuda/epilogue.h"
#include "cuda/launch.h"
#include "cuda/parts.h"
#include "cuda/row_loss.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int kMostClasses = 1024;

template <int V>
struct LinearLoss {
  static constexpr int kThreads = 512, kWarps = kThreads / kWarp;

  Map x, w, bias, rounding;
  RowLoss row_loss;
  float *logits, *losses, *dlogits;
  Map dx;
  Gate gate;
  int depth;
  bool mean;

  static size_t shared_bytes(int classes) { return sizeof(double) + 2 * classes * sizeof(float); }

  PYCONV_DEVICE void operator()() const {
    const int row = blockIdx.x, warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    const int classes = row_loss.teams.columns;
    double* divisor = shared_memory<double>();
    float *scores = reinterpret_cast<float*>(divisor + 1), *grads = scores + classes;

    if (warp == kWarps - 1) {
      const double sum = mean ? sum_over_lanes(row_loss.sum_weights(lane, kWarp)) : 1;
      if (lane == 0) *divisor = sum;
    }
    for (int c = warp; c < classes; c += kWarps) {
      const float logit = dot(row * depth, c * depth, lane) + (bias ? bias.get(c) : 0);
      if (lane == 0) logits[row * classes + c] = logit, scores[c] = rounding.rounded(logit);
    }
    __syncthreads();
    if (warp == 0) {
      const float loss = row_loss(row, scores, grads, static_cast<float>(1 / *divisor));
      if (lane == 0) losses[row] = static_cast<float>(loss / *divisor);
      for (int c = lane; c < classes; c += kWarp) {
        if (dlogits) dlogits[row * classes + c] = grads[c];
        grads[c] = rounding.rounded(grads[c]);
      }
    }
    __syncthreads();
    for (int d = threadIdx.x * V; dx && d < depth; d += kThreads * V) {
      const Floats<V> kept = gate ? gate.read<V>(row * depth + d) : Floats<V>{};
      Floats<V> sum = {};
      PYCONV_UNROLL_4
      for (int c = 0; c < classes; ++c) sum = sum + splat<V>(grads[c]) * w.read<V>(c * depth + d);
      dx.write(row * depth + d, gate.passed(kept, sum));
    }
  }

  PYCONV_DEVICE float dot(int x_start, int w_start, int lane) const {
    Floats<V> sums = {};
    if (x.type == DType::Float32 && w.type == DType::Float32) {  // on its own, so that the loads wait together
      const float *left = static_cast<const float*>(x.data) + x_start,
                  *right = static_cast<const float*>(w.data) + w_start;
      PYCONV_UNROLL_4
      for (int d = lane * V; d < depth; d += kWarp * V) sums = sums + load<V>(left + d) * load<V>(right + d);
    } else {
      for (int d = lane * V; d < depth; d += kWarp * V) sums = sums + x.read<V>(x_start + d) * w.read<V>(w_start + d);
    }
    float sum = 0;
    PYCONV_LANEWISE(sum += sums[i]);
    return sum_over_lanes(sum);
  }
};

struct LinearLossCall {
  Operand x, w, bias, dx;
  GateCall gate;
  CrossEntropyCall entropy;
  bool mean;
  DType rounding;

  // The loss comes row by row, each divided as the reduction asks, so that no block waits for another.
  static CrossEntropyCall parse_entropy(Call& call) {
    Call by_row = call;
    by_row.attributes["reduction"] = std::string("none");
    call.may_fault = true;
    return CrossEntropyCall(by_row);
  }

  explicit LinearLossCall(Call& call)
      : x(dense_tensor(call, "x", 2)),
        w(dense_tensor(call, "w", 2)),
        bias(call.optional("bias")),
        dx(call.optional("dx")),
        gate(call, dx),
        entropy(parse_entropy(call)),
        mean(call.text("reduction") == "mean"),
        rounding(parse_rounding(call)) {
    const auto holds = [](const Operand& map, int64_t size) {
      return !map || (map.dense() && map.size() == size && is_narrow_float(map.dtype) && is_small(map));
    };
    const int64_t rows = entropy.rows, classes = entropy.classes, depth = x.shape[1];
    call.require(holds(x, rows * depth) && holds(w, classes * depth) && holds(bias, classes) && holds(dx, rows * depth),
                 "x, w, bias and dx must be dense floats of up to 32 bits, in sizes that suit the logits");
    call.require(entropy.logits.dtype == DType::Float32 && is_small(entropy.logits) && classes <= kMostClasses,
                 "the logits must be float32, of up to 1024 classes");
  }
};

template <int V>
Launch plan_linear_loss(const LinearLossCall& layer) {
  return [=](const Frame& frame) {
    const CrossEntropyCall& entropy = layer.entropy;
    Teams teams(entropy.rows, entropy.classes);
    teams.size = kWarp;
    const RowLoss row_loss{entropy.targets<float>(frame), frame.scalars + entropy.smoothing, teams, entropy.log_input};
    check_labels(frame, entropy);
    launch(frame, teams.rows,
           LinearLoss<V>{Map(frame, layer.x), Map(frame, layer.w), Map(frame, layer.bias), Map(layer.rounding),
                         row_loss, frame.data<float>(entropy.logits), frame.data<float>(entropy.loss),
                         frame.data<float>(entropy.dlogits), Map(frame, layer.dx), Gate(frame, layer.gate),
                         static_cast<int>(layer.x.shape[1]), layer.mean},
           LinearLoss<V>::shared_bytes(teams.columns));
  };
}

Launch prepare_linear_loss(Call& call) {
  const LinearLossCall layer(call);
  const bool packed = layer.x.shape[1] % 4 == 0 && are_aligned({layer.x, layer.w, layer.dx, layer.gate});
  return packed ? plan_linear_loss<4>(layer) : plan_linear_loss<1>(layer);
}

}  // namespace

PYCONV_KERNEL(linear_loss, prepare_linear_loss);

}  // namespace pyconv::PYCONV_GPU
