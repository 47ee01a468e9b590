// Softmax, and cross-entropy fused with its gradient. The rows are short, so latency is the limit: a usual batch is one
// block and one launch.
#include "cuda/launch.h"
#include "cuda/row_loss.h"

namespace pyconv::PYCONV_GPU {
namespace {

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

  RowLoss row_loss;
  const float* logits;
  float *loss, *dlogits;
  double *block_weights, *block_losses;
  LossReduction reduction;
  int blocks, phases;

  PYCONV_DEVICE void operator()() const {
    if (phases & kWeights)
      keep(block_weights, row_loss.sum_weights(blockIdx.x * kThreads + threadIdx.x, blocks * kThreads));
    if (phases == kWeights) return;
    const double divisor = reduction == LossReduction::Mean ? total(block_weights) : 1;
    if (phases & kRows) {
      double sum = 0;
      row_loss.teams.for_rows(
          [&](int row, bool idle) { sum += finish_row(row, idle, static_cast<float>(1 / divisor)); });
      keep(block_losses, sum);
    }
    if (!(phases & kTotal) || reduction == LossReduction::None) return;
    const double sum = total(block_losses);
    if (threadIdx.x == 0) *loss = static_cast<float>(sum / divisor);
  }

  // The team's first member returns the loss, and the others 0.
  PYCONV_DEVICE float finish_row(int row, bool idle, float scale) const {
    const int first = row * row_loss.teams.columns;
    const float sum = row_loss(row, logits + first, dlogits && !idle ? dlogits + first : nullptr, scale);
    if (idle || row_loss.teams.member() != 0) return 0;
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
    check_labels(frame, entropy);
    const RowLoss row_loss{entropy.targets<float>(frame), frame.scalars + entropy.smoothing, teams, entropy.log_input};
    double* sums = static_cast<double*>(frame.scratch);
    const auto run = [&](int grid, int phases) {
      launch(frame, grid,
             CrossEntropy{row_loss, frame.data<float>(entropy.logits), frame.data<float>(entropy.loss),
                          frame.data<float>(entropy.dlogits), sums, sums + blocks, entropy.reduction, blocks, phases},
             CrossEntropy::kSharedBytes);
    };
    if (blocks == 1) return run(1, CrossEntropy::kWeights | CrossEntropy::kRows | CrossEntropy::kTotal);
    if (entropy.reduction == LossReduction::Mean) run(blocks, CrossEntropy::kWeights);
    run(blocks, CrossEntropy::kRows);
    if (entropy.reduction != LossReduction::None) run(1, CrossEntropy::kTotal);
  };
}

}  // namespace

void check_labels(const Frame& frame, const CrossEntropyCall& entropy) {
  Work check = make_work(static_cast<unsigned>(ceil_div(entropy.rows, CheckLabels::kThreads)),
                         CheckLabels{entropy.targets<float>(frame), frame});
  check.role = Work::kCheck, check.reads = {entropy.labels};
  submit(frame, std::move(check));
}

PYCONV_KERNEL(softmax, prepare_softmax);
PYCONV_KERNEL(cross_entropy, prepare_cross_entropy);

}  // namespace pyconv::PYCONV_GPU
