// Softmax, and cross-entropy fused with its gradient. A row belongs to a team of 1 to 32 lanes, which join their
// maxima and sums by shuffles. The rows are short, so latency is the limit: a usual batch is one block and one launch.
#include <cmath>

#include "cuda/launch.h"
#include "cuda/strips.h"
#include "math/fault.h"
#include "math/softmax_call.h"

namespace pyconv::PYCONV_GPU {
namespace {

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

struct Softmax {
  static constexpr int kThreads = Teams::kThreads;

  const float* x;
  float* y;
  Teams teams;
  bool log;

  PYCONV_DEVICE void operator()() const {
    teams.for_rows([&](int row, bool idle) {
      const int first = row * teams.columns;
      const LogNorm norm = LogNorm::of(x + first, teams);
      for (int c = teams.member(); !idle && c < teams.columns; c += teams.size) {
        const float value = norm.log_probability(x[first + c]);
        y[first + c] = log ? value : expf(value);
      }
    });
  }
};

// On its own, so that it can run at the start of the graph and the host need not wait for the forward pass.
struct CheckLabels {
  static constexpr int kThreads = 256;

  Targets<float> targets;
  Frame frame;

  PYCONV_DEVICE void operator()() const {
    const int row = blockIdx.x * kThreads + threadIdx.x;
    if (row >= targets.rows) return;
    const int64_t label = targets.labels[row];
    if (!targets.counts(label) && label != targets.ignore_index) raise_fault(frame, label, targets.classes);
  }
};

// Three phases, each needing sums over all blocks from the one before: one launch each, unless there is one block.
struct CrossEntropy {
  static constexpr int kThreads = Teams::kThreads, kMostBlocks = kThreads;
  static constexpr size_t kSharedBytes = kThreads / kWarp * sizeof(double);
  enum Phase { kWeights = 1, kRows = 2, kTotal = 4 };

  Targets<float> targets;
  const float* logits;
  float *loss, *dlogits;
  const double* smoothing;
  double *block_weights, *block_losses;
  Teams teams;
  LossReduction reduction;
  bool log_input;
  int blocks, phases;

  PYCONV_DEVICE void operator()() const {
    if (phases & kWeights) keep(block_weights, sum_weights());
    if (phases == kWeights) return;
    const double divisor = reduction == LossReduction::Mean ? total(block_weights) : 1;
    if (phases & kRows) {
      double sum = 0;
      teams.for_rows([&](int row, bool idle) { sum += row_loss(row, idle, static_cast<float>(1 / divisor)); });
      keep(block_losses, sum);
    }
    if (!(phases & kTotal) || reduction == LossReduction::None) return;
    const double sum = total(block_losses);
    if (threadIdx.x == 0) *loss = static_cast<float>(sum / divisor);
  }

  PYCONV_DEVICE double sum_weights() const {
    double sum = 0;
    for (int row = blockIdx.x * kThreads + threadIdx.x; row < teams.rows; row += gridDim.x * kThreads) {
      if (targets.counts(targets.labels[row])) sum += targets.weight_of(targets.labels[row]);
    }
    return sum;
  }

  // Writes the row's gradient. The team's first member returns the loss, and the others 0.
  PYCONV_DEVICE float row_loss(int row, bool idle, float scale) const {
    const int classes = teams.columns;
    const float* scores = logits + row * classes;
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
    if (idle) return 0;
    for (int c = teams.member(); dlogits && c < classes; c += teams.size) {
      const float log_p = norm.log_probability(scores[c]);
      // p - 1 would lose the digits of a confident row's gradient.
      const float grad = log_input    ? -target(c)
                         : c == label ? mass * expm1f(log_p) + (mass - target(c))
                                      : mass * expf(log_p) - target(c);
      dlogits[row * classes + c] = counts ? grad * scale : 0;
    }
    if (teams.member() != 0) return 0;
    if (reduction == LossReduction::None) loss[row] = sum;
    return sum;
  }

  PYCONV_DEVICE static double sum_over_block(double value) {
    double* warps = shared_memory<double>();
    value = sum_over_lanes(value);
    __syncthreads();  // the last sum has been read
    if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    double sum = 0;
    for (int warp = 0; warp < kThreads / kWarp; ++warp) sum += warps[warp];
    return sum;
  }

  // Thread 0 writes a lone block's sum and reads it back, so no barrier is needed between the two.
  PYCONV_DEVICE static void keep(double* block_sums, double value) {
    value = sum_over_block(value);
    if (threadIdx.x == 0) block_sums[blockIdx.x] = value;
  }

  PYCONV_DEVICE double total(const double* block_sums) const {
    return sum_over_block(static_cast<int>(threadIdx.x) < blocks ? block_sums[threadIdx.x] : 0);
  }
};

Launch prepare_softmax(Call& call) {
  const SoftmaxCall softmax(call);
  if (softmax.x.dtype != DType::Float32 || !is_small(softmax.x)) return {};
  const Teams teams(softmax.rows, softmax.columns);
  return [=](const Frame& frame) {
    launch(frame, least(ceil_div(teams.rows, teams.per_block()), 4096),
           Softmax{frame.data<float>(softmax.x), frame.data<float>(softmax.y), teams, softmax.log});
  };
}

Launch prepare_cross_entropy(Call& call) {
  const CrossEntropyCall entropy(call);
  if (entropy.logits.dtype != DType::Float32 || !is_small(entropy.logits)) return {};
  const Teams teams(entropy.rows, entropy.classes);
  const int wanted = ceil_div(teams.rows, teams.per_block());
  const int blocks = entropy.logits.size() <= 8192 ? 1 : least(wanted, int{CrossEntropy::kMostBlocks});
  call.scratch_bytes = 2 * blocks * sizeof(double);
  return [=](const Frame& frame) {
    const Targets<float> targets = entropy.targets<float>(frame);
    Work check = make_work(ceil_div(teams.rows, CheckLabels::kThreads), CheckLabels{targets, frame});
    check.role = Work::kCheck, check.reads = {entropy.labels};
    submit(frame, std::move(check));

    double* sums = static_cast<double*>(frame.scratch);
    const auto run = [&](int grid, int phases) {
      launch(frame, grid,
             CrossEntropy{targets, frame.data<float>(entropy.logits), frame.data<float>(entropy.loss),
                          frame.data<float>(entropy.dlogits), frame.scalars + entropy.smoothing, sums, sums + blocks,
                          teams, entropy.reduction, entropy.log_input, blocks, phases},
             CrossEntropy::kSharedBytes);
    };
    if (blocks == 1) return run(1, CrossEntropy::kWeights | CrossEntropy::kRows | CrossEntropy::kTotal);
    if (entropy.reduction == LossReduction::Mean) run(blocks, CrossEntropy::kWeights);
    run(blocks, CrossEntropy::kRows);
    if (entropy.reduction != LossReduction::None) run(1, CrossEntropy::kTotal);
  };
}

}  // namespace

PYCONV_KERNEL(softmax, prepare_softmax);
PYCONV_KERNEL(cross_entropy, prepare_cross_entropy);

}  // namespace pyconv::PYCONV_GPU
