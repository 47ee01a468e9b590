// Batch norm. A channel's sums are taken in double precision over chunks of pixels, which are then added in order.
#include <algorithm>

#include "math/batch_norm_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// Scratch holds a pair of sums for each chunk and channel.
struct PixelChunks {
  int64_t pixels, count;

  explicit PixelChunks(int64_t pixels) : pixels(pixels), count(std::min<int64_t>((pixels + 63) / 64, 256)) {}

  PYCONV_SHARED int64_t begin(int64_t chunk) const { return pixels * chunk / count; }
};

struct SumPair {
  double first, second;
};

template <class T>
void run_batch_norm_stats(const Frame& frame, const BatchNormStatsCall& norm) {
  const T* x = frame.data<T>(norm.x);
  const Statistics<T> statistics = norm.statistics<T>(frame);
  const PixelChunks chunks(norm.pixels);
  const int64_t C = norm.channels;
  SumPair* parts = static_cast<SumPair*>(frame.scratch);
  const auto measure = [=] PYCONV_SHARED(int64_t i) {
    const int64_t c = i % C, begin = chunks.begin(i / C), end = chunks.begin(i / C + 1);
    double sum = 0, squares = 0;
    for (int64_t pixel = begin; pixel < end; ++pixel) sum += x[pixel * C + c];
    const double mean = sum / (end - begin);
    for (int64_t pixel = begin; pixel < end; ++pixel) squares += (x[pixel * C + c] - mean) * (x[pixel * C + c] - mean);
    parts[i] = {sum, squares};
  };
  for_each(frame, chunks.count * C, measure, chunks.begin(1));
  for_each(frame, C, [=] PYCONV_SHARED(int64_t c) {
    double mean = 0, squares = 0;
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) mean += parts[chunk * C + c].first;
    mean /= chunks.pixels;
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
      const int64_t size = chunks.begin(chunk + 1) - chunks.begin(chunk);
      const double distance = parts[chunk * C + c].first / size - mean;
      squares += parts[chunk * C + c].second + size * distance * distance;
    }
    statistics.store(c, mean, squares);
  });
}

// The layer at one element of x.
template <class T>
struct NormLayer {
  Channels<T> channels;
  const T *x, *residual;
  T* output;
  uint8_t* winners;
  int64_t H, W, C;
  Activation activation;
  FusedPool pool;

  NormLayer(const Frame& frame, const BatchNormCall& norm)
      : channels(norm.channels<T>(frame)),
        x(frame.data<T>(norm.x)),
        residual(frame.data<T>(norm.residual)),
        output(frame.data<T>(norm.output)),
        winners(frame.data<uint8_t>(norm.winners)),
        H(norm.H),
        W(norm.W),
        C(norm.C),
        activation(norm.activation),
        pool(norm.pool) {}

  PYCONV_SHARED T before_activation(int64_t i, int64_t c) const {
    const T value = (x[i] - channels.mean[c]) * channels.scale(c) + channels.shift(c);
    return residual ? value + residual[i] : value;
  }

  // The gradient before the activation.
  PYCONV_SHARED T grad(int64_t pixel, int64_t c) const {
    int64_t at = pixel * C + c;
    if (pool != FusedPool::None) {
      const int64_t w = pixel % W, h = pixel / W % H, n = pixel / W / H;
      if (h / 2 == H / 2 || w / 2 == W / 2) return 0;
      at = ((n * (H / 2) + h / 2) * (W / 2) + w / 2) * C + c;
      if (pool == FusedPool::Max && winners[at] != h % 2 * 2 + w % 2) return 0;
    }
    const T dy = pool == FusedPool::Avg ? output[at] / 4 : output[at];
    return activation_grad(activation, before_activation(pixel * C + c, c), dy);
  }
};

template <class T>
void run_batch_norm_apply(const Frame& frame, const BatchNormCall& norm) {
  const NormLayer<T> layer(frame, norm);
  const int64_t H = norm.H, W = norm.W, C = norm.C;
  for_each(frame, norm.output.size(), [=] PYCONV_SHARED(int64_t i) {
    const int64_t c = i % C;
    if (layer.pool == FusedPool::None) {
      layer.output[i] = activate(layer.activation, layer.before_activation(i, c));
      return;
    }
    const int64_t q = i / C % (W / 2), p = i / C / (W / 2) % (H / 2), n = i / C / (W / 2) / (H / 2);
    T sum = 0, best = 0;
    int winner = 0;
    for (int tap = 0; tap < 4; ++tap) {
      const int64_t pixel = (n * H + 2 * p + tap / 2) * W + 2 * q + tap % 2;
      const T value = activate(layer.activation, layer.before_activation(pixel * C + c, c));
      sum += value;
      if (tap == 0 || value > best || value != value) best = value, winner = tap;
    }
    layer.output[i] = layer.pool == FusedPool::Max ? best : sum / 4;
    if (layer.winners) layer.winners[i] = static_cast<uint8_t>(winner);
  });
}

template <class T>
void run_batch_norm_grad(const Frame& frame, const BatchNormCall& norm) {
  const NormLayer<T> layer(frame, norm);
  const PixelChunks chunks(norm.pixels());
  const int64_t C = norm.C;
  SumPair* parts = static_cast<SumPair*>(frame.scratch);
  GradTerms<T>* terms = reinterpret_cast<GradTerms<T>*>(parts + chunks.count * C);
  const auto add_up = [=] PYCONV_SHARED(int64_t i) {
    const int64_t c = i % C;
    SumPair sums{0, 0};
    for (int64_t pixel = chunks.begin(i / C), end = chunks.begin(i / C + 1); pixel < end; ++pixel) {
      const double grad = layer.grad(pixel, c);
      sums.first += grad;
      sums.second += grad * (layer.x[pixel * C + c] - layer.channels.mean[c]);
    }
    parts[i] = sums;
  };
  if (norm.needs_sums()) {
    for_each(frame, chunks.count * C, add_up, chunks.begin(1));
    for_each(frame, C, [=] PYCONV_SHARED(int64_t c) {
      SumPair sums{0, 0};
      for (int64_t i = c; i < chunks.count * C; i += C) sums.first += parts[i].first, sums.second += parts[i].second;
      terms[c] = layer.channels.finish_sums(c, sums.first, sums.second);
    });
  }
  T *dx = frame.data<T>(norm.dx), *dresidual = frame.data<T>(norm.dresidual);
  const bool training = norm.training;
  if (!dx && !dresidual) return;
  for_each(frame, norm.x.size(), [=] PYCONV_SHARED(int64_t i) {
    const int64_t c = i % C;
    T grad = layer.grad(i / C, c);
    if (dresidual) dresidual[i] = grad;
    if (dx && training) grad -= terms[c].offset + (layer.x[i] - layer.channels.mean[c]) * terms[c].tilt;
    if (dx) dx[i] = grad * layer.channels.scale(c);
  });
}

Launch prepare_batch_norm_stats(Call& call) {
  const BatchNormStatsCall norm(call);
  call.scratch_bytes = PixelChunks(norm.pixels).count * norm.channels * sizeof(SumPair);
  return launch_real(call, norm.x.dtype, norm, run_batch_norm_stats<float>, run_batch_norm_stats<double>);
}

Launch prepare_batch_norm_apply(Call& call) {
  const BatchNormCall norm = BatchNormCall::apply(call);
  return launch_real(call, norm.x.dtype, norm, run_batch_norm_apply<float>, run_batch_norm_apply<double>);
}

Launch prepare_batch_norm_grad(Call& call) {
  const BatchNormCall norm = BatchNormCall::grad(call);
  call.scratch_bytes = (PixelChunks(norm.pixels()).count + 1) * norm.C * sizeof(SumPair);
  return launch_real(call, norm.x.dtype, norm, run_batch_norm_grad<float>, run_batch_norm_grad<double>);
}

}  // namespace

PYCONV_KERNEL(batch_norm_stats, prepare_batch_norm_stats);
PYCONV_KERNEL(batch_norm_apply, prepare_batch_norm_apply);
PYCONV_KERNEL(batch_norm_grad, prepare_batch_norm_grad);

}  // namespace pyconv::PYCONV_TARGET
