// Kernels that change an image's pixels where they are. White is 255 in bytes and 1 in floats.
#include "math/image_call.h"
#include "portable/for_each.h"
#include "portable/pixel_runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// The same numbers as in pyconv/vision/transforms/kernels.py.
enum class Adjustment { None, Brightness, Contrast, Saturation, Hue, Gray, ToHsv, FromHsv };

template <class Real>
PYCONV_SHARED PYCONV_INLINE Real clamped(Real value, Real high) {
  return value < 0 ? 0 : value > high ? high : value;
}

// Hue in turns, saturation from 0 to 1, and value in the units of the colour.
template <class Real>
PYCONV_SHARED PYCONV_INLINE void rgb_to_hsv(Real (&color)[3]) {
  const Real r = color[0], g = color[1], b = color[2];
  const Real upper = r > g ? r : g, lower = r < g ? r : g;
  const Real most = upper > b ? upper : b, chroma = most - (lower < b ? lower : b);
  const Real sixths = most == r   ? g - b + (g < b ? 6 * chroma : 0)
                      : most == g ? b - r + 2 * chroma
                                  : r - g + 4 * chroma;
  color[0] = chroma > 0 ? sixths / (6 * chroma) : 0;
  color[1] = chroma > 0 ? chroma / most : 0;
  color[2] = most;
}

// The hue may be from -0.5 to 1.5 turns.
template <class Real>
PYCONV_SHARED PYCONV_INLINE void hsv_to_rgb(Real (&color)[3]) {
  const Real sixths = 6 * (color[0] + (color[0] < 0) - (color[0] > 1)), chroma = color[1] * color[2], value = color[2];
  for (int c = 0; c < 3; ++c) {
    const Real away = Real(::fabs(sixths - 2 * c)), around = 6 - away;  // from this primary, either way round
    color[c] = value - chroma * clamped((away < around ? away : around) - 1, Real(1));
  }
}

// Bytes get Pillow's weights, floats torchvision's.
template <class T>
PYCONV_SHARED PYCONV_INLINE PixelReal<T> luma(const T* pixel, int64_t channels) {
  using Real = PixelReal<T>;
  if (channels < 3) return pixel[0];
  if constexpr (std::is_same_v<T, uint8_t>) {
    return Real((19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16);
  } else {
    return Real(0.2989) * pixel[0] + Real(0.587) * pixel[1] + Real(0.114) * pixel[2];
  }
}

template <class T>
Launch launch_image_color(Call& call, const ImageCall& image) {
  using Real = PixelReal<T>;
  const int64_t rows = image.N * image.H, area = image.H * image.W;
  call.scratch_bytes = (rows + image.N) * sizeof(double);
  return [=](const Frame& frame) {
    const T* x = frame.data<T>(image.x);
    const double* table = frame.data<double>(image.table);
    T* y = frame.data<T>(image.y);
    double *row_sums = static_cast<double*>(frame.scratch), *means = row_sums + rows;
    const auto sum_row = [=] PYCONV_SHARED(int64_t row) {
      double sum = 0;
      if (table[row / image.H * image.table_step] == double(Adjustment::Contrast)) {
        for (int64_t w = 0; w < image.W; ++w) sum += luma(x + (row * image.W + w) * image.C, image.C);
      }
      row_sums[row] = sum;
    };
    const auto average = [=] PYCONV_SHARED(int64_t n) {
      double sum = 0;
      for (int64_t h = 0; h < image.H; ++h) sum += row_sums[n * image.H + h];
      means[n] = to_pixel<T>(sum / area);
    };
    const auto adjust = [=] PYCONV_SHARED(int64_t i) {
      constexpr Real white = std::is_same_v<T, uint8_t> ? 255 : 1;
      const PixelRun run(i, image);
      const int64_t n = run.n, next = image.C >= 3;
      const auto what = Adjustment(bounded(table[n * image.table_step], 0, 255));
      const Real factor = Real(table[n * image.table_step + 1]);
      for (int64_t at = run.row + run.begin; at < run.row + run.end; ++at) {
        const T* pixel = x + at * image.C;
        Real color[3] = {Real(pixel[0]), Real(pixel[next]), Real(pixel[2 * next])};
        Real half = Real(0.5);
        if (what == Adjustment::Gray) {
          color[0] = color[1] = color[2] = luma(pixel, image.C);
        } else if (what == Adjustment::Hue) {
          rgb_to_hsv(color);
          color[0] += factor;
          hsv_to_rgb(color);
        } else if (what == Adjustment::ToHsv) {
          rgb_to_hsv(color);
          color[0] *= white, color[1] *= white;
        } else if (what == Adjustment::FromHsv) {
          color[0] /= white, color[1] /= white;
          hsv_to_rgb(color);
        } else if (what != Adjustment::None) {
          Real base = what == Adjustment::Contrast ? Real(means[n]) : 0;
          if (what == Adjustment::Saturation) base = luma(pixel, image.C);
          color[0] = clamped(base + factor * (color[0] - base), white);
          color[1] = clamped(base + factor * (color[1] - base), white);
          color[2] = clamped(base + factor * (color[2] - base), white);
          half = 0;  // Pillow and torchvision both cut a blend off
        }
        T* to = y + at * image.K;
        to[0] = to_pixel<T>(color[0], half);
        if (image.K >= 3) to[1] = to_pixel<T>(color[1], half), to[2] = to_pixel<T>(color[2], half);
        if (image.K % 2 == 0) to[image.K - 1] = pixel[image.C - 1];  // opacity
      }
    };
    for_each(frame, rows, sum_row, image.W);
    for_each(frame, image.N, average, image.H);
    for_each(frame, PixelRun::count(image), adjust, 4 * image.W);
  };
}

Launch prepare_image_color(Call& call) {
  const ImageCall image(call, 2);
  call.require(image.x.dtype == image.y.dtype && image.H == image.P && image.W == image.Q && image.C <= 4 &&
                   (image.K == image.C || image.K == 1 || image.K == 3),
               "x must have at most 4 channels; y its dtype and size, and 1, 3 or as many channels");
  return dispatch_pixels(image, [&](auto zero) { return launch_image_color<decltype(zero)>(call, image); });
}

template <class T>
Launch launch_image_scale(const ScaleCall& image) {
  using Real = PixelReal<T>;
  return [=](const Frame& frame) {
    const T* x = frame.data<T>(image.x);
    const double* table = frame.data<double>(image.table);
    Real* y = frame.data<Real>(image.y);
    for_each(frame, image.x.size(), [=] PYCONV_SHARED(int64_t i) {
      const double* channel = table + 1 + i % image.C;
      y[i] = (x[i] / Real(table[0]) - Real(channel[0])) / Real(channel[image.C]);
    });
  };
}

Launch prepare_image_scale(Call& call) {
  const ScaleCall image(call);
  return dispatch_pixels(image, [&](auto zero) { return launch_image_scale<decltype(zero)>(image); });
}

template <class T>
Launch launch_image_erase(const ImageCall& image, const Operand& fill) {
  const bool per_pixel = fill.size() != image.C;
  return [=](const Frame& frame) {
    const T *x = frame.data<T>(image.x), *values = frame.data<T>(fill);
    const double* table = frame.data<double>(image.table);
    T* y = frame.data<T>(image.y);
    const int64_t value_count = fill.size();
    for_each(frame, image.N * image.H * image.W, [=] PYCONV_SHARED(int64_t i) {
      const int64_t row = i / image.W, n = row / image.H, at = i * image.C;
      const double* box = table + n * image.table_step;
      const double down = row - n * image.H - box[0], across = i - row * image.W - box[1];
      const bool erased = down >= 0 && down < box[2] && across >= 0 && across < box[3];
      const T* from = !erased ? x + at : per_pixel ? values + at % value_count : values;
      for (int64_t c = 0; c < image.C; ++c) y[at + c] = from[c];
    });
  };
}

Launch prepare_image_erase(Call& call) {
  const ImageCall image(call, 4);
  const Operand& fill = call.tensor("fill");
  image.require_same_channels(call);
  call.require(image.x.same_shape(image.y), "x and y differ in shape");
  call.require(fill.dense() && fill.dtype == image.x.dtype && fill.size() % image.C == 0,
               "fill must hold whole pixels of x's dtype");
  return dispatch_pixels(image, [&](auto zero) { return launch_image_erase<decltype(zero)>(image, fill); });
}

}  // namespace

PYCONV_KERNEL(image_color, prepare_image_color);
PYCONV_KERNEL(image_scale, prepare_image_scale);
PYCONV_KERNEL(image_erase, prepare_image_erase);

}  // namespace pyconv::PYCONV_TARGET
