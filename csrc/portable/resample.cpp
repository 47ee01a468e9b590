// `resample`: each slice along the middle dimension of (outer, length, inner) is a weighted sum of a few of the
// input's. Tables hold the taps, so one kernel serves every filter, and its gradient too. Memory is the limit.
#include "math/layer_checks.h"
#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// A tap whose source lies outside the input ends its list.
template <int kWidth, class T>
PYCONV_SHARED PYCONV_INLINE void blend(const T* x, int64_t length, int64_t inner, const int64_t* sources,
                                       const T* weights, int64_t taps, T* y) {
  T sums[kWidth] = {};
  for (int64_t tap = 0; tap < taps && uint64_t(sources[tap]) < uint64_t(length); ++tap) {
    const T *slice = x + sources[tap] * inner, weight = weights[tap];
    for (int c = 0; c < kWidth; ++c) sums[c] += weight * slice[c];
  }
  for (int c = 0; c < kWidth; ++c) y[c] = sums[c];
}

template <class T>
Launch prepare_blend(const Operand& x, const Operand& sources, const Operand& weights, const Operand& y) {
  const int64_t length = x.shape[1], outputs = y.shape[1], inner = x.shape[2], taps = sources.shape[1];
  const int64_t width = at_most(inner, kRunLength), height = at_most(outputs, kRunLength / width);
  const int64_t across = count_runs(inner, width), down = count_runs(outputs, height);
  return [=](const Frame& frame) {
    const T *from = frame.data<T>(x), *weight = frame.data<T>(weights);
    const int64_t* source = frame.data<int64_t>(sources);
    T* to = frame.data<T>(y);
    const auto body = [=] PYCONV_SHARED(int64_t item) {
      const int64_t outer = item / across / down, top = item / across % down * height, left = item % across * width;
      const int64_t bottom = at_most(top + height, outputs), right = at_most(left + width, inner);
      const T* in = from + outer * length * inner;
      for (int64_t p = top; p < bottom; ++p) {
        T* out = to + (outer * outputs + p) * inner;
        int64_t c = left;
        for (; kRunLength > 1 && c + 16 <= right; c += 16) {
          blend<16>(in + c, length, inner, source + p * taps, weight + p * taps, taps, out + c);
        }
        for (; c < right; ++c) blend<1>(in + c, length, inner, source + p * taps, weight + p * taps, taps, out + c);
      }
    };
    for_each(frame, x.shape[0] * down * across, body, height * width);
  };
}

Launch prepare_resample(Call& call) {
  const Operand x = dense_tensor(call, "x", 3), sources = dense_tensor(call, "sources", 2);
  const Operand weights = sized_tensor(call, "weights", x.dtype, sources.size()), y = dense_tensor(call, "y", 3);
  call.require(sources.dtype == DType::Int64 && y.dtype == x.dtype, "sources or y has the wrong dtype");
  call.require(y.shape[0] == x.shape[0] && y.shape[1] == sources.shape[0] && y.shape[2] == x.shape[2],
               "y has the wrong shape");
  return dispatch_float(call, x.dtype,
                        [&](auto zero) { return prepare_blend<decltype(zero)>(x, sources, weights, y); });
}

}  // namespace

PYCONV_KERNEL(resample, prepare_resample);

}  // namespace pyconv::PYCONV_TARGET
