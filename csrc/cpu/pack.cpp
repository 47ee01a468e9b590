#include "cpu/pack.h"

namespace pyconv::PYCONV_TARGET {

void transpose_matrix(const float* from, int64_t from_row, float* to, int64_t to_row, int64_t rows, int64_t columns,
                      bool pad) {
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int width = std::min<int64_t>(kLanes, columns - j);
    for (int64_t i = 0; i < rows; i += kLanes) {
      const int height = std::min<int64_t>(kLanes, rows - i);
      const float* source = from + j * from_row + i;
      float* target = to + i * to_row + j;
      if (width == kLanes && height == kLanes) {
        Vec square[kLanes];
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) square[k] = load(source + k * from_row);
        transpose(square);
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) store(target + k * to_row, square[k]);
      } else {
        Vec square[kLanes];
        for (int k = 0; k < kLanes; ++k) square[k] = k < width ? load(source + k * from_row, height) : Vec{};
        transpose(square);
        for (int k = 0; k < height; ++k) store(target + k * to_row, square[k], pad ? kLanes : width);
      }
    }
  }
}

void pack_panel(const float* from, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                float* panel) {
  const int64_t width = whole_vectors(columns);
  if (column_stride == 1 && columns == kPanel) {
    for (int64_t k = 0; k < depth; ++k, from += depth_stride, panel += kPanel)
      PYCONV_EACH(j, kTileVectors) store(panel + j * kLanes, load(from + j * kLanes));
  } else if (column_stride == 1 || columns == 1) {
    const int64_t full = columns / kLanes * kLanes;
    for (int64_t k = 0; k < depth; ++k, from += depth_stride, panel += width) {
      for (int64_t j = 0; j < full; j += kLanes) store(panel + j, load(from + j));
      if (full < columns) store(panel + full, load(from + full, columns - full));
    }
  } else if (depth_stride == 1) {
    transpose_matrix(from, column_stride, panel, width, depth, columns, true);
  } else {
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t j = 0; j < width; ++j)
        panel[k * width + j] = j < columns ? from[k * depth_stride + j * column_stride] : 0.0f;
  }
}

}  // namespace pyconv::PYCONV_TARGET
