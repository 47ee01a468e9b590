// Batch norm over strips (see strips.h), with the activation, residual and pool in the same passes. Memory bandwidth
// is the limit. Sums go part by part in float32, and a warp for each channel adds the parts in double precision.
#include "cuda/launch.h"
#include "cuda/moments.h"
#include "cuda/norm_grads.h"
#include "cuda/strips.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int kMergeThreads = 128;

// Reads its part twice; the second time it comes from the cache.
template <int V>
struct MeasureMoments {
  static constexpr int kThreads = Strips::kThreads;

  Map x;
  Moments* moments;
  Strips strips;

  PYCONV_DEVICE void operator()() const {
    const Strips::Share share = strips.share();
    const auto value = [&](int pixel) { return x.read<V>((pixel * strips.packs + share.pack) * V); };
    Floats<V> total = {}, sum = {}, squares = {};
    PYCONV_UNROLL_4
    for (int pixel = share.begin; pixel < share.end; pixel += strips.height()) total = total + value(pixel);
    const Floats<V> center = strips.sum(total) * splat<V>(1.0f / share.count);
    PYCONV_UNROLL_4
    for (int pixel = share.begin; pixel < share.end; pixel += strips.height()) {
      const Floats<V> distance = value(pixel) - center;
      sum = sum + distance, squares = squares + distance * distance;
    }
    sum = strips.sum(sum), squares = strips.sum(squares);
    if (!share.leads) return;
    Moments* mine = moments + share.pack * V * strips.parts() + share.part;
    PYCONV_LANEWISE(mine[i * strips.parts()] = (Moments{center[i], sum[i], squares[i], float(share.count)}));
  }
};

struct MergeMoments {
  static constexpr int kThreads = kMergeThreads;

  const Moments* moments;
  Statistics<float> statistics;
  float* reach;
  int channels, parts;

  PYCONV_DEVICE void operator()() const {
    const int channel = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    if (channel >= channels) return;
    const Moments* mine = moments + size_t(channel) * parts;
    const double center = mine->center;
    double sum = 0, squares = 0;
    PYCONV_UNROLL_4
    for (int index = lane; index < parts; index += kWarp) {
      const Moments part = mine[index];
      const double shift = part.center - center, moved = part.sum + part.count * shift;
      sum += moved, squares += part.squares + shift * (part.sum + moved);
    }
    sum = sum_over_lanes(sum), squares = sum_over_lanes(squares);
    if (lane != 0) return;
    const double shift = sum / statistics.pixels, rest = squares - sum * shift, centered = rest < 0 ? 0 : rest;
    statistics.store(channel, center + shift, centered);
    // Any one square may have been lost below float32's range.
    if (reach) reach[channel] = static_cast<float>(sqrt(centered + statistics.pixels * double{FLT_TRUE_MIN}));
  }
};

// The strips run over the pixels of y.
template <int V>
struct Normalize {
  static constexpr int kThreads = Strips::kThreads;

  Normalization layer;
  LayerOutput output;
  Strips strips;
  Divisor pooled_columns, pooled_rows;
  int H, W;
  ScaledOutput scaled;
  const float *reach, *residual_bound;

  PYCONV_DEVICE float bound_of(int c) const {
    const double shift = layer.channels.shift(c);
    const double swing =
        finite_size(double{reach[c]} * layer.channels.scale(c)) + (residual_bound ? *residual_bound : 0.0);
    return finite_size(layer.activation.kind == Activation::kRelu ? fmax(shift + swing, 0.0) : fabs(shift) + swing);
  }

  PYCONV_DEVICE void operator()() const {
    const float factor = scaled.settle(layer.C, [&](int c) { return bound_of(c); });
    const Strips::Share share = strips.share();
    const int c = share.pack * V;
    const auto of = layer.coefficients<V>(c);
    for (int pixel = share.begin; pixel < share.end; pixel += strips.height()) {
      Pooled<V> window = {};
      const auto add = [&](int corner, int from) {
        const int at = from * layer.C + c;
        output.add(window, corner, layer.before_activation(of, layer.x.read<V>(at) - of.mean, at));
      };
      if (output.pool == FusedPool::None) {
        add(0, pixel);
      } else {
        int n = pixel;
        const int q = pooled_columns.split(n), p = pooled_rows.split(n);
        PYCONV_UNROLL
        for (int corner = 0; corner < 4; ++corner) add(corner, (n * H + 2 * p + corner / 2) * W + 2 * q + corner % 2);
      }
      output.write(pixel * layer.C + c, window);
      scaled.write(pixel * layer.C + c, output.result(window), factor);
    }
  }
};

// Walks a thread's pixels of x, and hands on each one's offset, x - mean, and gradient before the activation.
struct NormGradWalk {
  Normalization layer;
  MapGrad dy;
  Strips strips;
  Divisor columns, rows;

  template <int V, class Visit>
  PYCONV_DEVICE void walk(const Strips::Share& share, const Normalization::Coefficients<V>& of, Visit visit) const {
    const int c = share.pack * V;
    for (int pixel = share.begin; pixel < share.end; pixel += strips.height()) {
      int n = pixel;
      const int w = columns.split(n), h = rows.split(n), at = pixel * layer.C + c;
      const Floats<V> centered = layer.x.read<V>(at) - of.mean, grad = dy.at<V>(n, h, w, c);
      visit(at, centered, through_activation(layer.activation, layer.before_activation(of, centered, at), grad));
    }
  }
};

template <int V>
struct SumNormGrads {
  static constexpr int kThreads = Strips::kThreads;

  NormGradWalk grads;
  GradSums* sums;  // [channels][parts]
  bool needs_largest;

  PYCONV_DEVICE void operator()() const {
    const Strips& strips = grads.strips;
    const Strips::Share share = strips.share();
    Floats<V> plain = {}, centered = {}, largest = {};
    grads.walk(share, grads.layer.coefficients<V>(share.pack * V), [&](int, const Floats<V>& x, const Floats<V>& grad) {
      plain = plain + grad, centered = centered + grad * x, largest = larger_size(largest, grad);
    });
    plain = strips.sum(plain), centered = strips.sum(centered);
    if (needs_largest) largest = strips.reduce(largest, [](auto a, auto b) { return larger_size(a, b); });
    if (!share.leads) return;
    GradSums* mine = sums + share.pack * V * strips.parts() + share.part;
    PYCONV_LANEWISE(mine[i * strips.parts()] = (GradSums{plain[i], centered[i], largest[i]}));
  }
};

struct MergeNormGrads {
  static constexpr int kThreads = kMergeThreads;

  const GradSums* sums;
  GradTerms<float>* terms;
  float* bounds;  // on each channel of dx, if wanted
  Channels<float> channels;
  int C, parts;

  PYCONV_DEVICE void operator()() const {
    const int channel = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    if (channel >= C) return;
    double plain = 0, centered = 0;
    float largest = 0;
    PYCONV_UNROLL_4
    for (int index = lane; index < parts; index += kWarp) {
      const GradSums part = sums[channel * parts + index];
      plain += part.plain, centered += part.centered, largest = fmaxf(largest, part.largest);
    }
    plain = sum_over_lanes(plain), centered = sum_over_lanes(centered);
    if (bounds) largest = largest_in_warp(largest);
    if (lane != 0) return;
    const GradTerms<float> mine = terms[channel] = channels.finish_sums(channel, plain, centered);
    if (!bounds) return;
    const double reach =
        1 / (sqrt(channels.share) * channels.invstd[channel]);  // none of n lies past sqrt(n) deviations
    const double correction = fabs(mine.offset) + reach * fabs(mine.tilt);
    bounds[channel] = finite_size((largest + correction) * channels.scale(channel));
  }
};

template <int V>
struct WriteNormGrads {
  static constexpr int kThreads = Strips::kThreads;

  NormGradWalk grads;
  const GradTerms<float>* terms;  // null where the statistics are fixed
  Map dx, dresidual;
  ScaledOutput scaled;
  const float* bounds;

  PYCONV_DEVICE void operator()() const {
    const float factor = scaled.settle(grads.layer.C, [&](int c) { return bounds[c]; });
    const Strips::Share share = grads.strips.share();
    if (share.begin >= share.end) return;
    const int c = share.pack * V;
    const auto of = grads.layer.coefficients<V>(c);
    Floats<V> offset = {}, tilt = {};
    if (terms) {
      PYCONV_LANEWISE((offset[i] = terms[c + i].offset, tilt[i] = terms[c + i].tilt));
    }
    grads.walk(share, of, [&](int at, const Floats<V>& x, const Floats<V>& grad) {
      if (dresidual) dresidual.write(at, grad);
      const Floats<V> result = (terms ? grad - (offset + x * tilt) : grad) * of.scale;
      if (dx) dx.write(at, result);
      scaled.write(at, result, factor);
    });
  }
};

Strips strips_for(int64_t packs, int64_t pixels, int device) {
  return Strips(packs, pixels, 8 * hardware(device).multiprocessors, 4, 32);
}

unsigned merge_blocks(int64_t channels) { return static_cast<unsigned>(ceil_div(channels, kMergeThreads / kWarp)); }

template <int V>
Launch plan_moments(const StatisticsCall& norm, int device, size_t& scratch_bytes) {
  const Strips strips = strips_for(norm.channels / V, norm.pixels, device);
  scratch_bytes = norm.channels * strips.parts() * sizeof(Moments);
  return [=](const Frame& frame) {
    Moments* moments = static_cast<Moments*>(frame.scratch);
    launch(frame, strips.blocks(), MeasureMoments<V>{Map(frame, norm.x), moments, strips}, Strips::kSharedBytes);
    merge_moments(frame, norm, moments, strips.parts());
  };
}

template <int V>
Launch plan_apply(const NormCall& norm, int device) {
  const Strips strips =
      strips_for(norm.C / V, (norm.output ? norm.output : norm.scaled.scaled).size() / norm.C, device);
  return [=](const Frame& frame) {
    const LayerOutput output{Map(frame, norm.output), frame.data<uint8_t>(norm.winners), norm.activation, norm.pool};
    const ScaledOutput scaled(frame, norm.scaled);
    launch(frame, strips.blocks(),
           Normalize<V>{{norm, frame},
                        output,
                        strips,
                        norm.W / 2,
                        norm.H / 2,
                        int(norm.H),
                        int(norm.W),
                        scaled,
                        frame.data<float>(norm.reach),
                        frame.data<float>(norm.residual_bound)},
           scaled.shared_bytes());
  };
}

NormGradWalk walk_of(const NormCall& norm, const Strips& strips, const Frame& frame) {
  const int shrink = norm.pool == FusedPool::None ? 1 : 2;
  const MapGrad dy{Map(frame, norm.output),
                   frame.data<uint8_t>(norm.winners),
                   norm.pool,
                   int(norm.H / shrink),
                   int(norm.W / shrink),
                   int(norm.C)};
  return {{norm, frame}, dy, strips, norm.W, norm.H};
}

template <int V>
Launch plan_grad_from_sums(const NormCall& norm, int parts, int device, size_t& scratch_bytes) {
  const Strips strips = strips_for(norm.C / V, norm.pixels(), device);
  const int C = static_cast<int>(norm.C);
  scratch_bytes = size_t(C) * (parts * sizeof(GradSums) + sizeof(GradTerms<float>) + sizeof(float));
  return [=](const Frame& frame) {
    const NormGradWalk grads = walk_of(norm, strips, frame);
    GradSums* sums = static_cast<GradSums*>(frame.scratch);
    auto* terms = reinterpret_cast<GradTerms<float>*>(sums + size_t(C) * parts);
    const ScaledOutput scaled(frame, norm.scaled);
    float* bounds = scaled.bound ? reinterpret_cast<float*>(terms + C) : nullptr;
    if (norm.needs_sums()) {
      launch(frame, merge_blocks(C), MergeNormGrads{sums, terms, bounds, grads.layer.channels, C, parts});
    }
    if (!norm.dx && !norm.dresidual && !bounds) return;
    launch(frame, strips.blocks(),
           WriteNormGrads<V>{grads, (norm.dx && norm.training) || bounds ? terms : nullptr, Map(frame, norm.dx),
                             Map(frame, norm.dresidual), scaled, bounds},
           scaled.shared_bytes());
  };
}

template <int V>
Launch plan_grad(const NormCall& norm, int device, size_t& scratch_bytes) {
  const Strips strips = strips_for(norm.C / V, norm.pixels(), device);
  const Launch finish = plan_grad_from_sums<V>(norm, strips.parts(), device, scratch_bytes);
  return [=](const Frame& frame) {
    const SumNormGrads<V> sum{walk_of(norm, strips, frame), static_cast<GradSums*>(frame.scratch),
                              bool(norm.scaled.bound)};
    if (norm.needs_sums()) launch(frame, strips.blocks(), sum, Strips::kSharedBytes);
    finish(frame);
  };
}

NormCall parse_norm(const Call& call, BatchNormCall (*parse)(const Call&)) {
  using Norm = BatchNormCall;
  return parse_maps<Norm>(call,
                          {{"x", &Norm::x},
                           {"residual", &Norm::residual},
                           {"y", &Norm::output},
                           {"dy", &Norm::output},
                           {"dx", &Norm::dx},
                           {"dresidual", &Norm::dresidual}},
                          parse);
}

bool takes_map(const Operand& x) { return is_narrow_float(x.dtype) && is_small(x); }

bool is_packed(const NormCall& norm) {
  return norm.C % 4 == 0 && are_aligned({norm.x, norm.residual, norm.output, norm.winners, norm.dx, norm.dresidual});
}

Launch prepare_stats(Call& call) {
  const StatisticsCall norm = parse_statistics(call);
  return takes_map(norm.x) ? plan_statistics(norm, call.device, call.scratch_bytes) : Launch{};
}

NormCall parse_apply(const Call& call) {
  const bool only_scaled = call.optional("scaled") && !call.optional("y");
  Call whole = call;
  if (only_scaled) whole.tensors["y"] = call.tensor("scaled");
  NormCall norm = parse_norm(whole, BatchNormCall::apply);
  norm.scaled = ScaledCall(call, norm.output.size());
  if (only_scaled) norm.output = {};
  if (!norm.scaled.bound) return norm;
  call.require(
      takes_map(norm.x) && (norm.activation.kind == Activation::kNone || norm.activation.kind == Activation::kRelu),
      "a bound needs a map of up to 32 bits, and no activation but a ReLU");
  norm.reach = sized_tensor(call, "reach", DType::Float32, norm.C);
  if (norm.residual) norm.residual_bound = sized_tensor(call, "bound_residual", DType::Float32, 1);
  return norm;
}

Launch prepare_apply(Call& call) {
  const NormCall norm = parse_apply(call);
  if (!takes_map(norm.x)) return {};
  return is_packed(norm) ? plan_apply<4>(norm, call.device) : plan_apply<1>(norm, call.device);
}

Launch prepare_grad(Call& call) {
  const NormCall norm = parse_norm_grad(call);
  return takes_map(norm.x) ? plan_norm_grad(norm, call.device, call.scratch_bytes) : Launch{};
}

}  // namespace

StatisticsCall parse_statistics(const Call& call) {
  return parse_maps<StatisticsCall>(call, {{"x", &StatisticsCall::x}},
                                    [](const Call& widened) { return StatisticsCall(widened); });
}

void merge_moments(const Frame& frame, const StatisticsCall& norm, const Moments* moments, int parts) {
  launch(
      frame, merge_blocks(norm.channels),
      MergeMoments{moments, norm.statistics<float>(frame), frame.data<float>(norm.reach), int(norm.channels), parts});
}

Launch plan_statistics(const StatisticsCall& norm, int device, size_t& scratch_bytes) {
  return (norm.channels % 4 == 0 && norm.x.aligned ? plan_moments<4> : plan_moments<1>)(norm, device, scratch_bytes);
}

NormCall parse_norm_grad(const Call& call) {
  NormCall norm = parse_norm(call, BatchNormCall::grad);
  norm.scaled = ScaledCall(call, norm.x.size());
  call.require(!norm.scaled.bound || (takes_map(norm.x) && norm.training),
               "a bound needs a map of up to 32 bits, and the batch's own statistics");
  return norm;
}

Launch plan_norm_grad(const NormCall& norm, int device, size_t& scratch_bytes) {
  return (is_packed(norm) ? plan_grad<4> : plan_grad<1>)(norm, device, scratch_bytes);
}

Launch plan_norm_grad_from_sums(const NormCall& norm, int parts, int device, size_t& scratch_bytes) {
  return (is_packed(norm) ? plan_grad_from_sums<4> : plan_grad_from_sums<1>)(norm, parts, device, scratch_bytes);
}

PYCONV_KERNEL(batch_norm_stats, prepare_stats);
PYCONV_KERNEL(batch_norm_apply, prepare_apply);
PYCONV_KERNEL(batch_norm_grad, prepare_grad);

}  // namespace pyconv::PYCONV_GPU
