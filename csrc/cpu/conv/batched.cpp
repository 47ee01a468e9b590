// LeNet's six channels would fill a third of a vector. Here vectors run along the batch instead: a task transposes as
// many images as there are lanes into the L2 cache, computes on them as if on one image of scalars, and transposes the
// result back. The limit is the rate of multiply-adds, and the transposes where sums are short.
#include "cpu/conv/batched.h"

#include <vector>

#include "cpu/conv/panels.h"
#include "cpu/conv/sums.h"
#include "cpu/epilogue.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kMostFloats = 160 << 10;  // of both transposed maps
constexpr int kRows = tile_rows(kTileVectors), kPixels = kTileVectors;

using Offsets = std::vector<int32_t>;

// Where a transposed map has its vectors, in floats: at a pixel's offset plus an item's.
struct Layout {
  Offsets pixels;  // one for each pixel of the output
  Offsets items;   // the input has one for each tap and channel, the output one for each channel
};

struct Map {
  const Layout& layout;
  float* data;
};

// Item i of `to` gets `bias`, or else keeps its value, plus the sum of w[i * w_row + d * w_step] times item d of
// `from`.
struct Mix {
  Map from, to;
  const float* w;
  int64_t w_row, w_step;
  const float* bias;
};

template <int Rows>
void mix_items(const Mix& mix, int64_t first, int count) {
  if constexpr (Rows > 1)
    if (count < Rows) return mix_items<Rows - 1>(mix, first, count);
  const int32_t *const sources = mix.from.layout.items.data(), *const targets = mix.to.layout.items.data() + first;
  const int64_t depth = mix.from.layout.items.size(), pixels = mix.to.layout.pixels.size();
  const int64_t w_row = mix.w_row, w_step = mix.w_step;
  for (int64_t pixel = 0; pixel < pixels; pixel += kPixels) {
    const float* from[kPixels];
    Vec sums[kPixels][Rows];
    PYCONV_EACH(j, kPixels) {
      from[j] = mix.from.data + mix.from.layout.pixels[std::min(pixel + j, pixels - 1)];
      PYCONV_EACH(i, Rows) sums[j][i] = Vec{};
    }
    const float* w = mix.w + first * w_row;
    int64_t d = 0;
    do {
      Vec values[kPixels];
      PYCONV_EACH(j, kPixels) values[j] = load(from[j] + sources[d]);
      PYCONV_EACH(i, Rows) PYCONV_EACH(j, kPixels) sums[j][i] += w[i * w_row] * values[j];
    } while (w += w_step, ++d < depth);
    PYCONV_EACH(j, kPixels) {
      if (pixel + j >= pixels) break;
      float* const to = mix.to.data + mix.to.layout.pixels[pixel + j];
      if (const float* bias = mix.bias) {
        PYCONV_EACH(i, Rows) store(to + targets[i], sums[j][i] + bias[first + i]);
      } else {
        PYCONV_EACH(i, Rows) store(to + targets[i], sums[j][i] + load(to + targets[i]));
      }
    }
  }
}

void run_mix(const Mix& mix) {
  for (int64_t first = 0, count, items = mix.to.layout.items.size(); first < items; first += count)
    mix_items<kRows>(mix, first, count = next_tile_rows(items - first, kRows));
}

constexpr int kSumTaps = kRegisters == 32 ? 4 : 2;

// totals (taps, K) += x times dy over some pixels, lane by lane, for `count` channels from `k` on.
template <int Channels>
void sum_products(const Map& x, const Map& dy, Range pixels, int64_t k, int count, float* totals) {
  if constexpr (Channels > 1)
    if (count < Channels) return sum_products<Channels - 1>(x, dy, pixels, k, count, totals);
  const int64_t taps = x.layout.items.size(), K = dy.layout.items.size();
  const int32_t* const origins = x.layout.pixels.data();
  for (int64_t tap = 0; tap < taps; tap += kSumTaps) {
    const float* inputs[kSumTaps];
    Vec sums[kSumTaps][Channels];
    PYCONV_EACH(i, kSumTaps) {
      inputs[i] = x.data + x.layout.items[std::min(tap + i, taps - 1)];
      PYCONV_EACH(j, Channels) sums[i][j] = Vec{};
    }
    const float* gradients = dy.data + (pixels.begin * K + k) * kLanes;
    int64_t pixel = pixels.begin;
    do {
      Vec values[kSumTaps];
      PYCONV_EACH(i, kSumTaps) values[i] = load(inputs[i] + origins[pixel]);
      PYCONV_EACH(j, Channels) {
        const Vec gradient = load(gradients + j * kLanes);
        PYCONV_EACH(i, kSumTaps) sums[i][j] += values[i] * gradient;
      }
    } while (gradients += K * kLanes, ++pixel < pixels.end);
    PYCONV_EACH(i, kSumTaps) PYCONV_EACH(j, Channels) {
      float* const at = totals + ((tap + i) * K + k + j) * kLanes;
      if (tap + i < taps) store(at, load(at) + sums[i][j]);
    }
  }
}

// The input is held with its padding.
class Batched {
 public:
  explicit Batched(const ConvShape& shape) : shape(shape) {
    for (int64_t p = 0; p < shape.P; ++p) {
      for (int64_t q = 0; q < shape.Q; ++q) {
        input.pixels.push_back(input_at(p, q));
        output.pixels.push_back((p * shape.Q + q) * shape.K * kLanes);
      }
    }
    for (int64_t r = 0; r < shape.R; ++r)
      for (int64_t i = 0; i < shape.S * shape.C; ++i) input.items.push_back(input_at(r, 0) + i * kLanes);
    for (int64_t k = 0; k < shape.K; ++k) output.items.push_back(k * kLanes);
  }

  // For a pass whose direct kernel would spread `channels` channels over its lanes.
  static bool suits(const ConvShape& shape, int64_t channels, int threads) {
    const int64_t steps = shape.rows.stride * shape.columns.stride, depth = shape.R * shape.S * shape.C;
    if (steps > 1 || shape.rows.dilation * shape.columns.dilation > 1 || shape.groups > 1) return false;
    if (channels >= 2 * kLanes || std::max(depth, shape.K) > kLongestSum || depth * shape.K * kLanes > kMostFloats)
      return false;
    const double floats =
        (double(height(shape)) * width(shape) * shape.C + double(shape.P) * shape.Q * shape.K) * kLanes;
    // Multiply-adds for each number written, over the share of lanes and threads that work. Widening fills about half.
    const double products = double(depth) * shape.K / channels;
    const double busy = double(shape.N) / round_up(shape.N, kLanes * threads);
    const double filled = std::max(0.5, double(channels) / whole_vectors(channels));
    return floats <= kMostFloats && (1.1 * products + 16) / busy < (1.1 * products + 8) / filled;
  }

  int64_t groups() const { return ceil_div(shape.N, kLanes); }
  int64_t images(int64_t group) const { return std::min<int64_t>(kLanes, shape.N - group * kLanes); }
  int64_t input_floats() const { return whole_lines(input_at(height(shape), 0)); }
  int64_t output_floats() const { return whole_lines(shape.P * shape.Q * shape.K * kLanes); }

  // Calls body(at, padded) for each row of the input: where it starts in the group's first image, and when transposed.
  template <class Body>
  void for_each_row(int64_t group, const Body& body) const {
    for (int64_t h = 0; h < shape.H; ++h)
      body((group * kLanes * shape.H + h) * shape.W * shape.C, input_at(shape.rows.padding + h, shape.columns.padding));
  }

  void load_input(const float* x, int64_t group, float* to) const {
    const int64_t row = shape.W * shape.C;
    if (height(shape) > shape.H || width(shape) > shape.W) zero_floats(to, input_floats());
    for_each_row(group, [&](int64_t at, int64_t padded) {
      transpose_matrix(x + at, shape.H * row, to + padded, kLanes, row, images(group), true);
    });
  }

  void load_output(const float* dy, int64_t group, float* to) const {
    const int64_t image = shape.P * shape.Q * shape.K;
    transpose_matrix(dy + group * kLanes * image, image, to, kLanes, image, images(group), true);
  }

  ConvShape shape;
  Layout input, output;

 private:
  static int64_t height(const ConvShape& shape) {
    return std::max(shape.P + shape.R - 1, shape.rows.padding + shape.H);
  }
  static int64_t width(const ConvShape& shape) {
    return std::max(shape.Q + shape.S - 1, shape.columns.padding + shape.W);
  }
  int64_t input_at(int64_t row, int64_t column) const { return (row * width(shape) + column) * shape.C * kLanes; }
};

}  // namespace

Launch prepare_batched_forward(Call& call, const ConvCall& op, const Activation& activation) {
  const int threads = threads_for(call, op.shape);
  if (op.addend || op.winners || !Batched::suits(op.shape, op.shape.K, threads)) return {};
  const Batched batched(op.shape);
  const int64_t K = op.shape.K, taps = batched.input.items.size(), filter_floats = spaced(whole_lines((taps + 1) * K));
  const int64_t thread_floats = spaced(batched.input_floats() + batched.output_floats());
  call.scratch_bytes = (filter_floats + threads * thread_floats) * sizeof(float);
  return [=](const Frame& frame) {
    const ConvShape& shape = batched.shape;
    const float *w = frame.data<float>(op.filter), *scale = frame.data<float>(op.scale);
    float *const scaled = static_cast<float*>(frame.scratch), *const bias = scaled + taps * K;
    for (int64_t tap = 0; scale && tap < taps; ++tap)
      for (int64_t k = 0; k < K; ++k) scaled[tap * K + k] = w[tap * K + k] * scale[k];
    op.bias ? copy_floats(frame.data<float>(op.bias), bias, K) : zero_floats(bias, K);
    for_each_task(batched.groups(), threads, [&](int64_t group, int thread) {
      float *const x = scaled + filter_floats + thread * thread_floats, *const y = x + batched.input_floats();
      const int64_t pixel = K * kLanes, image = shape.stored_rows() * shape.stored_columns() * K;
      batched.load_input(frame.data<float>(op.input), group, x);
      run_mix({{batched.input, x}, {batched.output, y}, scale ? scaled : w, 1, K, bias});
      if (activation.kind != Activation::kNone) activate_rows(activation, y, shape.P * shape.Q, pixel, pixel);
      for (int64_t p = 0; shape.pool != FusedPool::None && p < shape.P / 2; ++p)
        pool_rows(shape.pool, y + 2 * p * shape.Q * pixel, shape.Q, pixel, pixel, y + p * (shape.Q / 2) * pixel,
                  nullptr);
      transpose_matrix(y, kLanes, frame.data<float>(op.output) + group * kLanes * image, image, batched.images(group),
                       image, false);
    });
  };
}

Launch prepare_batched_input_grad(Call& call, const ConvCall& op) {
  const int threads = threads_for(call, op.shape);
  if (op.addend || op.shape.pool != FusedPool::None || !Batched::suits(op.shape, op.shape.C, threads)) return {};
  const Batched batched(op.shape);
  const int64_t thread_floats = spaced(batched.input_floats() + batched.output_floats()), row = op.shape.W * op.shape.C;
  call.scratch_bytes = threads * thread_floats * sizeof(float);
  return [=](const Frame& frame) {
    for_each_task(batched.groups(), threads, [&](int64_t group, int thread) {
      float *const dx = static_cast<float*>(frame.scratch) + thread * thread_floats, *const dy =
                                                                                         dx + batched.input_floats();
      batched.load_output(frame.data<float>(op.output), group, dy);
      zero_floats(dx, batched.input_floats());
      run_mix({{batched.output, dy}, {batched.input, dx}, frame.data<float>(op.filter), op.shape.K, 1, nullptr});
      batched.for_each_row(group, [&](int64_t at, int64_t padded) {
        transpose_matrix(dx + padded, kLanes, frame.data<float>(op.input) + at, op.shape.H * row, batched.images(group),
                         row, false);
      });
    });
  };
}

Launch prepare_batched_weight_grad(Call& call, const ConvCall& op) {
  constexpr int64_t kStretch = 64;  // pixels, which stay in the L1 cache
  const int threads = threads_for(call, op.shape);
  if (op.shape.pool != FusedPool::None || !Batched::suits(op.shape, op.shape.K, threads)) return {};
  const Batched batched(op.shape);
  const SmallSums sums(op, batched.groups(), threads);
  const int64_t K = op.shape.K, weights = op.filter.size(), total_floats = whole_lines((weights + K) * kLanes);
  const int64_t thread_floats = spaced(batched.input_floats() + batched.output_floats() + total_floats);
  call.scratch_bytes = sums.scratch_floats(thread_floats) * sizeof(float);
  return [=](const Frame& frame) {
    sums.run(frame, thread_floats, [&](int64_t group, float* dw, float* dbias, float* x) {
      float *const dy = x + batched.input_floats(), *const totals = dy + batched.output_floats();
      batched.load_input(frame.data<float>(op.input), group, x);
      batched.load_output(frame.data<float>(op.output), group, dy);
      zero_floats(totals, total_floats);
      const int64_t pixels = batched.output.pixels.size(), stretches = ceil_div(pixels, kStretch);
      for (int64_t i = 0; i < stretches; ++i) {
        const Range range = share(pixels, i, stretches);
        for (int64_t k = 0, count; k < K; k += count)
          sum_products<kRows>({batched.input, x}, {batched.output, dy}, range, k, count = next_tile_rows(K - k, kRows),
                              totals);
        if (dbias)
          add_rows(dy + range.begin * K * kLanes, range.end - range.begin, K * kLanes, K * kLanes,
                   totals + weights * kLanes);
      }
      for (int64_t i = 0; i < weights; ++i) dw[i] += sum_lanes(load(totals + i * kLanes));
      for (int64_t k = 0; dbias && k < K; ++k) dbias[k] += sum_lanes(load(totals + (weights + k) * kLanes));
    });
  };
}

}  // namespace pyconv::PYCONV_TARGET
