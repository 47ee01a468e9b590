// Direct convolution, for images of 1 or 3 channels and for depthwise layers, though it takes any shape. Threads that
// are neighbours take neighbouring packs of channels, so stores coalesce; the small filter and the pixels that windows
// share come from the L1 cache. Memory bandwidth is the limit. In a depthwise layer each lane of a pack reads its own
// input channel; otherwise the lanes share one.
#include "cuda/conv/conv.h"
#include "cuda/conv/reach.h"
#include "cuda/gemm/partials.h"
#include "cuda/launch.h"
#include "cuda/strips.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int kLongestSum = 256;  // of one run of additions, whose rounding errors add up

struct DirectInput {
  Map x;
  Bounds bounds;
  Divisor group_outputs;
  int group_inputs;

  DirectInput(const Conv& conv, const Frame& frame)
      : x(frame, conv.input),
        bounds(conv.input_bounds()),
        group_outputs(conv.shape.group_outputs()),
        group_inputs(static_cast<int>(conv.shape.group_inputs())) {}

  // Where the inputs of output channel k start.
  PYCONV_DEVICE int of_channel(int k) const {
    group_outputs.split(k);
    return k * group_inputs;
  }

  template <int V, bool Depthwise>
  PYCONV_DEVICE Floats<V> read(int channel, const Cursor& pixel, const Cursor& tap) const {
    if (!bounds.hold(pixel, tap)) return {};
    const uint32_t at = channel + pixel.offset + tap.offset;
    if constexpr (Depthwise) return x.read<V>(at);
    return splat<V>(x.get(at));
  }
};

// A thread makes four pixels, which are one window if a pool follows.
template <int V, bool Depthwise>
struct DirectForward {
  static constexpr int kThreads = 128;

  DirectInput input;
  Map w;
  Pixels pixels;
  FilterTaps taps;
  Epilogue epilogue;
  Divisor packs;

  PYCONV_DEVICE void operator()() const {
    int quad = blockIdx.x * kThreads + threadIdx.x;
    const int k = packs.split(quad) * V, K = packs.value * V;
    if (quad >= ceil_div(pixels.size, 4)) return;
    const int channel = input.of_channel(k);
    Cursor pixel[4];
    Floats<V> sums[4] = {};
    PYCONV_UNROLL
    for (int j = 0; j < 4; ++j) pixel[j] = pixels.at(4 * quad + j);
    for (int first = 0; first < taps.size; first += kLongestSum) {
      Floats<V> recent[4] = {};
      for (int t = first; t < least(first + kLongestSum, taps.size); ++t) {
        const Cursor tap = taps.at(t);
        const Floats<V> weight = w.read<V>(t * K + k);
        PYCONV_UNROLL
        for (int j = 0; j < 4; ++j) recent[j] = recent[j] + input.read<V, Depthwise>(channel, pixel[j], tap) * weight;
      }
      PYCONV_UNROLL
      for (int j = 0; j < 4; ++j) sums[j] = sums[j] + recent[j];
    }
    epilogue.finish_rows(sums, 4 * quad, k, k);
  }
};

// A thread gathers one element of dx, taking V output channels at a time, or else one depthwise pack.
template <int V, bool Depthwise>
struct DirectInputGrad {
  static constexpr int kThreads = 128, kResults = Depthwise ? V : 1;

  MapGrad dy;
  Map w, addend, dx;
  Reach rows, columns;
  Divisor packs, width, height, group_inputs;
  int group_outputs, count;

  PYCONV_DEVICE void operator()() const {
    const int index = blockIdx.x * kThreads + threadIdx.x;
    if (index >= count) return;
    int n = index, group = packs.split(n) * kResults;
    const int x = width.split(n), y = height.split(n), c = group_inputs.split(group), first = group * group_outputs;
    Floats<V> sum = {};
    for_readers(rows, columns, y, x, [&](int tap, int p, int q) {
      const int weights = (tap * group_inputs.value + c) * dy.channels;
      Floats<V> part = {};
      for (int k = first; k < first + group_outputs; k += V)
        part = part + dy.at<V>(n, p, q, k) * w.read<V>(weights + k);
      sum = sum + part;
    });
    Floats<kResults> result = {};
    PYCONV_LANEWISE(result[i % kResults] += sum[i]);
    dx.write(index * kResults, addend ? result + addend.read<kResults>(index * kResults) : result);
  }
};

// A thread sums nine taps of one pack of filters over its pixels. Each part of the pixels is one split of the sum.
template <int V, bool Depthwise>
struct DirectWeightGrad {
  static constexpr int kThreads = Strips::kThreads, kTaps = 9;

  DirectInput input;
  MapGrad dy;
  Pixels pixels;
  FilterTaps taps;
  Strips strips;
  Partials partials;

  PYCONV_DEVICE void operator()() const {
    const Strips::Share share = strips.share();
    for (int first = blockIdx.y * kTaps; first < taps.size; first += gridDim.y * kTaps) sum_taps(share, first);
  }

  PYCONV_DEVICE void sum_taps(const Strips::Share& share, int first) const {
    const int k = share.pack * V;
    const int channel = input.of_channel(k);
    Cursor tap[kTaps];
    Floats<V> sums[kTaps] = {}, bias_sum = {};
    PYCONV_UNROLL
    for (int t = 0; t < kTaps; ++t) tap[t] = taps.at(first + t);
    for (int index = share.begin; index < share.end; index += strips.height()) {
      int n = index;
      const int q = pixels.columns.count.split(n), p = pixels.rows.count.split(n);
      const Floats<V> grad = dy.at<V>(n, p, q, k);
      const Cursor pixel = pixels.at(index);
      bias_sum = bias_sum + grad;
      PYCONV_UNROLL
      for (int t = 0; t < kTaps; ++t) sums[t] = sums[t] + input.read<V, Depthwise>(channel, pixel, tap[t]) * grad;
    }

    const auto keep = [&](int row, const Floats<V>& sum) {
      const Floats<V> total = strips.sum(sum);
      if (share.leads)
        store(partials.data + share.part * partials.split_stride() + size_t(row) * partials.pitch + k, total);
    };
    PYCONV_UNROLL
    for (int t = 0; t < kTaps; ++t) {
      if (first + t < taps.size) keep(first + t, sums[t]);
    }
    if (first == 0) keep(taps.size, bias_sum);
  }
};

template <int V, bool Depthwise>
Launch plan_forward(const Conv& conv) {
  return [=](const Frame& frame) {
    using Kernel = DirectForward<V, Depthwise>;
    const Kernel kernel{{conv, frame}, Map(frame, conv.filter),      conv.output_pixels(),
                        conv.taps(),   conv.forward_epilogue(frame), conv.shape.K / V};
    launch(frame, ceil_div(ceil_div(kernel.pixels.size, 4) * kernel.packs.value, Kernel::kThreads), kernel);
  };
}

template <int V, bool Depthwise>
Launch plan_input_grad(const Conv& conv) {
  return [=](const Frame& frame) {
    using Kernel = DirectInputGrad<V, Depthwise>;
    const ConvShape& s = conv.shape;
    const int count = static_cast<int>(conv.input.size() / Kernel::kResults);
    launch(frame, ceil_div(count, Kernel::kThreads),
           Kernel{conv.output_grad(frame), Map(frame, conv.filter), Map(frame, conv.addend), Map(frame, conv.input),
                  Reach(s.rows, s.R, s.P), Reach(s.columns, s.S, s.Q), s.C / Kernel::kResults, s.W, s.H,
                  s.group_inputs(), static_cast<int>(s.group_outputs()), count});
  };
}

template <int V, bool Depthwise>
Launch plan_weight_grad(const Conv& conv, size_t& scratch_bytes) {
  using Kernel = DirectWeightGrad<V, Depthwise>;
  const int64_t tap_groups = least<int64_t>(ceil_div(conv.depth(), Kernel::kTaps), 65535);
  const int64_t blocks = ceil_div(2 * hardware(conv.device).multiprocessors, tap_groups);
  const Strips strips(conv.shape.K / V, conv.output_pixels().size, blocks, 8, kLongestSum);
  const Partials shape(conv.depth(), conv.shape.K, 1, strips.parts());
  scratch_bytes = shape.bytes();
  return [=](const Frame& frame) {
    Partials partials = shape;
    partials.data = static_cast<float*>(frame.scratch);
    launch(frame, dim3(strips.blocks(), static_cast<unsigned>(tap_groups)),
           Kernel{{conv, frame}, conv.output_grad(frame), conv.output_pixels(), conv.taps(), strips, partials},
           Strips::kSharedBytes);
    Epilogue all_groups = conv.weight_grad_epilogue(frame);
    all_groups.columns = static_cast<int>(conv.shape.K);
    sum_partials(frame, partials, all_groups);
  };
}

template <int V, bool Depthwise>
Launch plan_pass(const Conv& conv, size_t& scratch_bytes) {
  if (conv.pass == ConvPass::WeightGrad) return plan_weight_grad<V, Depthwise>(conv, scratch_bytes);
  return conv.pass == ConvPass::Forward ? plan_forward<V, Depthwise>(conv) : plan_input_grad<V, Depthwise>(conv);
}

}  // namespace

Launch plan_direct(const Conv& conv, size_t& scratch_bytes) {
  if (are_aligned({conv.filter, conv.output, conv.winners, conv.scale, conv.bias, conv.addend})) {
    if (conv.shape.group_outputs() % 4 == 0) return plan_pass<4, false>(conv, scratch_bytes);
    if (conv.is_depthwise() && conv.shape.K % 4 == 0 && conv.input.aligned)
      return plan_pass<4, true>(conv, scratch_bytes);
  }
  return plan_pass<1, false>(conv, scratch_bytes);
}

}  // namespace pyconv::PYCONV_GPU
