#include "cpu/winograd/algorithm.h"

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

// Equal rows, which strided schemes have in their filter, are neighbours.
constexpr bool repeats(const Matrix& matrix, int row) {
  bool same = row > 0;
  for (int i = 0; same && i < matrix.columns; ++i) same = matrix.at[row][i] == matrix.at[row - 1][i];
  return same;
}

constexpr Matrix distinct_rows(const Matrix& matrix) {
  Matrix result = {0, matrix.columns};
  for (int p = 0; p < matrix.rows; ++p) {
    if (repeats(matrix, p)) continue;
    for (int i = 0; i < matrix.columns; ++i) result.at[result.rows][i] = matrix.at[p][i];
    ++result.rows;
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

#define PYCONV_UNROLLED(i, count) _Pragma("GCC unroll 10") for (int i = 0; i < count; ++i)

// Moves on to the next plane. The compiler would rather keep a pointer to every plane, and spill them all.
template <class T>
PYCONV_INLINE T* take(T*& pointer, int64_t plane) {
  T* const taken = pointer;
  pointer += plane;
  asm("" : "+r"(pointer));
  return taken;
}

// One matrix of a scheme along both axes. The limit is the traffic between the first two caches, not arithmetic.
template <const Scheme& S, Matrix Scheme::* part>
struct Transform {
  static constexpr Factored factored = factor(distinct_rows(S.*part));
  static constexpr Matrix butterflies = factored.butterflies, halves = factored.halves,
                          halves_back = transposed(halves);
  static constexpr int points = halves.rows, side = halves.columns;

  static void expand(const float* const* pixels, int64_t offset, int64_t channels, float* planes, int64_t plane) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vec half_done[points][side], x[side], y[points];
      for (int column = 0; column < side; ++column) {
        PYCONV_UNROLLED(i, side) x[i] = load(pixels[i * side + column] + offset + c);
        apply<halves, butterflies>(x, y);
        PYCONV_UNROLLED(p, points) half_done[p][column] = y[p];
      }
      float* to = planes + c;
      for (int row = 0; row < points; ++row) {
        apply<halves, butterflies>(half_done[row], y);
        PYCONV_UNROLLED(p, points) store(take(to, plane), y[p]);
      }
    }
  }

  static void contract(const float* planes, int64_t plane, int64_t channels, float* to, int64_t pitch) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vec half_done[side][points], x[points], y[side];
      const float* from = planes + c;
      for (int row = 0; row < points; ++row) {
        PYCONV_UNROLLED(p, points) x[p] = load(take(from, plane));
        apply<butterflies, halves_back>(x, y);
        PYCONV_UNROLLED(i, side) half_done[i][row] = y[i];
      }
      for (int column = 0; column < side; ++column) {
        apply<butterflies, halves_back>(half_done[column], y);
        PYCONV_UNROLLED(i, side) store(to + c + i * pitch + column * kBand, y[i]);
      }
    }
  }
};

void number_filter_planes(const Matrix& filter, int distinct, uint8_t* planes) {
  for (int p = 0, row = -1; p < filter.rows; ++p) {
    row += !repeats(filter, p);
    for (int q = 0, column = -1; q < filter.rows; ++q) {
      column += !repeats(filter, q);
      *planes++ = row * distinct + column;
    }
  }
}

template <const Scheme& S, bool with_weight_grad = true>
Algorithm compile() {
  using Data = Transform<S, &Scheme::data>;
  using Filter = Transform<S, &Scheme::filter>;
  using Result = Transform<S, &Scheme::result>;
  // A sum of n products is off by about 2e-8 * sqrt(n) before amplification; either way that ends under 4e-6.
  constexpr int64_t depth = amplification(S) < 6 ? 256 : 64;
  Algorithm algorithm = {
      Data::side, Filter::side, Result::side, Data::points * Data::points, Filter::points * Filter::points, depth};
  static_assert(Data::points == S.data.rows && Result::points == S.data.rows);
  number_filter_planes(S.filter, Filter::points, algorithm.filter_plane);
  algorithm.expand_inputs = Data::expand, algorithm.expand_taps = Filter::expand;
  algorithm.contract_outputs = Result::contract;
  if constexpr (with_weight_grad) algorithm.expand_outputs = Result::expand, algorithm.contract_taps = Filter::contract;
  return algorithm;
}

template <Scheme (*make)(int, int), int tile, int taps>
constexpr Scheme kScheme = make(tile, taps);
constexpr Scheme kPaddedPair = padded_pair();

struct Entry {
  int taps, stride, tile;
  Algorithm (*forward)(), (*input_grad)();
};

template <int taps, int tile>
constexpr Entry kUnitStride = {taps, 1, tile, compile<kScheme<toom_cook, tile, taps>>,
                               compile<kScheme<toom_cook, tile, taps>>};
template <int taps, int tile>
constexpr Entry kStrideTwo = {taps, 2, tile, compile<kScheme<halving, tile, taps>>,
                              compile<kScheme<doubling, tile, taps>, false>};

// pyconv/ops/conv_winograd.py chooses among these.
constexpr Entry kEntries[] = {
    kUnitStride<2, 4>, kUnitStride<2, 7>, kUnitStride<3, 2>, kUnitStride<3, 4>, kUnitStride<3, 5>,
    kUnitStride<5, 2>, kUnitStride<5, 4>, kStrideTwo<3, 4>,  kStrideTwo<4, 4>,
};

bool is_padded_pair(const ConvShape& s) {
  const bool tiny = s.H <= 2 && s.W <= 2 && s.P <= 2 && s.Q <= 2;
  return tiny && s.R == 3 && s.rows.stride == 1 && s.rows.padding == 1 && s.columns.padding == 1;
}

}  // namespace

Algorithm find_algorithm(const Call& call, const ConvCall& conv, ConvPass pass) {
  const ConvShape& shape = conv.shape;
  call.require(conv.dtype == DType::Float32, "Winograd convolution takes float32");
  call.require(shape.R == shape.S && shape.rows.stride == shape.columns.stride && shape.groups == 1 &&
                   shape.rows.dilation == 1 && shape.columns.dilation == 1,
               "Winograd convolution needs a square filter and stride, one group and no dilation");
  const Entry* found = nullptr;
  for (const Entry& entry : kEntries) {
    if (entry.taps == shape.R && entry.stride == shape.rows.stride && entry.tile == call.integer("tile"))
      found = &entry;
  }
  call.require(found, "there is no Winograd algorithm for this filter, stride and tile");
  if (found->tile == 2 && is_padded_pair(shape)) return compile<kPaddedPair>();
  return pass == ConvPass::InputGrad ? found->input_grad() : found->forward();
}

}  // namespace pyconv::PYCONV_TARGET::winograd
