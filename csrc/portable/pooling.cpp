// Max and average pooling over any window: one work item a result. The gradient gathers, so it needs no atomics.
#include <cmath>

#include "math/pool_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// Winners are bytes or, for large windows, 32-bit integers.
struct PoolWinners {
  uint8_t* narrow;
  int32_t* wide;

  PoolWinners(const Frame& frame, const Operand& winners)
      : narrow(winners.dtype == DType::UInt8 ? frame.data<uint8_t>(winners) : nullptr),
        wide(winners.dtype == DType::Int32 ? frame.data<int32_t>(winners) : nullptr) {}

  PYCONV_SHARED int64_t get(int64_t i) const { return narrow ? narrow[i] : wide[i]; }
  PYCONV_SHARED void set(int64_t i, int64_t tap) const {
    if (narrow) narrow[i] = static_cast<uint8_t>(tap);
    if (wide) wide[i] = static_cast<int32_t>(tap);
  }
};

template <class T>
void run_pool_forward(const Frame& frame, const PoolCall& pool) {
  const T* x = frame.data<T>(pool.map);
  T* y = frame.data<T>(pool.pooled);
  int64_t* indices = frame.data<int64_t>(pool.indices);
  const PoolWinners winners(frame, pool.winners);
  const Window window = pool.window;
  const int64_t C = pool.channels, H = window.rows.input, W = window.columns.input;
  const int64_t P = window.rows.output, Q = window.columns.output;
  for_each(frame, pool.pooled.size(), [=] PYCONV_SHARED(int64_t i) {
    const Taps row = window.rows.taps(i / C / Q % P), column = window.columns.taps(i / C % Q);
    const T* plane = x + i / C / Q / P * H * W * C + i % C;
    const auto position = [&](int64_t r, int64_t s) {
      return (row.origin + r * window.rows.dilation) * W + column.origin + s * window.columns.dilation;
    };
    double sum = 0;
    T best = -INFINITY;
    int64_t best_r = row.begin, best_s = column.begin;
    for (int64_t r = row.begin; r < row.end; ++r)
      for (int64_t s = column.begin; s < column.end; ++s) {
        const T value = plane[position(r, s) * C];
        if (!window.max)
          sum += value;
        else if (value > best || value != value)
          best = value, best_r = r, best_s = s;
      }
    y[i] = window.max ? best : static_cast<T>(sum / window.count(row, column));
    winners.set(i, window.winner(best_r, best_s));
    if (indices) indices[i] = position(best_r, best_s);
  });
}

template <class T>
void run_pool_grad(const Frame& frame, const PoolCall& pool) {
  const T* dy = frame.data<T>(pool.pooled);
  T* dx = frame.data<T>(pool.map);
  const PoolWinners winners(frame, pool.winners);
  const Window window = pool.window;
  const int64_t C = pool.channels, H = window.rows.input, W = window.columns.input;
  const int64_t P = window.rows.output, Q = window.columns.output;
  for_each(frame, pool.map.size(), [=] PYCONV_SHARED(int64_t i) {
    const int64_t w = i / C % W, h = i / C / W % H, n = i / C / W / H;
    const Interval rows = window.rows.windows(h), columns = window.columns.windows(w);
    T sum = 0;
    for (int64_t p = rows.begin; p < rows.end; ++p)
      for (int64_t q = columns.begin; q < columns.end; ++q) {
        const Taps row = window.rows.taps(p), column = window.columns.taps(q);
        const int64_t r = window.rows.tap_at(row, h), s = window.columns.tap_at(column, w);
        const int64_t at = ((n * P + p) * Q + q) * C + i % C;
        if (r < 0 || s < 0) continue;
        if (!window.max)
          sum += dy[at] / static_cast<T>(window.count(row, column));
        else if (winners.get(at) == window.winner(r, s))
          sum += dy[at];
      }
    dx[i] = sum;
  });
}

Launch prepare_pool_forward(Call& call) {
  const PoolCall pool = PoolCall::forward(call);
  return launch_real(call, pool.map.dtype, pool, run_pool_forward<float>, run_pool_forward<double>);
}

Launch prepare_pool_grad(Call& call) {
  const PoolCall pool = PoolCall::grad(call);
  return launch_real(call, pool.map.dtype, pool, run_pool_grad<float>, run_pool_grad<double>);
}

}  // namespace

PYCONV_KERNEL(pool_forward, prepare_pool_forward);
PYCONV_KERNEL(pool_grad, prepare_pool_grad);

}  // namespace pyconv::PYCONV_TARGET
