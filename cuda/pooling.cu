// Pooling over windows of up to 256 taps: a thread a pack of channels, at memory bandwidth. The gradient gathers, so it
// needs no atomics.
#include "cuda/gate.h"
#include "cuda/launch.h"
#include "math/pool_call.h"

namespace pyconv::PYCONV_GPU {
namespace {

// One thread for each pack of the map that is written.
template <int V, bool Backward>
struct Pool {
  static constexpr int kThreads = 128;

  Map map, pooled;
  uint8_t* winners;
  Window window;
  Divisor packs, columns, rows;
  int count;
  Gate gate;

  PYCONV_DEVICE void operator()() const {
    const int index = blockIdx.x * kThreads + threadIdx.x;
    if (index >= count) return;
    int n = index;
    const int c = packs.split(n) * V, column = columns.split(n), row = rows.split(n);
    if constexpr (Backward) {
      const Floats<V> kept = gate ? gate.read<V>(index * V) : Floats<V>{};
      map.write(index * V, gate.passed(kept, gather(n, row, column, c)));
    } else {
      const Pooled<V> result = reduce(n, window.rows.taps(row), window.columns.taps(column), c);
      pooled.write(index * V, result.value);
      if (winners) store(winners + index * V, result.winner);
    }
  }

  PYCONV_DEVICE Pooled<V> reduce(int n, const Taps& row, const Taps& column, int c) const {
    const int H = int(window.rows.input), W = int(window.columns.input);
    Pooled<V> result;
    result.start(int(window.winner(row.begin, column.begin)), splat<V>(window.max ? -INFINITY : 0));
    for (int r = int(row.begin); r < row.end; ++r) {
      for (int s = int(column.begin); s < column.end; ++s) {
        const int h = int(row.origin + r * window.rows.dilation), w = int(column.origin + s * window.columns.dilation);
        result.add(window.max, int(window.winner(r, s)), map.read<V>(((n * H + h) * W + w) * packs.value * V + c));
      }
    }
    if (!window.max) result.value = result.value * share(row, column);
    return result;
  }

  PYCONV_DEVICE Floats<V> gather(int n, int h, int w, int c) const {
    const int P = int(window.rows.output), Q = int(window.columns.output);
    const Interval down = window.rows.windows(h), across = window.columns.windows(w);
    Floats<V> sum = {};
    for (int p = int(down.begin); p < down.end; ++p) {
      for (int q = int(across.begin); q < across.end; ++q) {
        const Taps row = window.rows.taps(p), column = window.columns.taps(q);
        const int64_t r = window.rows.tap_at(row, h), s = window.columns.tap_at(column, w);
        if (r < 0 || s < 0) continue;
        const int at = ((n * P + p) * Q + q) * packs.value * V + c;
        const Floats<V> dy = pooled.read<V>(at);
        sum = sum + (window.max ? where_winner(load<V>(winners + at), int(window.winner(r, s)), dy)
                                : dy * share(row, column));
      }
    }
    return sum;
  }

  PYCONV_DEVICE Floats<V> share(const Taps& row, const Taps& column) const {
    return splat<V>(1 / static_cast<float>(window.count(row, column)));
  }
};

template <class Kernel, int V>
Launch plan_pool(const PoolCall& pool, const Operand& written, const GateCall& gate) {
  return [=](const Frame& frame) {
    const int count = static_cast<int>(written.size() / V);
    launch(frame, ceil_div(count, Kernel::kThreads),
           Kernel{Map(frame, pool.map), Map(frame, pool.pooled), frame.data<uint8_t>(pool.winners), pool.window,
                  pool.channels / V, written.shape[2], written.shape[1], count, Gate(frame, gate)});
  };
}

template <bool Backward>
Launch prepare_pool(Call& call) {
  const PoolCall pool =
      parse_maps<PoolCall>(call, {{Backward ? "dx" : "x", &PoolCall::map}, {Backward ? "dy" : "y", &PoolCall::pooled}},
                           Backward ? PoolCall::grad : PoolCall::forward);
  const int64_t taps = pool.window.rows.kernel * pool.window.columns.kernel;
  if (!is_narrow_float(pool.map.dtype) || !is_small(pool.map) || !is_small(pool.pooled) || pool.indices || taps > 256) {
    return {};
  }
  const Operand& written = Backward ? pool.map : pool.pooled;
  const GateCall gate(call, written);
  const bool packed = pool.channels % 4 == 0 && are_aligned({pool.map, pool.pooled, pool.winners, gate});
  return packed ? plan_pool<Pool<4, Backward>, 4>(pool, written, gate)
                : plan_pool<Pool<1, Backward>, 1>(pool, written, gate);
}

}  // namespace

PYCONV_KERNEL(pool_forward, prepare_pool<false>);
PYCONV_KERNEL(pool_grad, prepare_pool<true>);

}  // namespace pyconv::PYCONV_GPU
