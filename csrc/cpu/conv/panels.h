// How the channels that a convolution writes are cut into the micro-kernel's panels.
#pragma once

#include <vector>

#include "cpu/pack.h"
#include "cpu/tasks.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

struct Panel {
  int64_t column, columns;  // the channels written
  int64_t channel;          // the first channel read

  int64_t width() const { return whole_vectors(columns); }
  int64_t tiles(int64_t rows) const { return ceil_div(rows, tile_rows(vectors_for(columns))); }
  int64_t end() const { return column + columns; }
};

inline int threads_for(const Call& call, const ConvShape& shape) {
  return threads_for(
      call, double(shape.N * shape.P * shape.Q * whole_vectors(shape.K)) * (shape.R * shape.S * shape.group_inputs()));
}

// Panels of nearly equal width, none wider than `most_vectors`, for groups that each read `reads` channels and write
// `writes`.
inline std::vector<Panel> split_panels(const ConvShape& shape, int64_t reads, int64_t writes, int most_vectors) {
  std::vector<Panel> panels;
  const int64_t vectors = vectors_for(writes), count = ceil_div(vectors, most_vectors);
  for (int64_t group = 0; group < shape.groups; ++group) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = split_at(vectors, i, count) * kLanes;
      const int64_t end = std::min(writes, split_at(vectors, i + 1, count) * kLanes);
      panels.push_back({group * writes + begin, end - begin, group * reads});
    }
  }
  return panels;
}

}  // namespace pyconv::PYCONV_TARGET
