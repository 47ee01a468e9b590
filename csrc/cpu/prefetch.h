// Asks for a matrix that will be needed next, a few lines at a time, so that memory works while the tiles compute.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace pyconv::PYCONV_TARGET {

// Memory for a tile to prefetch while it computes: from `at` on, `step` floats for each step of its depth.
struct Stream {
  const float* at = nullptr;
  int64_t step = 0;
};

class Prefetcher {
 public:
  Prefetcher() = default;
  // `steps` calls of step() cover the whole matrix.
  Prefetcher(const float* first, int64_t rows, int64_t columns, int64_t row_stride, int64_t steps)
      : row_(first), row_stride_(row_stride), rows_(columns == row_stride ? 1 : rows) {
    row_lines_ = ceil_div(columns == row_stride ? rows * columns : columns, kLine);
    lines_per_step_ = ceil_div(rows_ * row_lines_, steps);
  }

  bool active() const { return rows_; }
  void step() { fetch(lines_per_step_); }

  // Takes a step, but leaves what it can to a tile of this depth: a burst of prefetches would stall the processor.
  Stream stream(int64_t depth) {
    if (!rows_ || row_lines_ - line_ < lines_per_step_)
      return step(), Stream{reinterpret_cast<const float*>(this), 0};  // any cached address
    fetch(std::max<int64_t>(0, lines_per_step_ - depth));
    const int64_t lines = std::min(lines_per_step_, depth);
    const Stream stream = {row_ + line_ * kLine, ceil_div(lines * kLine, depth)};
    advance(lines);
    return stream;
  }

 private:
  static constexpr int64_t kLine = 16;  // floats

  void advance(int64_t lines) {
    if ((line_ += lines) == row_lines_) line_ = 0, row_ += row_stride_, --rows_;
  }

  void fetch(int64_t lines) {
    for (int64_t left = lines; left && rows_;) {
      const int64_t count = std::min(left, row_lines_ - line_);
      for (int64_t i = line_; i < line_ + count; ++i) __builtin_prefetch(row_ + i * kLine, 0, 2);
      left -= count;
      advance(count);
    }
  }

  const float* row_ = nullptr;
  int64_t row_stride_ = 0, rows_ = 0, row_lines_ = 0, lines_per_step_ = 0, line_ = 0;
};

// The two streams that a product has besides its packed operand.
struct Lookahead {
  Prefetcher first, second;
};

}  // namespace pyconv::PYCONV_TARGET
