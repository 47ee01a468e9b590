// Winograd's algorithms in one dimension, worked out by the compiler.
//
// A scheme splits the sum of dy[o] * w[t] * x[o + t] into few products, one for each "point":
//
//   sum over points p of (result · dy)[p] * (filter · w)[p] * (data · x)[p]
//
// The derivative by dy is the forward pass and the derivative by w is the weight gradient, so three matrices describe
// both. Two dimensions apply them along the rows and along the columns.
#pragma once

#include "cpu/winograd/algorithm.h"

namespace pyconv::PYCONV_TARGET::winograd {

struct Matrix {
  int rows = 0, columns = 0;
  double at[kMaxSide][kMaxSide] = {};
};

// Each matrix has a row for each point.
struct Scheme {
  Matrix data, filter, result;
};

constexpr Scheme empty_scheme(int inputs, int taps, int outputs) { return {{0, inputs}, {0, taps}, {0, outputs}}; }

// The factor by which a scheme, enlarges the mean square of the rounding errors of its products.
constexpr double amplification(const Scheme& scheme) {
  auto power = [](const Matrix& matrix, int point) {
    double sum = 0;
    for (double value : matrix.at[point]) sum += value * value;
    return sum;
  };
  double sum = 0;
  for (int p = 0; p < scheme.data.rows; ++p) {
    sum += power(scheme.data, p) * power(scheme.filter, p) * power(scheme.result, p);
  }
  return sum / (scheme.filter.columns * scheme.result.columns);
}

// By the number of points: those beside infinity, from a search for the least amplification. Opposite points are
// neighbours, since their rows share sums. The usual 0, ±1, ±2 would more than double the error of six points.
constexpr double kFinitePoints[11][9] = {
    {},
    {},
    {0},
    {1, -1},
    {0, 1, -1},
    {0.375, -0.375, 1.25, -1.25},
    {0, 2 / 3., -2 / 3., 1.5, -1.5},
    {0.28125, -0.28125, 0.84375, -0.84375, 1.75, -1.75},
    {0, 1, -1, 0.5, -0.5, 2, -2},
    {},
    {0, 0.421875, -0.421875, 0.8125, -0.8125, 1.234375, -1.234375, 2.375, -2.375},
};

// F(outputs, taps), by Toom and Cook: `filter` and `result` evaluate polynomials, and `data` interpolates.
constexpr Scheme toom_cook(int outputs, int taps) {
  const int count = outputs + taps - 1, infinity = count - 1;
  Scheme scheme = {{count, count}, {count, taps}, {count, outputs}};
  if (taps == 1) {
    for (int p = 0; p < count; ++p) scheme.data.at[p][p] = scheme.filter.at[p][0] = scheme.result.at[p][p] = 1;
    return scheme;
  }
  const double* points = kFinitePoints[count];
  for (int p = 0; p < count; ++p) {
    double* polynomial = scheme.data.at[p];  // zero at every other finite point
    double value = 1;                        // of that polynomial, at this point
    polynomial[0] = 1;
    for (int other = 0; other < infinity; ++other) {
      if (other == p) continue;
      for (int i = infinity; i >= 0; --i) polynomial[i] = (i ? polynomial[i - 1] : 0) - points[other] * polynomial[i];
      if (p != infinity) value *= points[p] - points[other];
    }
    if (p == infinity) break;
    double power = 1;
    for (int i = 0; i < outputs || i < taps; ++i, power *= points[p]) {
      if (i < taps) scheme.filter.at[p][i] = power / value;
      if (i < outputs) scheme.result.at[p][i] = power;
    }
  }
  scheme.filter.at[infinity][taps - 1] = scheme.result.at[infinity][outputs - 1] = 1;
  return scheme;
}

// Three taps over a whole map of two pixels, whose neighbours are padding: three products for four.
constexpr Scheme padded_pair() {
  return {{3, 4, {{0, 1, 1, 0}, {0, 0, 1, 0}, {0, 1, 0, 0}}},
          {3, 3, {{0, 1, 0}, {0, -1, 1}, {1, -1, 0}}},
          {3, 2, {{1, 1}, {1, 0}, {0, 1}}}};
}

// Adds the rows of `part` to `whole`, in every `step`th column from `first` on.
constexpr void append(Matrix& whole, const Matrix& part, int first, int step) {
  for (int p = 0; p < part.rows; ++p, ++whole.rows) {
    for (int i = 0; i < part.columns; ++i) whole.at[whole.rows][first + i * step] = part.at[p][i];
  }
}

// A long filter as the sum of its two halves. For seven taps this is both faster and more accurate than F(2, 7).
constexpr Scheme in_halves(int outputs, int taps) {
  Scheme scheme = empty_scheme(outputs + taps - 1, taps, outputs);
  for (const int first : {0, taps / 2}) {
    const Scheme part = toom_cook(outputs, first ? taps - first : taps / 2);
    append(scheme.data, part.data, first, 1);
    append(scheme.filter, part.filter, first, 1);
    append(scheme.result, part.result, 0, 1);
  }
  return scheme;
}

// Stride 2: the even taps meet only the even inputs, and the odd taps the odd ones.
constexpr Scheme halving(int outputs, int taps) {
  Scheme scheme = empty_scheme(2 * outputs - 2 + taps, taps, outputs);
  for (int phase = 0; phase < 2; ++phase) {
    const Scheme part = toom_cook(outputs, (taps - phase + 1) / 2);
    append(scheme.data, part.data, phase, 2);
    append(scheme.filter, part.filter, phase, 2);
    append(scheme.result, part.result, 0, 1);
  }
  return scheme;
}

// Chosen so that, with the usual padding, the first tile of dx starts at its edge.
constexpr int doubling_gap(int taps) { return taps / 2 % 2; }

// The input gradient of stride 2: stride 1 over a map with a zero after each pixel. Every other output meets the even
// taps, and the rest the odd ones. The first output's window starts doubling_gap() before a pixel.
constexpr Scheme doubling(int steps, int taps) {
  Scheme scheme = empty_scheme(steps + taps / 2, taps, 2 * steps);
  for (int phase = 0; phase < 2; ++phase) {
    const int first_tap = (phase + doubling_gap(taps)) % 2;
    const Scheme part = toom_cook(steps, (taps - first_tap + 1) / 2);
    append(scheme.data, part.data, (phase + first_tap - doubling_gap(taps)) / 2, 1);
    append(scheme.filter, part.filter, first_tap, 2);
    append(scheme.result, part.result, phase, 2);
  }
  return scheme;
}

}  // namespace pyconv::PYCONV_TARGET::winograd
