// Convolution by its definition, a strip of channels at a time.
#include <algorithm>

#include "math/activations.h"
#include "math/conv_call.h"
#include "portable/strip.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// The strip of channels that one call owns, in a map of `channels` channels. No strip spans two groups.
struct StripPlace {
  int64_t outer, group, channel, left;

  PYCONV_SHARED StripPlace(int64_t index, int64_t channels, int64_t groups) {
    const int64_t per_group = channels / groups, strips = strips_in(per_group), within = index % strips * kStrip;
    outer = index / strips / groups, group = index / strips % groups;
    channel = group * per_group + within, left = per_group - within;
  }

  static int64_t count(int64_t channels, int64_t groups) { return groups * strips_in(channels / groups); }
};

template <class T>
PYCONV_SHARED Strip convolve_pixel(const ConvShape& g, const T* x, const T* w, int64_t n, int64_t p, int64_t q,
                                   const StripPlace& place) {
  const int64_t inputs = g.group_inputs();
  Strip strip(place.left);
  for (int64_t r = 0; r < g.R; ++r) {
    const int64_t row = g.rows.input(p, r);
    for (int64_t s = 0; s < g.S && row >= 0 && row < g.H; ++s) {
      const int64_t column = g.columns.input(q, s);
      if (column < 0 || column >= g.W) continue;
      strip.add(inputs, x + ((n * g.H + row) * g.W + column) * g.C + place.group * inputs, 1,
                w + (r * g.S + s) * inputs * g.K + place.channel, g.K, 1);
    }
  }
  return strip;
}

template <class T>
Launch prepare_conv_forward_as(const ConvCall& op, const Activation& activation) {
  return [=](const Frame& frame) {
    const T *x = frame.data<T>(op.input), *w = frame.data<T>(op.filter), *residual = frame.data<T>(op.addend);
    const T *scale = frame.data<T>(op.scale), *bias = frame.data<T>(op.bias);
    T* y = frame.data<T>(op.output);
    uint8_t* winners = frame.data<uint8_t>(op.winners);
    const ConvShape g = op.shape;
    const Activation finish = activation;
    const int64_t rows = g.stored_rows(), columns = g.stored_columns(), side = g.pool == FusedPool::None ? 1 : 2;
    const auto body = [=] PYCONV_SHARED(int64_t i) {
      const StripPlace place(i, g.K, g.groups);
      const int64_t n = place.outer / columns / rows, at = place.outer * g.K + place.channel;
      for (int corner = 0; corner < side * side; ++corner) {
        const int64_t p = place.outer / columns % rows * side + corner / 2,
                      q = place.outer % columns * side + corner % 2;
        const Strip strip = convolve_pixel(g, x, w, n, p, q, place);
        for (int j = 0; j < strip.count; ++j) {
          const int64_t k = place.channel + j;
          double sum = strip.sums[j] * (scale ? scale[k] : 1) + (bias ? bias[k] : 0);
          if (residual) sum += residual[((n * g.P + p) * g.Q + q) * g.K + k];
          const T value = activate(finish, T(sum));
          if (g.pool == FusedPool::Avg) {
            y[at + j] = (corner ? y[at + j] : 0) + value / 4;
          } else if (corner == 0 || value > y[at + j] || value != value) {
            y[at + j] = value;
            if (winners) winners[at + j] = corner;
          }
        }
      }
    };
    for_each(frame, g.N * rows * columns * StripPlace::count(g.K, g.groups), body, g.R * g.S * g.group_inputs());
  };
}

size_t unpooled_bytes(const ConvCall& op) {
  const ConvShape& g = op.shape;
  return g.pool == FusedPool::None ? 0 : g.N * g.P * g.Q * g.K * itemsize(op.dtype);
}

// The gradient of the map before the pool: dy itself, or spread out in `spread`.
template <class T>
const T* unpooled_gradient(const Frame& frame, const ConvCall& op, T* spread) {
  const T* dy = frame.data<T>(op.output);
  const uint8_t* winners = frame.data<uint8_t>(op.winners);
  const ConvShape g = op.shape;
  if (g.pool == FusedPool::None) return dy;
  const auto body = [=] PYCONV_SHARED(int64_t pixel) {
    const int64_t q = pixel % g.Q, p = pixel / g.Q % g.P, n = pixel / g.Q / g.P;
    const int64_t at = ((n * (g.P / 2) + p / 2) * (g.Q / 2) + q / 2) * g.K, corner = p % 2 * 2 + q % 2;
    const bool pooled = p / 2 < g.P / 2 && q / 2 < g.Q / 2;
    for (int64_t k = 0; k < g.K; ++k)
      spread[pixel * g.K + k] = !pooled ? 0 : !winners ? dy[at + k] / 4 : winners[at + k] == corner ? dy[at + k] : 0;
  };
  for_each(frame, g.N * g.P * g.Q, body, g.K);
  return spread;
}

// The output that reads `input` through `tap`, or -1.
PYCONV_SHARED inline int64_t conv_reader(const ConvAxis& axis, int64_t input, int64_t tap, int64_t outputs) {
  const int64_t distance = input - axis.input(0, tap);
  return distance >= 0 && distance % axis.stride == 0 && distance / axis.stride < outputs ? distance / axis.stride : -1;
}

template <class T>
Launch prepare_conv_input_grad_as(const ConvCall& op) {
  return [=](const Frame& frame) {
    const T* dy = unpooled_gradient(frame, op, static_cast<T*>(frame.scratch));
    const T *w = frame.data<T>(op.filter), *addend = frame.data<T>(op.addend);
    T* dx = frame.data<T>(op.input);
    const ConvShape g = op.shape;
    const int64_t inputs = g.group_inputs(), outputs = g.group_outputs();
    const auto body = [=] PYCONV_SHARED(int64_t i) {
      const StripPlace place(i, g.C, g.groups);
      const int64_t column = place.outer % g.W, row = place.outer / g.W % g.H, n = place.outer / g.W / g.H;
      const int64_t k = place.group * outputs, at = place.outer * g.C + place.channel;
      Strip strip(place.left);
      for (int64_t r = 0; r < g.R; ++r) {
        const int64_t p = conv_reader(g.rows, row, r, g.P);
        for (int64_t s = 0; s < g.S && p >= 0; ++s) {
          const int64_t q = conv_reader(g.columns, column, s, g.Q);
          if (q < 0) continue;
          strip.add(outputs, dy + ((n * g.P + p) * g.Q + q) * g.K + k, 1,
                    w + ((r * g.S + s) * inputs + inputs - place.left) * g.K + k, 1, g.K);
        }
      }
      for (int j = 0; j < strip.count; ++j) dx[at + j] = T(strip.sums[j] + (addend ? addend[at + j] : 0));
    };
    for_each(frame, g.N * g.H * g.W * StripPlace::count(g.C, g.groups), body, g.R * g.S * outputs);
  };
}

// The outputs below this one read, through `tap`, inputs before `input`.
PYCONV_SHARED inline int64_t conv_outputs_before(const ConvAxis& axis, int64_t input, int64_t tap, int64_t outputs) {
  const int64_t distance = input - axis.input(0, tap), count = (distance + axis.stride - 1) / axis.stride;
  return distance <= 0 ? 0 : count < outputs ? count : outputs;
}

// Parts of the map are summed apart, so that a small filter still makes many calls, and a part stays in the cache.
// The bias is one more row of the filter, whose input is 1.
template <class T>
Launch prepare_conv_weight_grad_as(Call& call, const ConvCall& op) {
  constexpr int64_t kMostPartialSums = 1 << 20, kLeastPartPixels = 256;
  const ConvShape g = op.shape;
  const int64_t filter_rows = g.R * g.S * g.group_inputs(), rows = filter_rows + 1, lines = g.N * g.P;
  const int64_t parts =
      std::max<int64_t>(1, std::min({lines, lines * g.Q / kLeastPartPixels, kMostPartialSums / (rows * g.K)}));
  call.scratch_bytes = parts * rows * g.K * sizeof(double) + unpooled_bytes(op);
  return [=](const Frame& frame) {
    double* partial = static_cast<double*>(frame.scratch);
    const T* dy = unpooled_gradient(frame, op, reinterpret_cast<T*>(partial + parts * rows * g.K));
    const T* x = frame.data<T>(op.input);
    T *dw = frame.data<T>(op.filter), *dbias = frame.data<T>(op.bias);
    const int64_t inputs = g.group_inputs();
    const auto sum_part = [=] PYCONV_SHARED(int64_t i) {
      const StripPlace place(i, g.K, g.groups);
      const int64_t part = place.outer / rows, row = place.outer % rows;
      const int64_t r = row / inputs / g.S, s = row / inputs % g.S, c = place.group * inputs + row % inputs;
      const int64_t q = conv_outputs_before(g.columns, 0, s, g.Q), end = conv_outputs_before(g.columns, g.W, s, g.Q);
      const T one = 1;
      Strip strip(place.left);
      for (int64_t line = lines * part / parts, last = lines * (part + 1) / parts; line < last; ++line) {
        const T* gradients = dy + line * g.Q * g.K + place.channel;
        const int64_t h = g.rows.input(line % g.P, r);
        if (row == filter_rows) {
          strip.add(g.Q, &one, 0, gradients, g.K, 1);
        } else if (h >= 0 && h < g.H && q < end) {
          strip.add(end - q, x + ((line / g.P * g.H + h) * g.W + g.columns.input(q, s)) * g.C + c,
                    g.columns.stride * g.C, gradients + q * g.K, g.K, 1);
        }
      }
      for (int j = 0; j < strip.count; ++j) partial[place.outer * g.K + place.channel + j] = strip.sums[j];
    };
    for_each(frame, parts * rows * StripPlace::count(g.K, g.groups), sum_part, lines * g.Q / parts);
    const auto add_parts = [=] PYCONV_SHARED(int64_t i) {
      double sum = 0;
      for (int64_t part = 0; part < parts; ++part) sum += partial[part * rows * g.K + i];
      (i < filter_rows * g.K ? dw[i] : dbias[i - filter_rows * g.K]) = T(sum);
    };
    for_each(frame, (dbias ? rows : filter_rows) * g.K, add_parts, parts);
  };
}

Launch prepare_conv_forward(Call& call) {
  const ConvCall op(call, ConvPass::Forward);
  const Activation activation = parse_activation(call);
  return op.dtype == DType::Float32 ? prepare_conv_forward_as<float>(op, activation)
                                    : prepare_conv_forward_as<double>(op, activation);
}

Launch prepare_conv_input_grad(Call& call) {
  const ConvCall op(call, ConvPass::InputGrad);
  call.scratch_bytes = unpooled_bytes(op);
  return op.dtype == DType::Float32 ? prepare_conv_input_grad_as<float>(op) : prepare_conv_input_grad_as<double>(op);
}

Launch prepare_conv_weight_grad(Call& call) {
  const ConvCall op(call, ConvPass::WeightGrad);
  return op.dtype == DType::Float32 ? prepare_conv_weight_grad_as<float>(call, op)
                                    : prepare_conv_weight_grad_as<double>(call, op);
}

}  // namespace

PYCONV_KERNEL(conv_forward, prepare_conv_forward);
PYCONV_KERNEL(conv_input_grad, prepare_conv_input_grad);
PYCONV_KERNEL(conv_weight_grad, prepare_conv_weight_grad);

}  // namespace pyconv::PYCONV_TARGET
