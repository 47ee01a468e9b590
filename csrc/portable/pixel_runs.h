// The output pixels that one for_each call of an image kernel makes.
#pragma once

#include "math/image_call.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {

// Columns `begin` to `end` of row p of image n. `row` is the index in y of that row's first pixel.
struct PixelRun {
  int64_t n, p, begin, end, row;

  PYCONV_SHARED PixelRun(int64_t i, const ImageCall& image) {
    const int64_t runs = count_runs(image.Q, kRunLength), line = i / runs;
    n = line / image.P, p = line - n * image.P, row = line * image.Q;
    begin = (i - line * runs) * kRunLength, end = at_most(begin + kRunLength, image.Q);
  }

  static int64_t count(const ImageCall& image) { return image.N * image.P * count_runs(image.Q, kRunLength); }
};

}  // namespace pyconv::PYCONV_TARGET
