// The operands of the image kernels, checked once for every back end.
#pragma once

#include "math/image.h"
#include "math/layer_checks.h"

namespace pyconv {

// x (N,H,W,C) becomes y (N,P,Q,K). `table` holds the parameters: a row for each image, or one for all.
struct ImageCall {
  Operand x, y, table;
  int64_t N, H, W, C, P, Q, K;
  int64_t table_step;

  ImageCall(const Call& call, int64_t columns)
      : x(dense_tensor(call, "x", 4)),
        y(dense_tensor(call, "y", 4)),
        table(dense_tensor(call, "table", 2)),
        N(x.shape[0]),
        H(x.shape[1]),
        W(x.shape[2]),
        C(x.shape[3]),
        P(y.shape[1]),
        Q(y.shape[2]),
        K(y.shape[3]),
        table_step(table.shape[0] == 1 ? 0 : columns) {
    call.require(x.dtype == DType::UInt8 || x.dtype >= DType::Float32, "x must be uint8, float32 or float64");
    call.require(y.shape[0] == N, "x and y must hold as many images");
    call.require((H | W | P | Q) < 1 << 24, "an image's side must be under 2^24 pixels");
    call.require(table.dtype == DType::Float64 && table.shape[1] == columns && (!table_step || table.shape[0] == N),
                 "table must be float64, with the kernel's parameters for each image or once for all");
  }

  void require_same_channels(const Call& call) const {
    call.require(x.dtype == y.dtype && K == C, "x and y must have one dtype and number of channels");
  }
};

// Returns body(T()) for the type of x. See the dispatchers in numbers.h.
template <class Body>
auto dispatch_pixels(const ImageCall& call, const Body& body) {
  return call.x.dtype == DType::UInt8     ? body(uint8_t())
         : call.x.dtype == DType::Float32 ? body(float())
                                          : body(double());
}

// For kernels that may read past an edge.
struct BorderCall : ImageCall {
  Operand fill;
  Border border;

  BorderCall(const Call& call, int64_t columns)
      : ImageCall(call, columns),
        fill(sized_tensor(call, "fill", x.dtype, C)),
        border(call.choice<Border>("border", {"constant", "edge", "reflect", "symmetric", "wrap"})) {
    require_same_channels(call);
  }
};

inline Filter parse_filter(const Call& call) {
  return call.choice<Filter>("filter",
                             {"nearest", "nearest-exact", "bilinear", "bicubic", "box", "hamming", "lanczos"});
}

struct ResizeCall : ImageCall {
  Resampler resampler;
  int32_t row_taps, column_taps;  // the most that any box needs

  explicit ResizeCall(const Call& call)
      : ImageCall(call, 4),
        resampler{parse_filter(call), call.integer("antialias") != 0},
        row_taps(resampler.most_taps(H, P)),
        column_taps(resampler.most_taps(W, Q)) {
    require_same_channels(call);
  }
};

// The table is one row: a divisor, then C means, then C standard deviations.
struct ScaleCall : ImageCall {
  explicit ScaleCall(const Call& call) : ImageCall(call, 1 + 2 * dense_tensor(call, "x", 4).shape[3]) {
    call.require(x.same_shape(y) && !table_step, "x and y must have one shape, and the table one row");
    call.require(y.dtype == (x.dtype == DType::UInt8 ? DType::Float32 : x.dtype), "y must be x's floating type");
  }
};

}  // namespace pyconv
