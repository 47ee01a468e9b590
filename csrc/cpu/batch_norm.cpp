// Batch norm over channels-last maps, with its residual, activation and pool. Memory is the limit, so each pass reads
// its tensors once and in order. Passes alternate in direction, to begin on what the last one left in cache.
// Coefficients lie in tables that repeat the channels up to a whole number of vectors, so few channels waste no lanes.
#include <numeric>

#include "cpu/epilogue.h"
#include "cpu/simd_math.h"
#include "cpu/vectors.h"
#include "math/batch_norm_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// Cuts a map into lines, which the threads share. A line is as long as the tables or, behind a pool, a row of
// windows, which may be cut short by an odd edge.
struct Walk {
  int64_t size, H, W, C;
  bool pooled;
  int64_t width, lines, block_lines;
  int threads;

  Walk(const Call& call, const Operand& x, bool pooled)
      : size(x.size()), H(x.shape[1]), W(x.shape[2]), C(x.shape[3]), pooled(pooled) {
    const int64_t period = std::lcm<int64_t>(C, kLanes);
    width = pooled || period > 1024 ? C : std::min(round_up(256, period), size);
    lines = pooled ? x.shape[0] * ceil_div(H, 2) : ceil_div(size, width);
    block_lines = pooled ? ceil_div(128, W) : 64;  // few enough terms to add in float32
    threads = streaming_threads(size, int(std::min<int64_t>(call.threads, lines)));
  }

  int64_t table() const { return round_up(width, 16); }

  template <class Body>
  PYCONV_INLINE void blocks(int thread, bool backwards, const Body& body) const {
    const Range all = share(lines, thread, threads);
    for (int64_t i = 0, count = ceil_div(all.end - all.begin, block_lines); i < count; ++i) {
      const int64_t begin = all.begin + (backwards ? count - 1 - i : i) * block_lines;
      body(Range{begin, std::min(begin + block_lines, all.end)});
    }
  }

  // Without a pool: calls body(at, c, lanes) for each vector, which is at `at + c` in the map and `c` in the tables.
  template <class Body>
  PYCONV_INLINE void vectors(Range lines, const Body& body) const {
    for (int64_t at = lines.begin * width; at < lines.end * width; at += width)
      for_vectors(0, std::min(width, size - at), [&](int64_t c, int lanes) PYCONV_LOOP_BODY { body(at, c, lanes); });
  }

  // Behind a pool: calls body(corners, out, c, lanes) for each vector of each whole window of `x`, and edge(at) for
  // each pixel that no window covers. `corners` are places in the map, and `out` is one in the pooled map.
  template <class Body, class Edge>
  PYCONV_INLINE void windows(const float* x, Range lines, const Body& body, const Edge& edge) const {
    const int64_t row = W * C, P = H / 2, Q = W / 2;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t image = line / ceil_div(H, 2), p = line % ceil_div(H, 2), top = (image * H + 2 * p) * row;
      int64_t at = top, ahead = top + 2 * row;  // the hardware loses track of two short rows read in turns
      for (int64_t out = (image * P + p) * Q * C; p < P && at + C < top + row; at += 2 * C, out += C) {
        const int64_t corners[] = {at, at + C, at + row, at + row + C};
        for_vectors(0, C, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
          for (int i = 0; i < 4 * lanes; i += 16) prefetch(x, ahead + i);
          ahead += 4 * lanes;
          body(corners, out, c, lanes);
        });
      }
      for (; at < top + row; at += C)
        for (int below = 0; below <= (p < P); ++below) edge(at + below * row);
    }
  }

  template <class Value>
  void fill(float* table, const Value& value) const {
    for (int64_t c = 0; c < C; ++c) table[c] = value(c);
    for (int64_t i = C; i < width; i += C) std::copy_n(table, C, table + i);
    std::fill(table + width, table + this->table(), 0.f);
  }
};

// Two sums for each channel. A thread adds a block in float32, and its blocks in float64.
struct Sums {
  Walk walk;
  float* memory;

  static int64_t floats(const Walk& walk) { return walk.threads * 6 * walk.table(); }

  // Calls body(block, first, second), which adds to those tables.
  template <class Body>
  PYCONV_INLINE void gather(int thread, bool backwards, const Body& body) const {
    const int64_t table = walk.table();
    float* recent = memory + thread * 6 * table;
    double* total = totals(thread);
    std::fill_n(recent, 2 * table, 0.f);
    std::fill_n(total, 2 * table, 0.0);
    walk.blocks(thread, backwards, [&](Range block) PYCONV_LOOP_BODY {
      body(block, recent, recent + table);
      for (int64_t i = 0; i < 2 * table; ++i) total[i] += recent[i], recent[i] = 0;
    });
  }

  // Adds up the threads and the repeats, after which first(c) and second(c) hold.
  void combine() const {
    double* total = totals(0);
    for (int thread = 1; thread < walk.threads; ++thread)
      for (int64_t i = 0; i < 2 * walk.table(); ++i) total[i] += totals(thread)[i];
    for (double* sums : {total, total + walk.table()})
      for (int64_t i = walk.C; i < walk.width; i += walk.C)
        for (int64_t c = 0; c < walk.C; ++c) sums[c] += sums[i + c];
  }

  double first(int64_t c) const { return totals(0)[c]; }
  double second(int64_t c) const { return totals(0)[walk.table() + c]; }

 private:
  double* totals(int thread) const { return reinterpret_cast<double*>(memory + (thread * 6 + 2) * walk.table()); }
};

// Stores the whole vector, since the next load would stall on a masked store.
PYCONV_INLINE void add_to(float* sums, Vec terms, int lanes) {
  store(sums, load(sums) + (lanes == kLanes ? terms : lane_numbers() < lanes ? terms : Vec{}));
}

// The mean of a few scattered pixels: near enough to the true one that squares about it lose nothing.
float guess_mean(const float* channel, int64_t pixels, int64_t C) {
  double sum = 0;
  for (double place : {0.113, 0.382, 0.631, 0.877}) sum += channel[int64_t(place * pixels) * C];
  return float(sum / 4);
}

// Here and below, arguments are copies that no store can alias, so that they stay in registers.
void add_up_distances(const Sums sums, const float* x, const float* center, int thread) {
  sums.gather(thread, true, [&](Range block, float* first, float* second) PYCONV_LOOP_BODY {
    sums.walk.vectors(block, [&](int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
      prefetch(x, at + c + kAhead);
      const Vec distance = load(x + at + c, lanes) - load(center + c);
      add_to(first + c, distance, lanes);
      add_to(second + c, distance * distance, lanes);
    });
  });
}

Launch prepare_batch_norm_stats(Call& call) {
  const BatchNormStatsCall norm(call);
  if (norm.x.dtype != DType::Float32) return {};
  const Walk walk(call, norm.x, false);
  call.scratch_bytes = (walk.table() + Sums::floats(walk)) * sizeof(float);
  return [=](const Frame& frame) {
    const float* x = frame.data<float>(norm.x);
    float* center = static_cast<float*>(frame.scratch);
    const Sums sums{walk, center + walk.table()};
    const double share = 1.0 / norm.pixels;
    const auto measure = [&] {
      parallel(walk.threads, [&](int thread, int) { add_up_distances(sums, x, center, thread); });
      sums.combine();
    };
    const auto squares = [&](int64_t c) { return sums.second(c) - sums.first(c) * sums.first(c) * share; };

    walk.fill(center, [&](int64_t c) { return guess_mean(x + c, norm.pixels, walk.C); });
    measure();
    bool cancelled = false;  // the guess was several deviations off
    for (int64_t c = 0; c < walk.C; ++c) cancelled |= sums.second(c) > 64 * squares(c);
    if (cancelled) {
      walk.fill(center, [&](int64_t c) { return float(center[c] + sums.first(c) * share); });
      measure();
    }
    const Statistics<float> statistics = norm.statistics<float>(frame);
    for (int64_t c = 0; c < walk.C; ++c)
      statistics.store(c, center[c] + sums.first(c) * share, squares(c) < 0 ? 0 : squares(c));
  };
}

// Out of line, so that the rare activations cost the loops no code.
[[gnu::noinline, gnu::const]] Vec activate_any(Activation activation, Vec x) { return activate(activation, x); }
[[gnu::noinline, gnu::const]] Vec activation_grad_any(Activation activation, Vec x, Vec dy) {
  return activation_grad(activation, x, dy);
}

// The layer in one run, at the element `at + c` of x and `c` of the tables. The start of scratch holds its tables.
struct Layer {
  static constexpr int kTables = 3;

  const float *x, *residual;
  float* output;
  uint8_t* winners;
  float *mean, *scale, *shift;
  Activation activation;
  FusedPool pool;

  Layer(const Frame& frame, const BatchNormCall& norm, const Walk& walk)
      : x(frame.data<float>(norm.x)),
        residual(frame.data<float>(norm.residual)),
        output(frame.data<float>(norm.output)),
        winners(frame.data<uint8_t>(norm.winners)),
        mean(static_cast<float*>(frame.scratch)),
        scale(mean + walk.table()),
        shift(scale + walk.table()),
        activation(norm.activation),
        pool(norm.pool) {
    const Channels<float> channels = norm.channels<float>(frame);
    walk.fill(mean, [&](int64_t c) { return channels.mean[c]; });
    walk.fill(scale, [&](int64_t c) { return channels.scale(c); });
    walk.fill(shift, [&](int64_t c) { return channels.shift(c); });
  }

  PYCONV_INLINE void prefetch_inputs(int64_t at) const {
    prefetch(x, at + kAhead);
    if (residual) prefetch(residual, at + kAhead);
  }

  PYCONV_INLINE Vec centered(int64_t at, int64_t c, int lanes) const {
    return load(x + at + c, lanes) - load(mean + c);
  }

  PYCONV_INLINE Vec before_activation(int64_t at, int64_t c, int lanes) const {
    const Vec value = fma(centered(at, c, lanes), load(scale + c), load(shift + c));
    return residual ? value + load(residual + at + c, lanes) : value;
  }

  PYCONV_INLINE Vec value(int64_t at, int64_t c, int lanes) const {
    const Vec z = before_activation(at, c, lanes);
    if (__builtin_expect(activation.kind == Activation::kRelu, true)) return relu(z);
    if (activation.kind == Activation::kRelu6) return activate({Activation::kRelu6}, z);
    return __builtin_expect(activation.kind == Activation::kNone, true) ? z : activate_any(activation, z);
  }

  // The gradient before the activation.
  PYCONV_INLINE Vec grad(Vec dy, int64_t at, int64_t c, int lanes) const {
    if (activation.kind == Activation::kNone) return dy;
    const Vec z = before_activation(at, c, lanes);
    if (__builtin_expect(activation.kind == Activation::kRelu, true))
      return activation_grad({Activation::kRelu}, z, dy);
    if (activation.kind == Activation::kRelu6) return activation_grad({Activation::kRelu6}, z, dy);
    return activation_grad_any(activation, z, dy);
  }
};

void apply_plain(const Layer layer, const Walk walk, int thread) {
  walk.vectors(share(walk.lines, thread, walk.threads), [&](int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
    layer.prefetch_inputs(at + c);
    store(layer.output + at + c, layer.value(at, c, lanes), lanes);
  });
}

void apply_pooled(const Layer layer, const Walk walk, int thread) {
  const auto window = [&](const int64_t (&corners)[4], int64_t out, int64_t c, int lanes) PYCONV_LOOP_BODY {
    Vec values[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) values[i] = layer.value(corners[i], c, lanes);
    IVec winner{};
    store(layer.output + out + c, pool_window(layer.pool, values, winner), lanes);
    if (layer.winners) store_bytes(layer.winners + out + c, winner, lanes);
  };
  walk.windows(layer.x, share(walk.lines, thread, walk.threads), window, [](int64_t) {});
}

Launch prepare_batch_norm_apply(Call& call) {
  const BatchNormCall norm = BatchNormCall::apply(call);
  if (norm.x.dtype != DType::Float32) return {};
  const Walk walk(call, norm.x, norm.pool != FusedPool::None);
  call.scratch_bytes = Layer::kTables * walk.table() * sizeof(float);
  return [=](const Frame& frame) {
    const Layer layer(frame, norm, walk);
    parallel(walk.threads, [&](int thread, int) { (walk.pooled ? apply_pooled : apply_plain)(layer, walk, thread); });
  };
}

// One vector of x in the backward pass.
struct Element {
  int64_t at;
  Vec centered, grad;  // x - mean, and the gradient before the activation
};

// Calls body(elements, c, lanes) all over these lines, with an array of one vector or of a window's four.
template <bool kPooled, class Body>
PYCONV_INLINE void for_elements(const Layer& layer, const Walk& walk, Range lines, const Body& body) {
  const auto element = [&](Vec dy, int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
    return Element{at + c, layer.centered(at, c, lanes), layer.grad(dy, at, c, lanes)};
  };
  if constexpr (kPooled) {
    const auto window = [&](const int64_t (&corners)[4], int64_t out, int64_t c, int lanes) PYCONV_LOOP_BODY {
      const Vec dy = load(layer.output + out + c, lanes) * (layer.winners ? 1 : 0.25f);
      const IVec winner = layer.winners ? load_bytes(layer.winners + out + c, lanes) : IVec{};
      const auto corner = [&](int i) PYCONV_LOOP_BODY {
        return element(winner == (layer.winners ? i : 0) ? dy : Vec{}, corners[i], c, lanes);
      };
      const Element elements[] = {corner(0), corner(1), corner(2), corner(3)};
      body(elements, c, lanes);
    };
    walk.windows(layer.x, lines, window, [&](int64_t at) PYCONV_LOOP_BODY {
      for_vectors(0, walk.C, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
        const Element elements[] = {{at + c, layer.centered(at, c, lanes), Vec{}}};
        body(elements, c, lanes);
      });
    });
  } else {
    walk.vectors(lines, [&](int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
      layer.prefetch_inputs(at + c);
      prefetch(layer.output, at + c + kAhead);
      const Element elements[] = {element(load(layer.output + at + c, lanes), at, c, lanes)};
      body(elements, c, lanes);
    });
  }
}

template <bool kPooled>
void add_up_grads(const Layer layer, const Sums sums, float* dresidual, int thread) {
  sums.gather(thread, true, [&](Range block, float* first, float* second) PYCONV_LOOP_BODY {
    for_elements<kPooled>(layer, sums.walk, block, [&](const auto& elements, int64_t c, int lanes) PYCONV_LOOP_BODY {
      Vec sum{}, centered_sum{};
#pragma GCC unroll 4
      for (const Element& each : elements) {
        sum += each.grad, centered_sum += each.grad * each.centered;
        if (dresidual) store(dresidual + each.at, each.grad, lanes);
      }
      add_to(first + c, sum, lanes);
      add_to(second + c, centered_sum, lanes);
    });
  });
}

// `offset` and the table after it hold the GradTerms. It is null where the statistics are fixed.
template <bool kPooled>
void spread_grads(const Layer layer, const Walk walk, const float* offset, float* dx, int thread) {
  const Range lines = share(walk.lines, thread, walk.threads);
  for_elements<kPooled>(layer, walk, lines, [&](const auto& elements, int64_t c, int lanes) PYCONV_LOOP_BODY {
#pragma GCC unroll 4
    for (const Element& each : elements) {
      const Vec through_statistics =
          offset ? fma(each.centered, load(offset + walk.table() + c), load(offset + c)) : Vec{};
      store(dx + each.at, (each.grad - through_statistics) * load(layer.scale + c), lanes);
    }
  });
}

Launch prepare_batch_norm_grad(Call& call) {
  const BatchNormCall norm = BatchNormCall::grad(call);
  if (norm.x.dtype != DType::Float32) return {};
  const Walk walk(call, norm.x, norm.pool != FusedPool::None);
  call.scratch_bytes = ((Layer::kTables + 2) * walk.table() + Sums::floats(walk)) * sizeof(float);
  const auto add_up = walk.pooled ? add_up_grads<true> : add_up_grads<false>;
  const auto spread = walk.pooled ? spread_grads<true> : spread_grads<false>;
  return [=](const Frame& frame) {
    Layer layer(frame, norm, walk);
    float *dx = frame.data<float>(norm.dx), *dresidual = frame.data<float>(norm.dresidual);
    float *offset = layer.shift + walk.table(), *tilt = offset + walk.table();
    if (norm.needs_sums() || dresidual) {
      const Sums sums{walk, tilt + walk.table()};
      parallel(walk.threads, [&](int thread, int) { add_up(layer, sums, dresidual, thread); });
      sums.combine();
      const Channels<float> channels = norm.channels<float>(frame);
      for (int64_t c = 0; c < walk.C; ++c) {
        const GradTerms<float> terms = channels.finish_sums(c, sums.first(c), sums.second(c));
        offset[c] = terms.offset, tilt[c] = terms.tilt;
      }
      for (float* table : {offset, tilt}) walk.fill(table, [&](int64_t c) { return table[c]; });
    }
    if (!dx) return;
    if (dresidual && !walk.pooled) layer.output = dresidual, layer.activation = {};  // one tensor to read, not two
    parallel(walk.threads, [&](int thread, int) { spread(layer, walk, norm.training ? offset : nullptr, dx, thread); });
  };
}

}  // namespace

PYCONV_KERNEL(batch_norm_stats, prepare_batch_norm_stats);
PYCONV_KERNEL(batch_norm_apply, prepare_batch_norm_apply);
PYCONV_KERNEL(batch_norm_grad, prepare_batch_norm_grad);

}  // namespace pyconv::PYCONV_TARGET
