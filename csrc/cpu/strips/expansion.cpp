// A 1x1 convolution with its filter in strips, and the depthwise convolution after it, as in an inverted residual
// block.
//
// One strip of the wide map in between is made for a band of rows, in the thread's own cache and with its padding, and
// is used at once. Rows that two bands share are computed twice, which costs less than handing them between cores. The
// limit is the rate of multiply-adds for the first layer, and that of loads for the second.
#include "cpu/epilogue.h"
#include "cpu/strips/layout.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET::strips {
namespace {

constexpr int64_t kBandFloats = 96 << 10;
constexpr int kPixels = tile_rows(kTileVectors) - 1;  // in registers together

// One run's tensors.
struct Data {
  const float *x, *strips, *first_scale, *first_bias, *w, *scale, *bias;
  float* y;
};

// The depthwise layer on one strip of a band. Pixel i has its first tap at wide + corners[i], and goes to y + i * K.
struct Depthwise {
  const ConvShape& shape;
  const float* wide;
  const int64_t* corners;
  int64_t pixels, pitch, width;
  const float *w, *scale, *bias;
  float* y;
  int columns;
  bool clamp;
  float ceiling;
};

template <int Vectors = kTileVectors>
void convolve(const Depthwise d) {
  if constexpr (Vectors > 1)
    if (vectors_for(d.columns) < Vectors) return convolve<Vectors - 1>(d);
  const int64_t K = d.shape.K, R = d.shape.R, S = d.shape.S;
  const auto lanes = [&](int j) { return j + 1 < Vectors ? kLanes : d.columns - j * kLanes; };
  for (int64_t first = 0; first < d.pixels; first += kPixels) {
    Vec sums[kPixels][Vectors];
    const float* corners[kPixels];
    float* targets[kPixels];
    PYCONV_EACH(i, kPixels) {
      const int64_t pixel = std::min(first + i, d.pixels - 1);  // the last one repeats
      corners[i] = d.wide + d.corners[pixel], targets[i] = d.y + pixel * K;
      PYCONV_EACH(j, Vectors) sums[i][j] = Vec{}, prefetch_to_write(targets[i], j * kLanes);
    }
    const float* w = d.w;
    for (int64_t r = 0; r < R; ++r) {
      for (int64_t s = 0, at = r * d.pitch; s < S; ++s, at += d.width, w += K) {
        PYCONV_EACH(j, Vectors) {
          const Vec weights = load(w + j * kLanes, lanes(j));
          PYCONV_EACH(i, kPixels) sums[i][j] += load(corners[i] + at + j * kLanes) * weights;
        }
      }
    }
    PYCONV_EACH(j, Vectors) {
      const Vec scale = d.scale ? load(d.scale + j * kLanes, lanes(j)) : splat(1);
      const Vec bias = d.bias ? load(d.bias + j * kLanes, lanes(j)) : Vec{};
      PYCONV_EACH(i, kPixels) {
        const Vec value = fma(sums[i][j], scale, bias);
        store(targets[i] + j * kLanes, d.clamp ? clamped(value, splat(d.ceiling)) : value, lanes(j));
      }
    }
  }
}

class Expansion {
 public:
  // `s` is the depthwise layer's shape.
  Expansion(const ConvShape& s, const Layout& layout, const Activation& first, const Activation& second,
            const Call& call)
      : shape_(s),
        layout_(layout),
        first_(first),
        second_(second),
        pitch_(((s.Q - 1) * s.columns.stride + s.S) * layout.width),
        columns_(std::clamp<int64_t>(pitch_ / layout.width - s.columns.padding, 0, s.W)),
        threads_(threads_for(call, double(s.N) * s.H * s.W * layout.operand.size())) {
    const int64_t least_rows = std::max<int64_t>(3, 3 * (s.R - 1));  // of a band, so that few are computed twice
    const int64_t groups = strip_groups(layout.count, s.N * s.H * s.W, least_rows * s.W, threads_);
    bands_ = ceil_div(s.P, std::max(least_rows, kBandFloats / (pitch_ * s.rows.stride)));
    const int64_t sharers = ceil_div(threads_, groups);
    while (s.N * bands_ % sharers && s.N * bands_ < 8 * sharers && bands_ < s.P) ++bands_;
    pieces_ = list_pieces(s.N * bands_, layout.count, groups);
    wide_floats_ = ((ceil_div(s.P, bands_) - 1) * s.rows.stride + s.R) * pitch_;
  }

  size_t scratch_bytes() const { return threads_ * own_bytes(); }

  void run(const Data& data, char* scratch) const {
    Tasks tasks(pieces_.size(), threads_);
    parallel(tasks.threads(), [&](int thread, int) {
      Band band{};
      band.wide = reinterpret_cast<float*>(scratch + thread * own_bytes());
      band.sources = reinterpret_cast<int64_t*>(band.wide + wide_floats_);
      band.places = band.sources + most_pixels(), band.corners = band.places + most_pixels();
      for (int64_t task, listed = -1; tasks.take(thread, task);) {
        const Piece piece = pieces_[task];
        if (std::exchange(listed, piece.block) != piece.block) lay_out(piece.block, band);
        expand(data, piece.strip, pieces_[(task + 1) % pieces_.size()].strip, band);
        convolve_strip(data, piece.strip, band);
      }
    });
  }

 private:
  // The pixel of x at sources[i] is expanded to wide + places[i]. The rest of `wide` is zeros.
  struct Band {
    float* wide;
    int64_t *sources, *places, *corners;
    int64_t inputs, first_output, outputs;
  };

  int64_t most_pixels() const { return wide_floats_ / layout_.width; }
  int64_t own_bytes() const { return thread_bytes(wide_floats_ * sizeof(float) + 3 * most_pixels() * sizeof(int64_t)); }

  void lay_out(int64_t block, Band& band) const {
    const ConvShape s = shape_;
    const int64_t n = block / bands_, width = layout_.width, pitch = pitch_, channels = layout_.channels;
    const Range rows = share(s.P, block % bands_, bands_);
    const int64_t top = s.rows.input(rows.begin, 0), left = s.columns.padding * width;
    int64_t inputs = 0, outputs = 0;
    for (int64_t h = top; h < s.rows.input(rows.end - 1, s.R); ++h) {
      const int64_t line = (h - top) * pitch, count = h >= 0 && h < s.H ? columns_ : 0, end = left + count * width;
      zero_floats(band.wide + line, left), zero_floats(band.wide + line + end, pitch - end);
      for (int64_t i = 0; i < count; ++i, ++inputs)
        band.sources[inputs] = ((n * s.H + h) * s.W + i) * channels, band.places[inputs] = line + left + i * width;
    }
    for (int64_t p = 0; p < rows.end - rows.begin; ++p) {
      for (int64_t q = 0; q < s.Q; ++q)
        band.corners[outputs++] = p * s.rows.stride * pitch + q * s.columns.stride * width;
    }
    band.inputs = inputs, band.first_output = (n * s.P + rows.begin) * s.Q, band.outputs = outputs;
  }

  void expand(const Data& data, int64_t strip, int64_t next_strip, const Band& band) const {
    if (!band.inputs) return;
    const Range columns = layout_.columns(strip, shape_.K);
    Sweep sweep;
    sweep.a = data.x, sweep.a_rows = band.sources, sweep.rows = band.inputs;
    sweep.b = layout_.slab(data.strips, strip, 0, 0, layout_.channels);
    sweep.next = layout_.slab(data.strips, next_strip, 0, 0, layout_.channels);
    sweep.c = band.wide, sweep.c_rows = band.places;
    sweep.width = layout_.width, sweep.columns = columns.end - columns.begin;
    if (data.first_scale) sweep.scale = data.first_scale + columns.begin;
    if (data.first_bias) sweep.bias = data.first_bias + columns.begin;
    first_.set_clamp(sweep);
    Prefetcher nothing;
    sweep.run(nothing);
    for (int64_t i = 0; i < band.inputs; i += columns_)
      first_.activate(band.wide + band.places[i], columns_, sweep.columns, sweep.width);
  }

  void convolve_strip(const Data& data, int64_t strip, const Band& band) const {
    const Range columns = layout_.columns(strip, shape_.K);
    const auto own = [&](const float* values) { return values ? values + columns.begin : nullptr; };
    Depthwise layer = {shape_, band.wide, band.corners, band.outputs, pitch_, layout_.width};
    layer.w = own(data.w), layer.scale = own(data.scale), layer.bias = own(data.bias);
    layer.y = data.y + band.first_output * shape_.K + columns.begin, layer.columns = columns.end - columns.begin;
    second_.set_clamp(layer);
    convolve(layer);
    second_.activate(layer.y, band.outputs, layer.columns, shape_.K);
  }

  ConvShape shape_;
  Layout layout_;
  Epilogue first_, second_;
  int64_t pitch_;    // floats in a padded row of the wide map
  int64_t columns_;  // of x that are read
  int threads_;
  int64_t bands_, wide_floats_;
  std::vector<Piece> pieces_;
};

// The depthwise layer's call, whose input is never stored.
ConvCall depthwise_call(Call call) {
  Operand& wide = call.tensors["x"];
  wide.shape[3] = dense_tensor(call, "y", 4).shape[3], wide.strides[3] = 1;
  for (int dim = 2; dim >= 0; --dim) wide.strides[dim] = wide.strides[dim + 1] * wide.shape[dim + 1];
  return {call, ConvPass::Forward};
}

Activation first_activation(Call call) {
  call.attributes["activation"] = call.text("first_activation");
  call.attributes["slope"] = call.real("first_slope");
  return parse_activation(call);
}

Launch prepare(Call& call) {
  const Layout layout(call);
  const Operand x = dense_tensor(call, "x", 4);
  const ConvCall conv = depthwise_call(call);
  const ConvShape& s = conv.shape;
  call.require(layout.planes == 1 && layout.channels == x.shape[3] && layout.count == ceil_div(s.K, layout.width),
               "the strips must be a 1x1 filter from the channels of x to those of y");
  const auto plain = [](const ConvAxis& axis, int64_t taps) { return axis.dilation == 1 && axis.padding < taps; };
  call.require(conv.dtype == DType::Float32 && s.groups == s.K && s.pool == FusedPool::None && !conv.addend &&
                   plain(s.rows, s.R) && plain(s.columns, s.S),
               "the second layer must be depthwise float32, with no dilation, pool, residual or wide padding");
  const Operand first_scale = sized_optional(call, "first_scale", DType::Float32, s.K);
  const Operand first_bias = sized_optional(call, "first_bias", DType::Float32, s.K);
  const Expansion expansion(s, layout, first_activation(call), parse_activation(call), call);
  call.scratch_bytes = expansion.scratch_bytes();
  return [=](const Frame& frame) {
    expansion.run({frame.data<float>(x), frame.data<float>(layout.operand), frame.data<float>(first_scale),
                   frame.data<float>(first_bias), frame.data<float>(conv.filter), frame.data<float>(conv.scale),
                   frame.data<float>(conv.bias), frame.data<float>(conv.output)},
                  static_cast<char*>(frame.scratch));
  };
}

}  // namespace

PYCONV_KERNEL(expand_depthwise_strips, prepare);

}  // namespace pyconv::PYCONV_TARGET::strips
