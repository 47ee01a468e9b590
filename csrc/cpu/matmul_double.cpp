// Matrix products in float64, which is rare enough for one tile shape and no special cases. A task packs a panel of
// the right operand, block by block along the depth, and runs its rows over it.
#include "cpu/matmul_double.h"

#include "cpu/pack.h"
#include "cpu/tasks.h"

namespace pyconv::PYCONV_TARGET {
namespace {

typedef double Doubles __attribute__((vector_size(sizeof(Vec))));

constexpr int kRows = tile_rows(kTileVectors), kColumns = kPanel / 2;
constexpr int64_t kDepthBlock = 512, kTaskRows = 64 * kRows;

// Missing rows repeat the last.
void multiply_tile(const double* a, const int64_t* strides, int rows, int64_t depth, const Doubles* panel,
                   double (&result)[kRows][kColumns]) {
  Doubles sums[kRows][kTileVectors];
  const double* left[kRows];
  PYCONV_EACH(i, kRows) {
    left[i] = a + std::min(i, rows - 1) * strides[1];
    PYCONV_EACH(j, kTileVectors) sums[i][j] = Doubles{};
  }
  for (int64_t k = 0, at = 0; k < depth; ++k, at += strides[2], panel += kTileVectors)
    PYCONV_EACH(i, kRows) PYCONV_EACH(j, kTileVectors) sums[i][j] += left[i][at] * panel[j];
  PYCONV_EACH(i, kRows) PYCONV_EACH(j, kTileVectors) memcpy(&result[i][j * kLanes / 2], &sums[i][j], sizeof(Doubles));
}

}  // namespace

Launch prepare_double_matmul(Call& call, const MatmulCall& op, const Activation& activation) {
  if (op.M < 4 || op.N < 4 || op.M * op.N * op.K < 4096) return {};
  const int threads = threads_for(call, 2.0 * op.B * op.M * op.K * op.N);
  const int64_t panels = ceil_div(op.N, kColumns);
  const int64_t parts = std::min(op.M, std::max(ceil_div(op.M, kTaskRows), ceil_div(threads, op.B * panels)));
  call.scratch_bytes = threads * kDepthBlock * kColumns * sizeof(double);
  return [=](const Frame& frame) {
    for_each_task(op.B * parts * panels, threads, [&](int64_t task, int thread) {
      const int64_t item = task / panels / parts, column = task % panels * kColumns;
      const int64_t columns = std::min<int64_t>(kColumns, op.N - column);
      const Range rows = share(op.M, task / panels % parts, parts);
      const double *a = frame.data<double>(op.a) + item * op.a.strides[0], *bias = frame.data<double>(op.bias);
      const double* b = frame.data<double>(op.b) + item * op.b.strides[0] + column * op.b.strides[2];
      double* const c = frame.data<double>(op.c) + item * op.M * op.N + column;
      double* const panel = static_cast<double*>(frame.scratch) + thread * kDepthBlock * kColumns;
      for (int64_t first = 0; first < op.K; first += kDepthBlock) {
        const int64_t depth = std::min(kDepthBlock, op.K - first);
        for (int64_t k = 0; k < depth; ++k)
          for (int64_t j = 0; j < kColumns; ++j)
            panel[k * kColumns + j] = j < columns ? b[(first + k) * op.b.strides[1] + j * op.b.strides[2]] : 0;
        for (int64_t row = rows.begin; row < rows.end; row += kRows) {
          const int count = std::min<int64_t>(kRows, rows.end - row);
          double sums[kRows][kColumns];
          multiply_tile(a + row * op.a.strides[1] + first * op.a.strides[2], op.a.strides, count, depth,
                        reinterpret_cast<const Doubles*>(panel), sums);
          for (int i = 0; i < count; ++i) {
            double* const to = c + (row + i) * op.N;
            for (int64_t j = 0; j < columns; ++j) to[j] = sums[i][j] + (first ? to[j] : bias ? bias[column + j] : 0);
          }
        }
      }
      for (int64_t row = rows.begin; activation.kind != Activation::kNone && row < rows.end; ++row)
        for (int64_t j = 0; j < columns; ++j) c[row * op.N + j] = activate(activation, c[row * op.N + j]);
    });
  };
}

}  // namespace pyconv::PYCONV_TARGET
