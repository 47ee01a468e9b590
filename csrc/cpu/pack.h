// Moving operands into the form that the micro-kernel reads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/tile.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET {

constexpr int64_t whole_vectors(int64_t floats) { return vectors_for(floats) * kLanes; }
// Per-thread areas of scratch start on a cache line.
constexpr int64_t whole_lines(int64_t floats) { return round_up(floats, 16); }

// Where part `part` of `parts` nearly equal ones begins.
constexpr int64_t split_at(int64_t count, int64_t part, int64_t parts) { return count * part / parts; }

inline void zero_floats(float* to, int64_t count) {
  for_vectors(0, count, [=](int64_t i, int lanes) { store(to + i, Vec{}, lanes); });
}

inline void copy_floats(const float* from, float* to, int64_t count) {
  for_vectors(0, count, [=](int64_t i, int lanes) { store(to + i, load(from + i, lanes), lanes); });
}

inline void copy_rows(const float* from, int64_t from_row, float* to, int64_t to_row, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) copy_floats(from + i * from_row, to + i * to_row, columns);
}

inline void add_floats(const float* from, float* to, int64_t count) {
  for_vectors(0, count,
              [=](int64_t i, int lanes) { store(to + i, load(to + i, lanes) + load(from + i, lanes), lanes); });
}

// to[i * to_row + j] = from[j * from_row + i], for i < rows and j < columns.
// If `pad`, each row of `to` is filled with zeros up to a whole vector.
void transpose_matrix(const float* from, int64_t from_row, float* to, int64_t to_row, int64_t rows, int64_t columns,
                      bool pad);

// Copies a strided (depth, columns) matrix to rows of whole_vectors(columns) floats, padded with zeros.
void pack_panel(const float* from, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                float* panel);

}  // namespace pyconv::PYCONV_TARGET
