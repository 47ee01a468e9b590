// Batch norm over channels-last maps, with its residual, activation and pool. Memory is the limit, so each pass reads
// its tensors once and in order. Passes alternate in direction, to begin on what the last one left in cache.
// Coefficients lie in tables that repeat the channels up to a whole number of vectors, so few channels waste no lanes.
#include <numeric>

#include "cpu/simd_math.h"
#include "cpu/vectors.h"
#include "math/batch_norm_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// A run of elements that begins at channel 0 and is at most as long as the tables.
struct Span {
  int64_t at, count;
  int64_t output_at;  // in y or dy
  int tap;            // its place in its pooling window, or kDropped
};
constexpr int kDropped = 4;

// Cuts a map into lines, which the threads share, and lines into spans. Behind a pool, a line is a row of an image
// and a span is a pixel; else both are as long as the tables.
struct Walk {
  int64_t size, H, W, C;
  bool pooled;
  int64_t width, lines, block_lines;
  int threads;

  Walk(const Call& call, const Operand& x, bool pooled)
      : size(x.size()), H(x.shape[1]), W(x.shape[2]), C(x.shape[3]), pooled(pooled) {
    const int64_t period = std::lcm<int64_t>(C, kLanes);
    width = pooled || period > 1024 ? C : std::min(round_up(256, period), size);
    lines = pooled ? size / W / C : ceil_div(size, width);
    block_lines = pooled ? ceil_div(64, W) : 64;  // few enough terms to add in float32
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

  template <class Body>
  PYCONV_INLINE void spans(Range block, const Body& body) const {
    for (int64_t line = block.begin; line < block.end; ++line) {
      if (!pooled) {
        body(Span{line * width, std::min(width, size - line * width), line * width, 0});
        continue;
      }
      const int64_t h = line % H, output_row = (line / H * (H / 2) + h / 2) * (W / 2);
      const int64_t covered = h / 2 < H / 2 ? W / 2 * 2 : 0;
      for (int64_t w = 0; w < W; ++w) {
        const bool inside = w < covered;
        body(Span{(line * W + w) * C, C, inside ? (output_row + (w >> 1)) * C : 0,
                  inside ? int((h & 1) * 2 + (w & 1)) : kDropped});
      }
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
  const Walk& walk;
  float* memory;

  static int64_t floats(const Walk& walk) { return walk.threads * 6 * walk.table(); }

  // Calls body(span, first, second), which adds to those tables.
  template <class Body>
  PYCONV_INLINE void gather(int thread, bool backwards, const Body& body) const {
    const int64_t table = walk.table();
    float* recent = memory + thread * 6 * table;
    double* total = totals(thread);
    std::fill_n(recent, 2 * table, 0.f);
    std::fill_n(total, 2 * table, 0.0);
    walk.blocks(thread, backwards, [&](Range block) PYCONV_LOOP_BODY {
      walk.spans(block, [&](Span span) PYCONV_LOOP_BODY { body(span, recent, recent + table); });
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

PYCONV_INLINE void add_to(float* sums, Vec terms, int lanes) { store(sums, load(sums) + terms, lanes); }

// The mean of a few scattered pixels: near enough to the true one that squares about it lose nothing.
float guess_mean(const float* channel, int64_t pixels, int64_t C) {
  double sum = 0;
  for (double place : {0.113, 0.382, 0.631, 0.877}) sum += channel[int64_t(place * pixels) * C];
  return float(sum / 4);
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
      parallel(walk.threads, [&sums, x, center](int thread, int) {
        sums.gather(thread, true, [=](Span span, float* first, float* second) PYCONV_LOOP_BODY {
          for_vectors(0, span.count, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
            const Vec distance = load(x + span.at + c, lanes) - load(center + c);
            add_to(first + c, distance, lanes);
            add_to(second + c, distance * distance, lanes);
          });
        });
      });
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

// The layer in one run, at the vector `c` of a span that starts at `at`. The start of scratch holds its tables.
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
    return __builtin_expect(activation.kind == Activation::kNone, true) ? z : activate_any(activation, z);
  }

  // The gradient before the activation.
  PYCONV_INLINE Vec grad(const Span& span, int64_t c, int lanes) const {
    Vec dy = load(output + span.output_at + c, lanes);
    if (pool == FusedPool::Max) dy = load_bytes(winners + span.output_at + c, lanes) == span.tap ? dy : Vec{};
    if (pool == FusedPool::Avg) dy = span.tap == kDropped ? Vec{} : dy * 0.25f;
    if (activation.kind == Activation::kNone) return dy;
    const Vec z = before_activation(span.at, c, lanes);
    if (__builtin_expect(activation.kind == Activation::kRelu, true))
      return activation_grad({Activation::kRelu}, z, dy);
    return activation_grad_any(activation, z, dy);
  }
};

void apply_plain(const Layer layer, const Walk walk, int thread) {
  walk.spans(share(walk.lines, thread, walk.threads), [&](Span span) PYCONV_LOOP_BODY {
    for_vectors(0, span.count, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
      store(layer.output + span.at + c, layer.value(span.at, c, lanes), lanes);
    });
  });
}

void apply_pooled(const Layer layer, const Walk walk, int thread) {
  const int64_t C = walk.C, P = walk.H / 2, Q = walk.W / 2, below = walk.W * C;
  const Range rows = share(walk.lines / walk.H * P, thread, walk.threads);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    int64_t at = (row / P * walk.H + row % P * 2) * below;
    for (int64_t out = row * Q * C; out < (row + 1) * Q * C; out += C, at += 2 * C)
      for_vectors(0, C, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
        const Vec taps[] = {layer.value(at, c, lanes), layer.value(at + C, c, lanes), layer.value(at + below, c, lanes),
                            layer.value(at + below + C, c, lanes)};
        if (layer.pool == FusedPool::Avg)
          return store(layer.output + out + c, (taps[0] + taps[1] + (taps[2] + taps[3])) * 0.25f, lanes);
        Contest contest{taps[0], IVec{}};
        for (int tap = 1; tap < 4; ++tap) contest.offer(taps[tap], tap);
        store(layer.output + out + c, contest.best, lanes);
        if (layer.winners) store_bytes(layer.winners + out + c, contest.winner, lanes);
      });
  }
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

void add_up_grads(const Layer layer, const Sums sums, float* dresidual, int thread) {
  sums.gather(thread, true, [&](Span span, float* first, float* second) PYCONV_LOOP_BODY {
    for_vectors(0, span.count, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
      const Vec grad = layer.grad(span, c, lanes), centered = layer.centered(span.at, c, lanes);
      add_to(first + c, grad, lanes);
      add_to(second + c, grad * centered, lanes);
      if (dresidual) store(dresidual + span.at + c, grad, lanes);
    });
  });
}

// `offset` and `tilt` are tables of GradTerms, or null where the statistics are fixed.
void spread_grads(const Layer layer, const Walk walk, const float* offset, const float* tilt, float* dx, int thread) {
  walk.spans(share(walk.lines, thread, walk.threads), [&](Span span) PYCONV_LOOP_BODY {
    for_vectors(0, span.count, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
      Vec grad = layer.grad(span, c, lanes);
      if (offset) grad -= fma(layer.centered(span.at, c, lanes), load(tilt + c), load(offset + c));
      store(dx + span.at + c, grad * load(layer.scale + c), lanes);
    });
  });
}

Launch prepare_batch_norm_grad(Call& call) {
  const BatchNormCall norm = BatchNormCall::grad(call);
  if (norm.x.dtype != DType::Float32) return {};
  const Walk walk(call, norm.x, norm.pool != FusedPool::None);
  call.scratch_bytes = ((Layer::kTables + 2) * walk.table() + Sums::floats(walk)) * sizeof(float);
  return [=](const Frame& frame) {
    Layer layer(frame, norm, walk);
    float *dx = frame.data<float>(norm.dx), *dresidual = frame.data<float>(norm.dresidual);
    float *offset = layer.shift + walk.table(), *tilt = offset + walk.table();
    if (norm.needs_sums() || dresidual) {
      const Sums sums{walk, tilt + walk.table()};
      parallel(walk.threads, [&](int thread, int) { add_up_grads(layer, sums, dresidual, thread); });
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
    parallel(walk.threads,
             [&](int thread, int) { spread_grads(layer, walk, norm.training ? offset : nullptr, tilt, dx, thread); });
  };
}

}  // namespace

PYCONV_KERNEL(batch_norm_stats, prepare_batch_norm_stats);
PYCONV_KERNEL(batch_norm_apply, prepare_batch_norm_apply);
PYCONV_KERNEL(batch_norm_grad, prepare_batch_norm_grad);

}  // namespace pyconv::PYCONV_TARGET
