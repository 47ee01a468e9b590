#include "cpu/winograd/algorithm.h"

#include <algorithm>
#include <utility>

#include "cpu/simd.h"
#include "cpu/winograd/scheme.h"

namespace pyconv::PYCONV_TARGET::winograd {
namespace {

// A matrix as butterflies · halves. The rows of opposite points differ only in signs, so they are the sum and the
// difference of two rows that are half zeros.
struct Factored {
  Matrix butterflies, halves;
};

constexpr Factored factor(Matrix matrix) {
  for (auto& row : matrix.at) {
    for (double& value : row) value = value * value < 1e-20 ? 0 : float(value);  // so that equal values compare equal
  }
  Matrix butterflies = {matrix.rows, matrix.rows};
  for (int p = 0; p < matrix.rows; ++p) {
    butterflies.at[p][p] = 1;
    bool opposite = p + 1 < matrix.rows;
    for (int i = 0; opposite && i < matrix.columns; ++i) {
      opposite = matrix.at[p][i] == matrix.at[p + 1][i] || matrix.at[p][i] == -matrix.at[p + 1][i];
    }
    if (!opposite) continue;
    for (int i = 0; i < matrix.columns; ++i) {
      const double upper = matrix.at[p][i], lower = matrix.at[p + 1][i];
      matrix.at[p][i] = (upper + lower) / 2, matrix.at[p + 1][i] = (upper - lower) / 2;
    }
    butterflies.at[p][p + 1] = butterflies.at[p + 1][p] = 1, butterflies.at[p + 1][p + 1] = -1;
    ++p;
  }
  return {butterflies, matrix};
}

// A matrix without repeated rows, and where each of the old rows went.
struct Distinct {
  Matrix matrix;
  uint8_t plane[kMaxSide];
};

constexpr Distinct distinct_rows(const Matrix& matrix) {
  Distinct result = {{0, matrix.columns}, {}};
  const auto same = [&](int row, int plane) {
    bool equal = true;
    for (int i = 0; i < matrix.columns; ++i) equal &= float(matrix.at[row][i]) == float(result.matrix.at[plane][i]);
    return equal;
  };
  for (int row = 0; row < matrix.rows; ++row) {
    int plane = 0;
    while (plane < result.matrix.rows && !same(row, plane)) ++plane;
    for (int i = 0; i < matrix.columns; ++i) result.matrix.at[plane][i] = matrix.at[row][i];
    result.plane[row] = plane, result.matrix.rows += plane == result.matrix.rows;
  }
  return result;
}

constexpr Matrix transposed(const Matrix& matrix) {
  Matrix result = {matrix.columns, matrix.rows};
  for (int i = 0; i < matrix.rows; ++i) {
    for (int j = 0; j < matrix.columns; ++j) result.at[j][i] = matrix.at[i][j];
  }
  return result;
}

// Zeros leave no code. Starting from -0, which changes no sum, and with the ones, spares a multiplication.
template <const Matrix& M, size_t row, size_t... i>
PYCONV_INLINE Vec dot(const Vec* x, std::index_sequence<i...>) {
  Vec sum = splat(-0.0f);
  ((M.at[row][i] == 1 ? void(sum += x[i]) : void()), ...);
  ((M.at[row][i] != 1 && M.at[row][i] != 0 ? void(sum += float(M.at[row][i]) * x[i]) : void()), ...);
  return sum;
}

template <const Matrix& M, size_t... row>
PYCONV_INLINE void apply(const Vec* x, Vec* y, std::index_sequence<row...>) {
  ((y[row] = dot<M, row>(x, std::make_index_sequence<M.columns>())), ...);
}

// y = Second · First · x
template <const Matrix& First, const Matrix& Second>
PYCONV_INLINE void apply(const Vec* x, Vec* y) {
  Vec between[First.rows];
  apply<First>(x, between, std::make_index_sequence<First.rows>());
  apply<Second>(between, y, std::make_index_sequence<Second.rows>());
}

#define PYCONV_UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < count; ++i)

// Moves on to the next plane. The compiler would rather keep a pointer to every plane, and spill them all.
template <class T>
PYCONV_INLINE T* take(T*& pointer, int64_t plane) {
  T* const taken = pointer;
  pointer += plane;
  asm("" : "+r"(pointer));
  return taken;
}

// One matrix of a scheme.
template <const Scheme& S, Matrix Scheme::* part>
struct Compiled {
  static constexpr Distinct distinct = distinct_rows(S.*part);
  static constexpr Factored factored = factor(distinct.matrix);
  static constexpr Matrix butterflies = factored.butterflies, halves = factored.halves,
                          halves_back = transposed(halves);
  static constexpr int planes = halves.rows, side = halves.columns;

  template <class Half>
  PYCONV_INLINE static void expand_down(const float* const* pixels, int columns, int64_t offset, Half& to) {
    for (int64_t column = 0; column < columns; ++column) {
      Vec x[side], y[planes];
      PYCONV_UNROLLED(i, side) x[i] = load(pixels[i * int64_t(columns) + column] + offset);
      apply<halves, butterflies>(x, y);
      PYCONV_UNROLLED(p, planes) to[p][column] = y[p];
    }
  }

  template <class Half>
  PYCONV_INLINE static void expand_across(const Half& from, int rows, float* to, int64_t plane) {
    for (int row = 0; row < rows; ++row) {
      Vec y[planes];
      apply<halves, butterflies>(from[row], y);
      PYCONV_UNROLLED(p, planes) store(take(to, plane), y[p]);
    }
  }

  template <class Half>
  PYCONV_INLINE static void contract_across(const float* from, int64_t plane, int rows, Half& to) {
    for (int row = 0; row < rows; ++row) {
      Vec x[planes], y[side];
      PYCONV_UNROLLED(p, planes) x[p] = load(take(from, plane));
      apply<butterflies, halves_back>(x, y);
      PYCONV_UNROLLED(i, side) to[i][row] = y[i];
    }
  }

  template <class Half>
  PYCONV_INLINE static void contract_down(const Half& from, int columns, float* to, int64_t pitch) {
    for (int column = 0; column < columns; ++column, to += kBand) {
      Vec y[side];
      apply<butterflies, halves_back>(from[column], y);
      PYCONV_UNROLLED(i, side) store(to + i * pitch, y[i]);
    }
  }

  // Only the weight gradient expands a result and contracts a filter, and nothing contracts the data.
  template <bool expands, bool contracts>
  static constexpr Line line() {
    Line line = {side, planes};
    if constexpr (expands) line.expand_down = expand_down, line.expand_across = expand_across;
    if constexpr (contracts) line.contract_across = contract_across, line.contract_down = contract_down;
    return line;
  }
};

// With the other axis's extent known, small tiles stay in registers. That is worth a sixth of a layer's time.
template <const Scheme& Rows, const Scheme& Columns, Matrix Scheme::* part>
struct Fused {
  using Down = Compiled<Rows, part>;
  using Across = Compiled<Columns, part>;

  static void expand(const float* const* pixels, int64_t offset, int64_t channels, float* to, int64_t plane) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vec half_done[Down::planes][Across::side];
      Down::expand_down(pixels, Across::side, offset + c, half_done);
      Across::expand_across(half_done, Down::planes, to + c, plane);
    }
  }

  static void contract(const float* from, int64_t plane, int64_t channels, float* to, int64_t pitch) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vec half_done[Across::side][Down::planes];
      Across::contract_across(from + c, plane, Down::planes, half_done);
      Down::contract_down(half_done, Across::side, to + c, pitch);
    }
  }
};

// A scheme, compiled.
struct Axis {
  const Scheme* scheme;
  Line data, filter, result;
  const uint8_t *data_planes, *filter_planes, *result_planes;
};

template <const Scheme& S, bool with_weight_grad = true>
constexpr Axis compile() {
  using Data = Compiled<S, &Scheme::data>;
  using Filter = Compiled<S, &Scheme::filter>;
  using Result = Compiled<S, &Scheme::result>;
  return {&S,
          Data::template line<true, false>(),
          Filter::template line<true, with_weight_grad>(),
          Result::template line<with_weight_grad, true>(),
          Data::distinct.plane,
          Filter::distinct.plane,
          Result::distinct.plane};
}

using Maker = Scheme (*)(int outputs, int taps, int stride);
template <Maker make, int side, int taps, int stride>
constexpr Scheme kScheme = make(side, taps, stride);
constexpr Scheme kPaddedPair = padded_pair();

template <const Scheme& Rows, const Scheme& Columns = Rows>
void fuse_if_these(const Axis& down, const Axis& across, Algorithm& algorithm) {
  if (down.scheme != &Rows || across.scheme != &Columns) return;
  using Filter = Fused<Rows, Columns, &Scheme::filter>;
  using Result = Fused<Rows, Columns, &Scheme::result>;
  algorithm.data.fused_expand = Fused<Rows, Columns, &Scheme::data>::expand;
  algorithm.filter.fused_expand = Filter::expand, algorithm.filter.fused_contract = Filter::contract;
  algorithm.result.fused_expand = Result::expand, algorithm.result.fused_contract = Result::contract;
}

template <const Scheme&... Squares>
void fuse_squares(const Axis& down, const Axis& across, Algorithm& algorithm) {
  (fuse_if_these<Squares>(down, across, algorithm), ...);
}

void fuse(const Axis& down, const Axis& across, Algorithm& algorithm) {
  fuse_squares<kPaddedPair, kScheme<in_phases, 4, 2, 1>, kScheme<in_phases, 7, 2, 1>, kScheme<in_phases, 2, 3, 1>,
               kScheme<in_phases, 4, 3, 1>, kScheme<in_phases, 4, 3, 2>, kScheme<spreading, 4, 3, 2>,
               kScheme<in_phases, 4, 4, 2>, kScheme<spreading, 4, 4, 2>>(down, across, algorithm);
  fuse_if_these<kScheme<in_phases, 4, 3, 1>, kScheme<in_phases, 8, 3, 1>>(down, across, algorithm);
}

Algorithm combine(const Call& call, const Axis& down, const Axis& across, ConvPass pass) {
  // A sum of n products is off by about 2e-8 * sqrt(n), before amplification. Either way that ends near 4e-6 at most.
  const double amplified = amplification(*down.scheme) * amplification(*across.scheme);
  call.require(amplified < 25 * 25, "this tile would amplify rounding errors too much");
  Algorithm algorithm = {{down.data, across.data},
                         {down.filter, across.filter},
                         {down.result, across.result},
                         {},
                         amplified < 10 * 10 ? 256 : 64};
  fuse(down, across, algorithm);
  std::vector<Point>& points = algorithm.points;
  for (int p = 0; p < down.scheme->data.rows; ++p) {
    for (int q = 0; q < across.scheme->data.rows; ++q) {
      const uint8_t data = down.data_planes[p] * across.data.planes + across.data_planes[q];
      const uint8_t filter = down.filter_planes[p] * across.filter.planes + across.filter_planes[q];
      const uint8_t result = down.result_planes[p] * across.result.planes + across.result_planes[q];
      points.push_back(pass == ConvPass::WeightGrad ? Point{data, result, filter} : Point{data, filter, result});
    }
  }
  std::stable_sort(points.begin(), points.end(), [](Point left, Point right) { return left.c < right.c; });
  for (size_t i = 1; i < points.size(); ++i) points[i].adds = points[i].c == points[i - 1].c;
  return algorithm;
}

constexpr Axis kPaddedPairAxis = compile<kPaddedPair>();

struct Entry {
  int taps, stride, side;
  Axis forward, input_grad;
};

template <int taps, int stride, int side, Maker make = in_phases>
constexpr Entry entry() {
  constexpr Axis forward = compile<kScheme<make, side, taps, stride>>();
  if constexpr (stride > 1)
    return {taps, stride, side, forward, compile<kScheme<spreading, side, taps, stride>, false>()};
  return {taps, stride, side, forward, forward};
}

// pyconv/ops/conv_winograd.py chooses among these, for each axis.
constexpr Entry kEntries[] = {
    entry<1, 1, 2>(),
    entry<2, 1, 4>(),
    entry<2, 1, 7>(),
    entry<3, 1, 2>(),
    entry<3, 1, 3>(),
    entry<3, 1, 4>(),
    entry<3, 1, 5>(),
    entry<3, 1, 8>(),
    entry<4, 1, 4>(),
    entry<5, 1, 2>(),
    entry<5, 1, 4>(),
    entry<5, 1, 6>(),
    entry<7, 1, 4, in_halves>(),
    entry<3, 2, 3>(),
    entry<3, 2, 4>(),
    entry<3, 2, 5>(),
    entry<3, 2, 6>(),
    entry<4, 2, 4>(),
    entry<4, 2, 6>(),
    entry<5, 2, 4>(),
    entry<7, 2, 4>(),
    entry<5, 3, 4>(),
    entry<7, 3, 4>(),
};
// A filter of one row or column has room for a larger error along its other axis.
constexpr Axis kWholeSeven = entry<7, 1, 4>().forward;

const Axis& find_axis(const Call& call, int axis, int64_t taps, int64_t stride, int64_t other_taps, ConvPass pass) {
  const std::vector<int64_t>& tile = call.integers("tile");
  call.require(tile.size() == 2, "the tile must be a pair");
  const auto fits = [&](const Entry& entry) {
    return entry.taps == taps && entry.stride == stride && entry.side == tile[axis];
  };
  const Entry* found = std::find_if(kEntries, std::end(kEntries), fits);
  call.require(found != std::end(kEntries), "there is no Winograd algorithm for this filter, stride and tile");
  if (taps == 7 && stride == 1 && other_taps == 1) return kWholeSeven;
  return pass == ConvPass::InputGrad ? found->input_grad : found->forward;
}

bool is_padded_pair(const ConvShape& s) {
  const bool tiny = s.H <= 2 && s.W <= 2 && s.P <= 2 && s.Q <= 2;
  const auto plain = [](const ConvAxis& axis) { return axis.stride == 1 && axis.padding == 1 && axis.dilation == 1; };
  return tiny && s.R == 3 && s.S == 3 && plain(s.rows) && plain(s.columns);
}

}  // namespace

void Transform::expand(const float* const* pixels, int64_t offset, int64_t channels, float* to, int64_t plane) const {
  if (fused_expand) return fused_expand(pixels, offset, channels, to, plane);
  for (int64_t c = 0; c < channels; c += kLanes) {
    HalfDone half_done;
    down.expand_down(pixels, across.pixels, offset + c, half_done);
    across.expand_across(half_done, down.planes, to + c, plane);
  }
}

void Transform::contract(const float* from, int64_t plane, int64_t channels, float* to, int64_t pitch) const {
  if (fused_contract) return fused_contract(from, plane, channels, to, pitch);
  for (int64_t c = 0; c < channels; c += kLanes) {
    HalfDone half_done;
    across.contract_across(from + c, plane, down.planes, half_done);
    down.contract_down(half_done, across.pixels, to + c, pitch);
  }
}

Algorithm find_forward_algorithm(const Call& call, int64_t rows, int64_t columns) {
  constexpr ConvPass pass = ConvPass::Forward;
  return combine(call, find_axis(call, 0, rows, 1, columns, pass), find_axis(call, 1, columns, 1, rows, pass), pass);
}

Algorithm find_algorithm(const Call& call, const ConvCall& conv, ConvPass pass) {
  const ConvShape& s = conv.shape;
  call.require(conv.dtype == DType::Float32, "Winograd convolution takes float32");
  call.require(
      s.rows.dilation * s.columns.dilation == 1 || (s.rows.stride * s.columns.stride == 1 && s.pool == FusedPool::None),
      "a dilated Winograd convolution has no stride and no pool");
  const Axis &down = find_axis(call, 0, s.R, s.rows.stride, s.S, pass),
             &across = find_axis(call, 1, s.S, s.columns.stride, s.R, pass);
  if (is_padded_pair(s) && down.result.pixels * across.result.pixels == 4)
    return combine(call, kPaddedPairAxis, kPaddedPairAxis, pass);
  return combine(call, down, across, pass);
}

}  // namespace pyconv::PYCONV_TARGET::winograd
