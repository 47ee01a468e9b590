#pragma once

#include "cuda/index.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_GPU {

// One axis of a convolution, read backwards.
struct Reach {
  Divisor stride;
  int padding, dilation, taps, outputs;

  Reach(const ConvAxis& axis, int64_t taps, int64_t outputs)
      : stride(axis.stride),
        padding(int(axis.padding)),
        dilation(int(axis.dilation)),
        taps(int(taps)),
        outputs(int(outputs)) {}

  // The output whose `tap` reads `input`, or -1.
  PYCONV_DEVICE int output(int input, int tap) const {
    int position = input + padding - tap * dilation;
    return position >= 0 && stride.split(position) == 0 && position < outputs ? position : -1;
  }
};

// Calls visit(r * S + s, p, q) for every tap and output pixel that read the input pixel (h, w).
template <class Visit>
PYCONV_DEVICE void for_readers(const Reach& rows, const Reach& columns, int h, int w, Visit visit) {
  for (int r = 0; r < rows.taps; ++r) {
    const int p = rows.output(h, r);
    for (int s = 0; p >= 0 && s < columns.taps; ++s) {
      const int q = columns.output(w, s);
      if (q >= 0) visit(r * columns.taps + s, p, q);
    }
  }
}

}  // namespace pyconv::PYCONV_GPU
