// Max and average pooling of channels-last maps over any window. Threads share the rows of the result, and each of its
// pixels is gathered up to four vectors of channels at a time, so that it is written once. Memory is the limit.
#include <cmath>
#include <vector>

#include "cpu/vectors.h"
#include "math/pool_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// Along one axis, a window that covers an input: its parts of the offset in dy and of the number of a winner.
struct Cover {
  int64_t offset, output;
  int winner;
};

// One axis's window arithmetic, done once.
struct AxisTable {
  std::vector<Taps> taps;  // of each output
  std::vector<Cover> covers;
  std::vector<int64_t> starts = {0};  // of each input's covers

  AxisTable(const WindowAxis& axis, bool with_covers, int64_t floats, int64_t winners) {
    for (int64_t i = 0; i < axis.output; ++i) taps.push_back(axis.taps(i));
    for (int64_t i = 0; with_covers && i < axis.input; ++i) {
      const Interval windows = axis.windows(i);
      for (int64_t j = windows.begin; j < windows.end; ++j)
        covers.push_back({j * floats, j, int((i - taps[j].origin) * winners)});
      starts.push_back(covers.size());
    }
  }
};

struct Pool {
  Window window;
  int64_t C;
  const Taps *row_taps, *column_taps;
  const Cover *row_covers, *column_covers;
  const int64_t *row_starts, *column_starts;
  float *map, *pooled;
  uint8_t* winners;
  bool wide;  // the winners are 32-bit integers

  PYCONV_INLINE IVec load_winners(int64_t at, int lanes) const {
    return wide ? IVec(load(reinterpret_cast<float*>(winners) + at, lanes)) : load_bytes(winners + at, lanes);
  }

  PYCONV_INLINE void store_winners(int64_t at, IVec taps, int lanes) const {
    wide ? store(reinterpret_cast<float*>(winners) + at, Vec(taps), lanes) : store_bytes(winners + at, taps, lanes);
  }
};

// The running maximum of a pooling window: the first of equals wins, and so does a NaN.
struct Contest {
  Vec best;
  IVec winner;

  PYCONV_INLINE void offer(Vec value, int tap) {
    const IVec wins = (value > best) | (value != value);
    winner = wins ? IVec{} + tap : winner;
    best = wins ? value : best;
  }
};

// Calls body(vectors, c, lanes) over the channels, with `vectors` a compile-time 1 to 4, of which the last has `lanes`.
template <class Body>
PYCONV_INLINE void for_channels(int64_t C, const Body& body) {
  for (int64_t c = 0; c < C; c += 4 * kLanes) {
    const int left = std::min<int64_t>(C - c, 4 * kLanes), lanes = (left - 1) % kLanes + 1;
    if (left > 3 * kLanes)
      body(std::integral_constant<int, 4>(), c, lanes);
    else if (left > 2 * kLanes)
      body(std::integral_constant<int, 3>(), c, lanes);
    else if (left > kLanes)
      body(std::integral_constant<int, 2>(), c, lanes);
    else
      body(std::integral_constant<int, 1>(), c, lanes);
  }
}

template <bool kMax>
void pool_rows(const Pool pool, Range rows) {
  const WindowAxis down = pool.window.rows, across = pool.window.columns;
  const int64_t C = pool.C, line = across.input * C, row_step = down.dilation * line, column_step = across.dilation * C;
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    const Taps row = pool.row_taps[index % down.output];
    const int64_t top = (index / down.output * down.input + row.origin) * line;
    for (int64_t q = 0; q < across.output; ++q) {
      const Taps column = pool.column_taps[q];
      const int64_t corner = top + column.origin * C, out = (index * across.output + q) * C;
      const float share = kMax ? 0 : 1.f / pool.window.count(row, column);
      const Contest start{splat(-INFINITY), IVec{} + int(pool.window.winner(row.begin, column.begin))};
      for_channels(C, [&](auto vectors, int64_t c, int last_lanes) PYCONV_LOOP_BODY {
        const auto lanes = [=](int v) { return v + 1 < vectors ? kLanes : last_lanes; };
        Contest contests[vectors];
        Vec totals[vectors] = {};
        for (Contest& contest : contests) contest = start;
        for (int64_t r = row.begin; r < row.end; ++r) {
          Vec sums[vectors] = {};  // by rows, so that a large window loses no accuracy
          for (int64_t s = column.begin; s < column.end; ++s) {
            const float* from = pool.map + (corner + r * row_step + s * column_step + c);
            for (int v = 0; v < vectors; ++v) {
              prefetch(from + v * kLanes, down.stride * line);
              const Vec value = load(from + v * kLanes, lanes(v));
              kMax ? contests[v].offer(value, int(pool.window.winner(r, s))) : void(sums[v] += value);
            }
          }
          for (int v = 0; v < vectors; ++v) totals[v] += sums[v];
        }
        for (int v = 0; v < vectors; ++v) {
          store(pool.pooled + out + c + v * kLanes, kMax ? contests[v].best : totals[v] * share, lanes(v));
          if (kMax && pool.winners) pool.store_winners(out + c + v * kLanes, contests[v].winner, lanes(v));
        }
      });
    }
  }
}

template <bool kMax>
void unpool_rows(const Pool pool, Range rows) {
  const WindowAxis down = pool.window.rows, across = pool.window.columns;
  const int64_t C = pool.C;
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    const int64_t h = index % down.input;
    const float* const gradient = pool.pooled;
    const int64_t image = index / down.input * down.output * across.output * C;
    const Cover *const above = pool.row_covers + pool.row_starts[h], *const above_end =
                                                                         pool.row_covers + pool.row_starts[h + 1];
    float* dx = pool.map + index * across.input * C;
    for (int64_t w = 0; w < across.input; ++w, dx += C) {
      const Cover *const beside = pool.column_covers + pool.column_starts[w], *const beside_end =
                                                                                  pool.column_covers +
                                                                                  pool.column_starts[w + 1];
      for_channels(C, [&](auto vectors, int64_t c, int last_lanes) PYCONV_LOOP_BODY {
        const auto lanes = [=](int v) { return v + 1 < vectors ? kLanes : last_lanes; };
        Vec sums[vectors] = {};
        for (const Cover* row = above; row != above_end; ++row) {
          for (const Cover* column = beside; column != beside_end; ++column) {
            const int64_t at = image + row->offset + column->offset + c;
            const float share =
                kMax ? 0 : 1.f / pool.window.count(pool.row_taps[row->output], pool.column_taps[column->output]);
            for (int v = 0; v < vectors; ++v) {
              const Vec dy = load(gradient + at + v * kLanes, lanes(v));
              if (kMax)
                sums[v] = pool.load_winners(at + v * kLanes, lanes(v)) == row->winner + column->winner ? sums[v] + dy
                                                                                                       : sums[v];
              else
                sums[v] += dy * share;
            }
          }
        }
        for (int v = 0; v < vectors; ++v) {
          prefetch_to_write(dx + c + v * kLanes, kAhead);
          store(dx + c + v * kLanes, sums[v], lanes(v));
        }
      });
    }
  }
}

// The gradient of windows that lie side by side, where each pixel of dy is read once. What they leave over gets zeros.
template <bool kMax>
void spread_rows(const Pool pool, Range rows) {
  const WindowAxis down = pool.window.rows, across = pool.window.columns;
  const int64_t C = pool.C, R = down.kernel, S = across.kernel, Q = across.output;
  const float share = 1.f / pool.window.count(pool.row_taps[0], pool.column_taps[0]);
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    const int64_t h = index % down.input, first = (index / down.input * down.output + h / R) * Q * C;
    const int first_tap = int(h % R * S);
    float *dx = pool.map + index * across.input * C, *const end = dx + across.input * C;
    for (int64_t at = first; h / R < down.output && at < first + Q * C; at += C, dx += S * C)
      for_vectors(0, C, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
        const Vec dy = load(pool.pooled + at + c, lanes);
        const IVec column = kMax ? pool.load_winners(at + c, lanes) - first_tap : IVec{};
        for (int s = 0; s < S; ++s) {
          prefetch_to_write(dx + s * C + c, kAhead);
          store(dx + s * C + c, kMax ? (column == s ? dy : Vec{}) : dy * share, lanes);
        }
      });
    std::fill(dx, end, 0.f);
  }
}

bool tiles(const WindowAxis& axis) {
  return !axis.adaptive && !axis.padding && axis.stride == axis.kernel && axis.output * axis.kernel <= axis.input;
}

Launch launch_rows(const Call& call, const PoolCall& pool, const Operand& result, void (*run)(Pool, Range)) {
  if (pool.map.dtype != DType::Float32 || pool.indices) return {};
  const int64_t rows = pool.batch * result.shape[1];
  const int threads = streaming_threads(pool.map.size(), call.threads);
  const bool gathers = run == unpool_rows<true> || run == unpool_rows<false>;
  const AxisTable down(pool.window.rows, gathers, pool.window.columns.output * pool.channels, pool.window.winner(1, 0));
  const AxisTable across(pool.window.columns, gathers, pool.channels, pool.window.winner(0, 1));
  return [=](const Frame& frame) {
    const Pool data{pool.window,
                    pool.channels,
                    down.taps.data(),
                    across.taps.data(),
                    down.covers.data(),
                    across.covers.data(),
                    down.starts.data(),
                    across.starts.data(),
                    frame.data<float>(pool.map),
                    frame.data<float>(pool.pooled),
                    frame.data<uint8_t>(pool.winners),
                    pool.winners.dtype == DType::Int32};
    parallel(threads, [&](int thread, int) { run(data, share(rows, thread, threads)); });
  };
}

Launch prepare_pool_forward(Call& call) {
  const PoolCall pool = PoolCall::forward(call);
  return launch_rows(call, pool, pool.pooled, pool.window.max ? pool_rows<true> : pool_rows<false>);
}

Launch prepare_pool_grad(Call& call) {
  const PoolCall pool = PoolCall::grad(call);
  if (pool.window.rows.dilation > 1 || pool.window.columns.dilation > 1) return {};
  if (tiles(pool.window.rows) && tiles(pool.window.columns))
    return launch_rows(call, pool, pool.map, pool.window.max ? spread_rows<true> : spread_rows<false>);
  return launch_rows(call, pool, pool.map, pool.window.max ? unpool_rows<true> : unpool_rows<false>);
}

}  // namespace

PYCONV_KERNEL(pool_forward, prepare_pool_forward);
PYCONV_KERNEL(pool_grad, prepare_pool_grad);

}  // namespace pyconv::PYCONV_TARGET
