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

#define PYCONV_UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < count; ++i)

// Moves on to the next plane. The compiler would rather keep a pointer to every plane, and spill them all.
template <class T>
PYCONV_INLINE T* take(T*& pointer, int64_t plane) {
  T* const taken = pointer;
  pointer += plane;
  asm("" : "+r"(pointer));
  return taken;
}

// One matrix of a scheme, along one axis.
template <const Scheme& S, Matrix Scheme::* part>
struct Axis {
  static constexpr Factored factored = factor(distinct_rows(S.*part));
  static constexpr Matrix butterflies = factored.butterflies, halves = factored.halves,
                          halves_back = transposed(halves);
  static constexpr int points = halves.rows, side = halves.columns;

  PYCONV_INLINE static void expand(const Vec* pixels, Vec* to) { apply<halves, butterflies>(pixels, to); }
  PYCONV_INLINE static void contract(const Vec* from, Vec* pixels) { apply<butterflies, halves_back>(from, pixels); }
};

// Along both axes. The limit is the traffic between the first two caches, not arithmetic.
template <const Scheme& Rows, const Scheme& Columns, Matrix Scheme::* part>
struct Transform {
  using Down = Axis<Rows, part>;
  using Across = Axis<Columns, part>;
  static constexpr Extent extent = {Down::side, Across::side};
  static constexpr int points = Down::points * Across::points;

  static void expand(const float* const* pixels, int64_t offset, int64_t channels, float* planes, int64_t plane) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vec half_done[Down::points][Across::side], x[kMaxSide], y[kMaxSide];
      for (int column = 0; column < Across::side; ++column) {
        PYCONV_UNROLLED(i, Down::side) x[i] = load(pixels[i * Across::side + column] + offset + c);
        Down::expand(x, y);
        PYCONV_UNROLLED(p, Down::points) half_done[p][column] = y[p];
      }
      float* to = planes + c;
      for (int row = 0; row < Down::points; ++row) {
        Across::expand(half_done[row], y);
        PYCONV_UNROLLED(p, Across::points) store(take(to, plane), y[p]);
      }
    }
  }

  static void contract(const float* planes, int64_t plane, int64_t channels, float* to, int64_t pitch) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vec half_done[Across::side][Down::points], x[kMaxSide], y[kMaxSide];
      const float* from = planes + c;
      for (int row = 0; row < Down::points; ++row) {
        PYCONV_UNROLLED(p, Across::points) x[p] = load(take(from, plane));
        Across::contract(x, y);
        PYCONV_UNROLLED(i, Across::side) half_done[i][row] = y[i];
      }
      for (int column = 0; column < Across::side; ++column) {
        Down::contract(half_done[column], y);
        PYCONV_UNROLLED(i, Down::side) store(to + c + i * pitch + column * kBand, y[i]);
      }
    }
  }
};

void number_filter_planes(const Matrix& down, const Matrix& across, int distinct_across, uint8_t* planes) {
  for (int p = 0, row = -1; p < down.rows; ++p) {
    row += !repeats(down, p);
    for (int q = 0, column = -1; q < across.rows; ++q) {
      column += !repeats(across, q);
      *planes++ = row * distinct_across + column;
    }
  }
}

template <const Scheme& Rows, const Scheme& Columns = Rows, bool with_weight_grad = true>
Algorithm compile() {
  using Data = Transform<Rows, Columns, &Scheme::data>;
  using Filter = Transform<Rows, Columns, &Scheme::filter>;
  using Result = Transform<Rows, Columns, &Scheme::result>;
  static_assert(Data::points == Rows.data.rows * Columns.data.rows && Result::points == Data::points);
  // A sum of n products is off by about 2e-8 * sqrt(n), before amplification. Either way that ends near 4e-6 at most.
  constexpr double amplified = amplification(Rows) * amplification(Columns);
  static_assert(amplified < 25 * 25);
  Algorithm algorithm = {Data::extent, Result::extent, Filter::extent,
                         Data::points, Filter::points, amplified < 10 * 10 ? 256 : 64};
  number_filter_planes(Rows.filter, Columns.filter, Filter::Across::points, algorithm.filter_plane);
  algorithm.expand_inputs = Data::expand, algorithm.expand_taps = Filter::expand;
  algorithm.contract_outputs = Result::contract;
  if constexpr (with_weight_grad) algorithm.expand_outputs = Result::expand, algorithm.contract_taps = Filter::contract;
  return algorithm;
}

template <Scheme (*make)(int, int), int tile, int taps>
constexpr Scheme kScheme = make(tile, taps);
constexpr Scheme kPaddedPair = padded_pair();

struct Entry {
  Extent taps;
  int stride;
  Extent tile;
  Algorithm (*forward)(), (*input_grad)();
};

template <int R, int S, int rows, int columns, Scheme (*make)(int, int) = toom_cook>
constexpr Entry unit_stride() {
  constexpr auto both = compile<kScheme<make, rows, R>, kScheme<make, columns, S>>;
  return {{R, S}, 1, {rows, columns}, both, both};
}

template <int taps, int side>
constexpr Entry stride_two() {
  return {{taps, taps},
          2,
          {side, side},
          compile<kScheme<halving, side, taps>>,
          compile<kScheme<doubling, side, taps>, kScheme<doubling, side, taps>, false>};
}

// pyconv/ops/conv_winograd.py chooses among these.
constexpr Entry kEntries[] = {
    unit_stride<2, 2, 4, 4>(), unit_stride<2, 2, 7, 7>(),
    unit_stride<3, 3, 2, 2>(), unit_stride<3, 3, 4, 4>(),
    unit_stride<3, 3, 5, 5>(), unit_stride<3, 3, 4, 8>(),
    unit_stride<4, 4, 4, 4>(), unit_stride<5, 5, 2, 2>(),
    unit_stride<5, 5, 4, 4>(), unit_stride<7, 7, 4, 4, in_halves>(),
    unit_stride<1, 3, 2, 8>(), unit_stride<3, 1, 8, 2>(),
    unit_stride<1, 5, 2, 6>(), unit_stride<5, 1, 6, 2>(),
    unit_stride<1, 7, 2, 4>(), unit_stride<7, 1, 4, 2>(),
    unit_stride<3, 5, 4, 4>(), unit_stride<5, 3, 4, 4>(),
    stride_two<3, 4>(),        stride_two<3, 5>(),
    stride_two<4, 4>(),        stride_two<5, 4>(),
    stride_two<7, 4>(),
};

const Entry* find_entry(const Call& call, int64_t rows, int64_t columns, int64_t stride) {
  const Entry* found = nullptr;
  for (const Entry& entry : kEntries) {
    const std::vector<int64_t> tile = {entry.tile.rows, entry.tile.columns};
    const bool same_taps = entry.taps.rows == rows && entry.taps.columns == columns;
    if (same_taps && entry.stride == stride && tile == call.integers("tile")) found = &entry;
  }
  call.require(found, "there is no Winograd algorithm for this filter, stride and tile");
  return found;
}

bool is_padded_pair(const ConvShape& s) {
  const bool tiny = s.H <= 2 && s.W <= 2 && s.P <= 2 && s.Q <= 2;
  const auto plain = [](const ConvAxis& axis) { return axis.stride == 1 && axis.padding == 1 && axis.dilation == 1; };
  return tiny && s.R == 3 && plain(s.rows) && plain(s.columns);
}

}  // namespace

Algorithm find_forward_algorithm(const Call& call, int64_t rows, int64_t columns) {
  return find_entry(call, rows, columns, 1)->forward();
}

Algorithm find_algorithm(const Call& call, const ConvCall& conv, ConvPass pass) {
  const ConvShape& shape = conv.shape;
  call.require(conv.dtype == DType::Float32, "Winograd convolution takes float32");
  call.require(shape.rows.stride == shape.columns.stride, "Winograd convolution needs a square stride");
  call.require(shape.groups == 1, "Winograd convolution needs one group");
  call.require(
      shape.rows.dilation * shape.columns.dilation == 1 || (shape.rows.stride == 1 && shape.pool == FusedPool::None),
      "a dilated Winograd convolution has no stride and no pool");
  const Entry* found = find_entry(call, shape.R, shape.S, shape.rows.stride);
  if (found->tile.area() == 4 && is_padded_pair(shape)) return compile<kPaddedPair>();
  return pass == ConvPass::InputGrad ? found->input_grad() : found->forward();
}

}  // namespace pyconv::PYCONV_TARGET::winograd
