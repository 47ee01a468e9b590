// Asks for a matrix that will be needed next, a few lines at a time, so that memory works while the tiles compute.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace pyconv::PYCONV_TARGET {

class Prefetcher {
 public:
  Prefetcher() = default;
  // `steps` calls of step() cover the whole matrix.
  Prefetcher(const float* first, int64_t rows, int64_t columns, int64_t row_stride, int64_t steps)
      : row_(first), row_stride_(row_stride), rows_(columns == row_stride ? 1 : rows) {
    row_lines_ = ceil_div(columns == row_stride ? rows * columns : columns, kLine);
    lines_per_step_ = ceil_div(rows_ * row_lines_, steps);
  }

  void step() {
    for (int64_t left = lines_per_step_; left && rows_;) {
      const int64_t count = std::min(left, row_lines_ - line_);
      for (int64_t i = line_; i < line_ + count; ++i) __builtin_prefetch(row_ + i * kLine, 0, 2);
      left -= count;
      if ((line_ += count) == row_lines_) line_ = 0, row_ += row_stride_, --rows_;
    }
  }

 private:
  static constexpr int64_t kLine = 16;  // floats

  const float* row_ = nullptr;
  int64_t row_stride_ = 0, rows_ = 0, row_lines_ = 0, lines_per_step_ = 0, line_ = 0;
};

// The two streams that a product has besides its packed operand.
struct Lookahead {
  Prefetcher first, second;
};

}  // namespace pyconv::PYCONV_TARGET
