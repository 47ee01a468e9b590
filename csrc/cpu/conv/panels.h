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

// Each channel meets only its own, so vectors can run across the groups.
inline bool is_depthwise(const ConvShape& shape) {
  return shape.groups > 1 && shape.groups == shape.C && shape.groups == shape.K;
}

inline int threads_for(const Call& call, const ConvShape& shape) {
  return threads_for(
      call, double(shape.N * shape.P * shape.Q * whole_vectors(shape.K)) * (shape.R * shape.S * shape.group_inputs()));
}

// Panels of nearly equal width, none wider than `most_vectors`, for groups that each read `reads` channels and write
// `writes`.
inline std::vector<Panel> split_panels(const ConvShape& shape, int64_t reads, int64_t writes, int most_vectors) {
  std::vector<Panel> panels;
  const auto split = [&](int64_t first, int64_t columns, int64_t channel) {
    const int64_t vectors = vectors_for(columns), count = ceil_div(vectors, most_vectors);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = split_at(vectors, i, count) * kLanes;
      const int64_t end = std::min(columns, split_at(vectors, i + 1, count) * kLanes);
      panels.push_back({first + begin, end - begin, is_depthwise(shape) ? first + begin : channel});
    }
  };
  if (is_depthwise(shape)) {
    const int64_t whole = shape.C / kLanes * kLanes;
    split(0, whole, 0);
    split(whole, shape.C - whole, 0);
  } else {
    for (int64_t group = 0; group < shape.groups; ++group) split(group * writes, writes, group * reads);
  }
  return panels;
}

}  // namespace pyconv::PYCONV_TARGET
