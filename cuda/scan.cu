// Long cumulative sums, carried in 64 bits. A block is up to 32 columns wide and walks down one part of the rows: each
// thread sums eight, and a scan in shared memory tells it what came before. With several parts, a first launch takes
// their totals. Products stay with the portable kernel: a part's own product may overflow where the running one does
// not.
#include <algorithm>

#include "cuda/index.h"
#include "cuda/launch.h"
#include "math/layer_checks.h"

namespace pyconv::PYCONV_GPU {
namespace {

template <class T, class Total>
struct ScanParts {
  static constexpr int kThreads = 256, kRun = 8;

  int length, inner, width, part_length;
  Divisor strips, parts;
  const T* x;
  T* y;           // or null, to write `totals`
  Total* totals;  // [outer][part][inner]

  PYCONV_DEVICE void operator()() const {
    int outer = blockIdx.x;
    const int column = strips.split(outer) * width + threadIdx.x % width, part = parts.split(outer);
    const int row = threadIdx.x / width, height = kThreads / width, origin = outer * length * inner + column;
    const int begin = part * part_length, end = begin + least(part_length, length - begin);
    const int mine = column < inner ? end : 0, first_total = outer * parts.value * inner + column;
    Total sum = 0, carried = 0;
    if (!y) {
      PYCONV_UNROLL_4
      for (int i = begin + row; i < mine; i += height) sum += x[origin + i * inner];
      sum_before(sum, carried);
      if (row == 0 && mine) totals[first_total + part * inner] = carried;
      return;
    }
    for (int earlier = row; mine && earlier < part; earlier += height) sum += totals[first_total + earlier * inner];
    if (part > 0) sum_before(sum, carried);
    for (int top = begin; top < end; top += height * kRun) {
      const int first = top + row * kRun;
      Total running[kRun];
      sum = 0;
      PYCONV_UNROLL
      for (int i = 0; i < kRun; ++i) running[i] = sum += first + i < mine ? x[origin + (first + i) * inner] : 0;
      const Total before = sum_before(sum, carried);
      PYCONV_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (first + i < mine) y[origin + (first + i) * inner] = static_cast<T>(before + running[i]);
      }
    }
  }

  // `carried` plus the values of the threads above this one. Afterwards `carried` includes the whole column's.
  PYCONV_DEVICE Total sum_before(Total value, Total& carried) const {
    Total* shared = shared_memory<Total>();
    const int thread = threadIdx.x;
    for (int distance = width;; distance *= 2) {
      __syncthreads();
      shared[thread] = value;
      __syncthreads();
      if (distance == kThreads) break;
      if (thread >= distance) value += shared[thread - distance];
    }
    const Total before = carried + (thread >= width ? shared[thread - width] : 0);
    carried += shared[kThreads - width + thread % width];
    return before;
  }
};

template <class T, class Total>
Launch plan_scan(Call& call, const Operand& x, const Operand& y) {
  using Kernel = ScanParts<T, Total>;
  const int outer = int(x.shape[0]), length = int(x.shape[1]), inner = int(x.shape[2]);
  int width = 1;
  while (width < std::min(inner, int{kWarp})) width *= 2;
  const int strips = ceil_div(inner, width), turn = Kernel::kThreads / width * Kernel::kRun;
  const int wanted = std::max(4 * hardware(call.device).multiprocessors / (outer * strips), 1);
  const int part_length = ceil_div(ceil_div(length, wanted), turn) * turn, parts = ceil_div(length, part_length);
  call.scratch_bytes = parts > 1 ? size_t(outer) * parts * inner * sizeof(Total) : 0;
  return [=](const Frame& frame) {
    const auto run = [&](T* result) {
      launch(frame, outer * parts * strips,
             Kernel{length, inner, width, part_length, strips, parts, frame.data<T>(x), result,
                    static_cast<Total*>(frame.scratch)},
             Kernel::kThreads * sizeof(Total));
    };
    if (parts > 1) run(nullptr);
    run(frame.data<T>(y));
  };
}

Launch prepare_scan(Call& call) {
  const Operand x = dense_tensor(call, "x", 3), y = sized_tensor(call, "y", x.dtype, x.size());
  // A thread a column does well on short columns, and on enough neighbouring ones to fill the GPU.
  const bool wide = x.shape[2] >= kWarp && x.shape[0] * x.shape[2] >= 512 * hardware(call.device).multiprocessors;
  if (call.text("op") != "sum" || x.shape[1] < 256 || wide || !is_small(x)) return {};
  if (x.dtype == DType::Int64) return plan_scan<uint64_t, uint64_t>(call, x, y);
  if (x.dtype == DType::Float64) return plan_scan<double, double>(call, x, y);
  return x.dtype == DType::Float32 ? plan_scan<float, double>(call, x, y) : Launch{};
}

}  // namespace

PYCONV_KERNEL(scan, prepare_scan);

}  // namespace pyconv::PYCONV_GPU
