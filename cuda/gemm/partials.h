// A long sum is split among blocks. Each split stores its own matrix, and a second kernel adds them in a fixed order
// and runs the epilogue, so there are no atomics and the bits repeat.
#pragma once

#include "cuda/epilogue.h"

namespace pyconv::PYCONV_GPU {

// [splits][batches][rows + 1][pitch]; the last row holds column sums, if the epilogue wants them.
struct Partials {
  int rows, pitch, batches, splits;
  float* data = nullptr;

  Partials(int64_t rows, int64_t columns, int64_t batches, int64_t splits)
      : rows(int(rows)), pitch(int(ceil_div(columns, 4) * 4)), batches(int(batches)), splits(int(splits)) {}

  PYCONV_SHARED size_t batch_stride() const { return size_t(rows + 1) * pitch; }
  PYCONV_SHARED size_t split_stride() const { return batches * batch_stride(); }
  size_t bytes() const { return ceil_div(splits * split_stride() * sizeof(float), 256) * 256; }

  // A block has 32 rows of threads: one for each row of the result or, with many splits, eight.
  PYCONV_SHARED int tile_rows() const { return splits >= 8 ? 4 : 32; }
};

void sum_partials(const Frame& frame, const Partials& partials, const Epilogue& epilogue);

struct LayerUpdate;

// If `work` is a sum of partials, makes it end in the update, in place of its epilogue.
bool add_update(Work& work, const LayerUpdate& update);

}  // namespace pyconv::PYCONV_GPU
