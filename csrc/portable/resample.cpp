// `resample`: each output pixel is a weighted sum of a few input pixels. Tables hold the taps of the rows and of the
// columns, so one kernel serves every separable filter, and its gradient too.
#include "math/resample_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class T>
Launch prepare_filtering(const ResampleCall& call) {
  return [call](const Frame& frame) {
    const T* x = frame.data<T>(call.x);
    T* y = frame.data<T>(call.y);
    const TapTable<T> rows = call.table<T>(frame, 0), columns = call.table<T>(frame, 1);
    const int64_t H = call.H, W = call.W, C = call.C, P = call.P, Q = call.Q;
    const auto body = [=] PYCONV_SHARED(int64_t i) {
      const int64_t c = i % C, q = i / C % Q, p = i / C / Q % P, n = i / C / Q / P;
      const int64_t height = rows.count(p), width = columns.count(q);
      T sum = height && width ? -T(0) : T(0);  // adding to -0 keeps the sign of a copied zero
      for (int64_t r = 0; r < height; ++r) {
        const T* row = x + (n * H + rows.source(p, r)) * W * C + c;
        for (int64_t s = 0; s < width; ++s)
          sum += rows.weight(p, r) * columns.weight(q, s) * row[columns.source(q, s) * C];
      }
      y[i] = sum;
    };
    for_each(frame, call.y.size(), body, 16);
  };
}

Launch prepare_resample(Call& call) {
  const ResampleCall checked(call);
  return dispatch_float(call, checked.x.dtype, [&](auto zero) { return prepare_filtering<decltype(zero)>(checked); });
}

}  // namespace

PYCONV_KERNEL(resample, prepare_resample);

}  // namespace pyconv::PYCONV_TARGET
