// Batch norm over channels-last maps, with its residual, activation and pool. Memory is the limit, so each pass reads
// its tensors once and in order. Passes alternate in direction, to begin on what the last one left in cache.
#include "cpu/channel_sums.h"
#include "cpu/epilogue.h"
#include "cpu/simd_math.h"
#include "cpu/vectors.h"
#include "math/batch_norm_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using namespace channel_sums;

Launch prepare_batch_norm_stats(Call& call) {
  const BatchNormStatsCall norm(call);
  if (norm.x.dtype != DType::Float32) return {};
  const Walk walk(norm.x.shape, call.threads, false);
  call.scratch_bytes = (walk.table() + Sums::floats(walk)) * sizeof(float);
  return [=](const Frame& frame) {
    const float* x = frame.data<float>(norm.x);
    float* center = static_cast<float*>(frame.scratch);
    const Sums sums{walk, center + walk.table()};
    const Statistics<float> statistics = norm.statistics<float>(frame);
    measure_channels(sums, x, center,
                     [&](int64_t c, double mean, double squares) { statistics.store(c, mean, squares); });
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
    prefetch_to_write(layer.output, at + c + kAhead);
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
  const Walk walk(norm.x.shape, call.threads, norm.pool != FusedPool::None);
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
  const Walk walk(norm.x.shape, call.threads, norm.pool != FusedPool::None);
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
