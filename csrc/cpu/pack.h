// Moving operands into the form that the micro-kernel reads, and ahead of time into the cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/tile.h"

namespace pyconv::PYCONV_TARGET {

constexpr int64_t whole_vectors(int64_t floats) { return vectors_for(floats) * kLanes; }
// Per-thread areas of scratch start on a cache line.
constexpr int64_t whole_lines(int64_t floats) { return round_up(floats, 16); }

// Where part `part` of `parts` nearly equal ones begins.
constexpr int64_t split_at(int64_t count, int64_t part, int64_t parts) { return count * part / parts; }

// Calls body(first, lanes) on each vector of `count` floats, with a constant for the whole ones.
template <class Body>
PYCONV_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, int(count - i));
}

inline void zero_floats(float* to, int64_t count) {
  for_each_vector(count, [=](int64_t i, int lanes) { store(to + i, Vec{}, lanes); });
}

inline void copy_floats(const float* from, float* to, int64_t count) {
  for_each_vector(count, [=](int64_t i, int lanes) { store(to + i, load(from + i, lanes), lanes); });
}

inline void add_floats(const float* from, float* to, int64_t count) {
  for_each_vector(count,
                  [=](int64_t i, int lanes) { store(to + i, load(to + i, lanes) + load(from + i, lanes), lanes); });
}

// to[i * to_row + j] = from[j * from_row + i], for i < rows and j < columns.
// If `pad`, each row of `to` is filled with zeros up to a whole vector.
void transpose_matrix(const float* from, int64_t from_row, float* to, int64_t to_row, int64_t rows, int64_t columns,
                      bool pad);

// Copies a strided (depth, columns) matrix to rows of whole_vectors(columns) floats, padded with zeros.
void pack_panel(const float* from, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                float* panel);

// Asks for a matrix that will be needed next, a few lines at a time, so that memory works while the tiles compute.
class Prefetcher {
 public:
  Prefetcher() = default;
  // `steps` calls of step() cover the whole matrix.
  Prefetcher(const float* first, int64_t rows, int64_t columns, int64_t row_stride, int64_t steps)
      : row_(first),
        rows_(rows),
        columns_(columns),
        row_stride_(row_stride),
        lines_per_step_(ceil_div(rows * ceil_div(columns, 16), steps)) {}

  void step() {
    for (int64_t i = 0; i < lines_per_step_ && rows_; ++i) {
      __builtin_prefetch(row_ + column_, 0, 2);
      if ((column_ += 16) >= columns_) column_ = 0, row_ += row_stride_, --rows_;
    }
  }

 private:
  const float* row_ = nullptr;
  int64_t rows_ = 0, columns_ = 0, row_stride_ = 0, lines_per_step_ = 0, column_ = 0;
};

}  // namespace pyconv::PYCONV_TARGET
