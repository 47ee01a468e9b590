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

// Where a part of a scheme lies in the whole: in every `step`th column from `first` on.
struct Place {
  int first, step;
};

// Adds a shorter filter, which is the `taps` taps of `base` from `skipped` on. Points that only the other taps need
// drop out. All parts use the same points, so they share the planes of the matrix that has the same place in each.
constexpr void append(Scheme& whole, const Scheme& base, int skipped, int taps, Place data, Place filter, Place result,
                      bool shares_data = false) {
  const auto add_row = [](Matrix& matrix, const double* row, int count, Place place, double factor) {
    for (int i = 0; i < count; ++i) {
      if (row[i] != 0) matrix.at[matrix.rows][place.first + i * place.step] = row[i] * factor;
    }
    ++matrix.rows;
  };
  for (int p = 0; p < base.data.rows; ++p) {
    const double* weights = base.filter.at[p] + skipped;
    bool needed = false;
    for (int i = 0; i < taps; ++i) needed |= weights[i] != 0;
    if (!needed) continue;
    const double scale = taps == 1 ? weights[0] : 1;  // a single tap is its own transform, at every point
    add_row(whole.filter, weights, taps, filter, 1 / scale);
    add_row(whole.data, base.data.at[p], base.data.columns, data, shares_data ? 1 : scale);
    add_row(whole.result, base.result.at[p], base.result.columns, result, shares_data ? scale : 1);
  }
}

// A long filter as the sum of its two halves. For seven taps this is both faster and more accurate than F(2, 7).
constexpr Scheme in_halves(int outputs, int taps, int) {
  const int half = (taps + 1) / 2;
  Scheme scheme = empty_scheme(outputs + taps - 1, taps, outputs);
  for (const int first : {0, half}) {
    append(scheme, toom_cook(outputs, half), 0, first ? taps - half : half, {first, 1}, {first, 1}, {0, 1});
  }
  return scheme;
}

// At any stride: the taps fall into phases, and each phase meets only its own inputs.
constexpr Scheme in_phases(int outputs, int taps, int stride) {
  const Scheme base = toom_cook(outputs, ceil_div(taps, stride));
  Scheme scheme = empty_scheme((outputs - 1) * stride + taps, taps, outputs);
  for (int phase = 0; phase < stride; ++phase) {
    append(scheme, base, 0, ceil_div(taps - phase, stride), {phase, stride}, {phase, stride}, {0, 1});
  }
  return scheme;
}

// Chosen so that, with the usual padding, the first tile of dx starts at its edge.
constexpr int spreading_gap(int taps, int stride) { return taps / 2 % stride; }

// The input gradient of a stride: stride 1 over a map with zeros between its pixels. Each phase of the outputs meets
// one phase of the taps. The first output's window starts spreading_gap() before a pixel.
constexpr Scheme spreading(int steps, int taps, int stride) {
  const int gap = spreading_gap(taps, stride), reach = (stride + taps - 2 - gap) / stride + 1;
  const Scheme base = toom_cook(steps, reach);
  Scheme scheme = empty_scheme(steps + reach - 1, taps, stride * steps);
  for (int phase = 0; phase < stride; ++phase) {
    const int first_tap = (stride + gap - phase) % stride;
    append(scheme, base, phase > gap, ceil_div(taps - first_tap, stride), {0, 1}, {first_tap, stride}, {phase, stride},
           true);
  }
  return scheme;
}

}  // namespace pyconv::PYCONV_TARGET::winograd
