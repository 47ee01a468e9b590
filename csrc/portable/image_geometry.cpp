// Kernels that move an image's pixels.
#include "math/image_call.h"
#include "portable/for_each.h"
#include "portable/pixel_runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

struct OutputPixel {
  int64_t n, p, q;

  PYCONV_SHARED OutputPixel(int64_t i, const ImageCall& image) {
    const int64_t row = i / image.Q;
    n = row / image.P, p = row - n * image.P, q = i - row * image.Q;
  }
};

template <class T>
Launch launch_image_crop(const BorderCall& image) {
  return [=](const Frame& frame) {
    const T *x = frame.data<T>(image.x), *fill = frame.data<T>(image.fill);
    const double* table = frame.data<double>(image.table);
    T* y = frame.data<T>(image.y);
    for_each(frame, image.N * image.P * image.Q, [=] PYCONV_SHARED(int64_t i) {
      const OutputPixel at(i, image);
      const double* window = table + at.n * image.table_step;
      const int64_t h = fold(bounded(window[0]) + (window[2] ? image.P - 1 - at.p : at.p), image.H, image.border);
      const int64_t w = fold(bounded(window[1]) + (window[3] ? image.Q - 1 - at.q : at.q), image.W, image.border);
      const T* from = h < 0 || w < 0 ? fill : x + ((at.n * image.H + h) * image.W + w) * image.C;
      for (int64_t c = 0; c < image.C; ++c) y[i * image.C + c] = from[c];
    });
  };
}

Launch prepare_image_crop(Call& call) {
  const BorderCall image(call, 4);
  return dispatch_pixels(image, [&](auto zero) { return launch_image_crop<decltype(zero)>(image); });
}

constexpr double kNearest = 0.5 + 1e-9;  // so that rounding errors in a matrix do not decide a tie

// The `kTaps` pixels of a line around a position, and their weights.
template <class Real, int kTaps>
struct WarpTaps {
  int64_t sources[kTaps];
  Real weights[kTaps];

  PYCONV_SHARED WarpTaps(double position, int64_t size, Border border) {
    if (kTaps == 1) position += kNearest;
    int64_t before = bounded(position);
    before -= before > position;
    const Real past = Real(position - before);
    for (int tap = 0; tap < kTaps; ++tap) {
      const int step = tap - (kTaps == 4);
      const Real distance = step > 0 ? step - past : past - step;
      sources[tap] = fold(before + step, size, border);
      weights[tap] = kTaps == 1 ? 1 : kTaps == 2 ? 1 - distance : keys_cubic(distance, Real(-1));
    }
  }
};

template <class T, int kTaps>
Launch launch_image_warp(const BorderCall& image, bool sharp) {
  using Real = PixelReal<T>;
  const bool cuts = sharp && image.border == Border::Constant;
  const Border border = cuts ? Border::Edge : image.border;
  return [=](const Frame& frame) {
    const T *x = frame.data<T>(image.x), *fill = frame.data<T>(image.fill);
    const double* table = frame.data<double>(image.table);
    T* y = frame.data<T>(image.y);
    const auto body = [=] PYCONV_SHARED(int64_t i) {
      const PixelRun run(i, image);
      const int64_t H = image.H, W = image.W, C = image.C;
      const T* source = x + run.n * H * W * C;
      const double* m = table + run.n * image.table_step;
      const double u_step = m[0], u_start = m[1] * run.p + m[2], v_step = m[3], v_start = m[4] * run.p + m[5];
      for (int64_t q = run.begin; q < run.end; ++q) {
        const double u = u_start + u_step * q, v = v_start + v_step * q;
        T* to = y + (run.row + q) * C;
        // Most pixels are far from any edge.
        if (kTaps <= 2 && u >= 0 && u < W - 1 && v >= 0 && v < H - 1) {
          const int64_t w = int64_t(kTaps == 1 ? u + kNearest : u), h = int64_t(kTaps == 1 ? v + kNearest : v);
          const T *upper = source + (h * W + w) * C, *lower = upper + W * C;
          const Real right = Real(u - w), left = 1 - right, down = Real(v - h), up = 1 - down;
          for (int64_t c = 0; c < C; ++c) {
            to[c] = kTaps == 1 ? upper[c]
                               : to_pixel<T>(up * (left * upper[c] + right * upper[c + C]) +
                                             down * (left * lower[c] + right * lower[c + C]));
          }
        } else if (cuts && !(u >= -0.5 && u < W - 0.5 && v >= -0.5 && v < H - 0.5)) {
          for (int64_t c = 0; c < C; ++c) to[c] = fill[c];
        } else {
          const WarpTaps<Real, kTaps> rows(v, H, border), columns(u, W, border);
          for (int64_t c = 0; c < C; ++c) {
            Real sum = 0;
            for (int tap = 0; tap < kTaps * kTaps; ++tap) {
              const int r = tap / kTaps, s = tap % kTaps;
              const int64_t h = rows.sources[r], w = columns.sources[s];
              sum += rows.weights[r] * columns.weights[s] * ((h | w) < 0 ? fill[c] : source[(h * W + w) * C + c]);
            }
            to[c] = to_pixel<T>(sum);
          }
        }
      }
    };
    for_each(frame, PixelRun::count(image), body, image.Q * kTaps * kTaps);
  };
}

Launch prepare_image_warp(Call& call) {
  const BorderCall image(call, 6);
  const Filter filter = parse_filter(call);
  const bool sharp = call.integer("sharp") != 0;
  call.require(filter <= Filter::Bicubic, "interpolation must be nearest, bilinear or bicubic");
  return dispatch_pixels(image, [&](auto zero) {
    using T = decltype(zero);
    if (filter == Filter::Bicubic) return launch_image_warp<T, 4>(image, sharp);
    return filter == Filter::Bilinear ? launch_image_warp<T, 2>(image, sharp) : launch_image_warp<T, 1>(image, sharp);
  });
}

// First the taps of each box's P rows and Q columns go to scratch memory.
template <class T>
Launch launch_image_resample(Call& call, const ResizeCall& image) {
  using Real = PixelReal<T>;
  const int64_t sides = image.P + image.Q, lines = image.table.shape[0] * sides;
  const int64_t most = image.row_taps > image.column_taps ? image.row_taps : image.column_taps;
  call.scratch_bytes = lines * (sizeof(SourceTaps) + most * sizeof(Real));
  return [=](const Frame& frame) {
    const T* x = frame.data<T>(image.x);
    const double* table = frame.data<double>(image.table);
    T* y = frame.data<T>(image.y);
    SourceTaps* taps = static_cast<SourceTaps*>(frame.scratch);
    Real* weights = reinterpret_cast<Real*>(taps + lines);
    for_each(frame, lines, [=] PYCONV_SHARED(int64_t line) {
      const Box box(table + line / sides * image.table_step, image.H, image.W);
      const int64_t at = line % sides;
      const bool row = at < image.P;
      taps[line] = image.resampler.taps(row ? at : at - image.P, row ? box.height : box.width, row ? image.P : image.Q,
                                        weights + line * most);
      taps[line].first += int32_t(row ? box.top : box.left);
    });
    const auto body = [=] PYCONV_SHARED(int64_t i) {
      const OutputPixel at(i, image);
      const int64_t lines_before = image.table_step ? at.n * sides : 0;
      const int64_t row = lines_before + at.p, column = lines_before + image.P + at.q;
      const T* corner = x + ((at.n * image.H + taps[row].first) * image.W + taps[column].first) * image.C;
      for (int64_t c = 0; c < image.C; ++c) {
        Real sum = 0;
        for (int64_t r = 0; r < taps[row].count; ++r) {
          Real along = 0;
          for (int64_t s = 0; s < taps[column].count; ++s) {
            along += weights[column * most + s] * corner[(r * image.W + s) * image.C + c];
          }
          sum += weights[row * most + r] * along;
        }
        y[i * image.C + c] = to_pixel<T>(sum);
      }
    };
    for_each(frame, image.N * image.P * image.Q, body, image.C * most * most);
  };
}

Launch prepare_image_resample(Call& call) {
  const ResizeCall image(call);
  return dispatch_pixels(image, [&](auto zero) { return launch_image_resample<decltype(zero)>(call, image); });
}

}  // namespace

PYCONV_KERNEL(image_crop, prepare_image_crop);
PYCONV_KERNEL(image_warp, prepare_image_warp);
PYCONV_KERNEL(image_resample, prepare_image_resample);

}  // namespace pyconv::PYCONV_TARGET
