// `unit_rows` divides each row by its Euclidean length while the row is still in cache. Limited by memory.
#include <cmath>

#include "cpu/sweep.h"
#include "cpu/vectors.h"
#include "math/layer_checks.h"

namespace pyconv::PYCONV_TARGET {
namespace {

float length_of(const float* row, int64_t columns) {
  double total = 0;
  for (int64_t begin = 0; begin < columns; begin += 64 * kLanes) {  // few enough terms to add in float32
    Vec sums{}, others{};
    for_vectors(begin, std::min(columns, begin + 64 * kLanes), [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
      const Vec x = load(row + c, lanes);
      sums = fma(x, x, std::exchange(others, sums));  // in turns, so that each waits half as long
    });
    total += sum_lanes(sums + others);
  }
  return std::sqrt(float(total));
}

Launch prepare_unit_rows(Call& call) {
  const Operand x = dense_tensor(call, "x", 2);
  call.require(x.dtype == DType::Float32, "x must be float32");
  const int64_t rows = x.shape[0], columns = x.shape[1];
  const Operand y = sized_tensor(call, "y", x.dtype, x.size()),
                divisors = sized_tensor(call, "divisors", x.dtype, rows);
  const int least = call.scalar("least");
  call.keep_denormals = true;
  return [=](const Frame& frame) {
    parallel_sweep(rows, 16384 / (columns + 64), columns * sizeof(float), [&](int64_t begin, int64_t end) {
      const float* from = frame.data<float>(x) + begin * columns;
      float* to = frame.data<float>(y) + begin * columns;
      for (int64_t row = begin; row < end; ++row, from += columns, to += columns) {
        const float divisor = std::max(length_of(from, columns), float(frame.scalars[least]));  // keeps a NaN length
        frame.data<float>(divisors)[row] = divisor;
        for_vectors(0, columns, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
          prefetch(from, c + kAhead);
          store(to + c, load(from + c, lanes) / divisor, lanes);
        });
      }
    });
  };
}

}  // namespace

PYCONV_KERNEL(unit_rows, prepare_unit_rows);

}  // namespace pyconv::PYCONV_TARGET
