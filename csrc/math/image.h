// The formulas of the image kernels: what lies past an edge, and how pixels are weighed when resampling.
#pragma once

#include <cmath>

#include "math/numbers.h"

namespace pyconv {

// The type that pixels of type T are computed in.
template <class T>
using PixelReal = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Bytes are clamped, then cut off after adding `half`: 0.5 rounds them.
template <class T, class Real>
PYCONV_SHARED PYCONV_INLINE T to_pixel(Real value, Real half = Real(0.5)) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    value += half;
    return T(value > 0 ? value < 255 ? value : 255 : 0);
  } else {
    return T(value);
  }
}

// Truncates a number from a table, whatever it holds.
PYCONV_SHARED PYCONV_INLINE int64_t bounded(double value, double low = -1e15, double high = 1e15) {
  return int64_t(value > low ? value < high ? value : high : low);
}

enum class Border : uint8_t { Constant, Edge, Reflect, Symmetric, Wrap };

// The pixel that stands at position `at` of a line, or -1 for the constant.
PYCONV_SHARED PYCONV_INLINE int64_t fold(int64_t at, int64_t size, Border border) {
  if (uint64_t(at) < uint64_t(size)) return at;
  if (border == Border::Constant) return -1;
  if (border == Border::Edge || size == 1) return at < 0 ? 0 : size - 1;
  const int64_t period = border == Border::Wrap ? size : border == Border::Reflect ? 2 * size - 2 : 2 * size;
  const int64_t phase = (at % period + period) % period;
  return phase < size ? phase : period - phase - (border == Border::Symmetric);
}

// Keys' cubic, at a distance of at most 2.
template <class Real>
PYCONV_SHARED PYCONV_INLINE Real keys_cubic(Real distance, Real a) {
  if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return (((distance - 5) * distance + 8) * distance - 4) * a;
}

enum class Filter : uint8_t { Nearest, NearestExact, Bilinear, Bicubic, Box, Hamming, Lanczos };

// The input pixels of a line that make one output pixel.
struct SourceTaps {
  int32_t first, count;
};

struct Resampler {
  Filter filter;
  bool antialias;  // widens the filter when shrinking, as Pillow always does

  PYCONV_SHARED double stretch(double scale) const { return antialias && scale > 1 ? scale : 1; }
  PYCONV_SHARED double reach(double scale) const {
    const double radius = filter == Filter::Lanczos   ? 3
                          : filter == Filter::Bicubic ? 2
                          : filter == Filter::Box     ? 0.5
                                                      : 1;
    return radius * stretch(scale);
  }
  PYCONV_SHARED int32_t most_taps(int64_t inputs, int64_t outputs) const {
    return filter <= Filter::NearestExact ? 1 : int32_t(2 * reach(double(inputs) / outputs) + 1e-6) + 1;
  }

  PYCONV_SHARED double weight(double offset) const {
    const double distance = ::fabs(offset), angle = 3.141592653589793 * distance;
    if (filter == Filter::Box) return offset > -0.5 && offset <= 0.5;
    if (filter == Filter::Bilinear) return distance < 1 ? 1 - distance : 0;
    if (filter == Filter::Bicubic) return distance < 2 ? keys_cubic(distance, antialias ? -0.5 : -0.75) : 0;
    if (distance == 0) return 1;
    const double sinc = ::sin(angle) / angle;
    if (filter == Filter::Hamming) return distance < 1 ? sinc * (0.54 + 0.46 * ::cos(angle)) : 0;
    return distance < 3 ? sinc * ::sin(angle / 3) / (angle / 3) : 0;
  }

  // The taps of pixel `at` of `outputs`. Writes `most_taps` weights, with zeros after the last that counts.
  template <class Real>
  PYCONV_SHARED SourceTaps taps(int64_t at, int64_t inputs, int64_t outputs, Real* weights) const {
    const double scale = double(inputs) / outputs, center = (at + 0.5) * scale, last = double(inputs - 1);
    if (filter <= Filter::NearestExact) {
      weights[0] = 1;
      const double source = filter == Filter::Nearest ? float(at) * (float(inputs) / float(outputs)) : center;
      return {int32_t(bounded(source, 0, last)), 1};
    }
    const int32_t most = most_taps(inputs, outputs);
    for (int32_t tap = 0; tap < most; ++tap) weights[tap] = 0;
    const int64_t begin = int64_t(::floor(center - reach(scale) + 0.5));
    const int64_t end = bounded(::floor(center + reach(scale) + 0.5), double(begin + 1), double(begin + most));
    const int64_t first = bounded(double(begin), 0, last), count = bounded(double(end - 1), 0, last) - first + 1;
    // Past the edge, an antialiasing filter is cut off, and a plain one repeats the last pixel.
    const double shrink = 1 / stretch(scale);
    double total = 0;
    for (int64_t source = antialias ? first : begin; source < (antialias ? first + count : end); ++source) {
      const double share = weight((source + 0.5 - center) * shrink);
      weights[fold(source, inputs, Border::Edge) - first] += Real(share);
      total += share;
    }
    const Real normalizer = Real(1 / total);
    for (int64_t tap = 0; tap < count; ++tap) weights[tap] *= normalizer;
    return {int32_t(first), int32_t(count)};
  }
};

// A part of an image, made to lie inside it.
struct Box {
  int64_t top, left, height, width;

  PYCONV_SHARED Box(const double* row, int64_t H, int64_t W)
      : top(bounded(row[0], 0, double(H - 1))),
        left(bounded(row[1], 0, double(W - 1))),
        height(bounded(row[2], 1, double(H - top))),
        width(bounded(row[3], 1, double(W - left))) {}
};

}  // namespace pyconv
