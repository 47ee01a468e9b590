// `roll` along the middle dimension of (outer, length, inner). Each outer slice is two runs of memory that swap places.
#include "math/layer_checks.h"
#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class Bits>
Launch prepare_rotation(const Operand& x, const Operand& y, int shift) {
  const int64_t length = x.shape[1], inner = x.shape[2], size = length * inner, runs = count_runs(size, kRunLength);
  return [=](const Frame& frame) {
    const Bits* from = frame.data<Bits>(x);
    Bits* to = frame.data<Bits>(y);
    const double* places = frame.scalars + shift;
    const auto body = [=] PYCONV_SHARED(int64_t item) {
      const int64_t wrapped = *places > 0 && *places < length ? int64_t(*places) * inner : 0;
      const int64_t slice = item / runs * size, begin = item % runs * kRunLength,
                    end = at_most(begin + kRunLength, size);
      int64_t i = begin;
      for (; i < at_most(end, wrapped); ++i) to[slice + i] = from[slice + size - wrapped + i];
      for (; i < end; ++i) to[slice + i] = from[slice + i - wrapped];
    };
    for_each(frame, x.shape[0] * runs, body, at_most(size, kRunLength) / 4);
  };
}

Launch prepare_roll(Call& call) {
  const Operand x = dense_tensor(call, "x", 3), y = sized_tensor(call, "y", x.dtype, x.size());
  const int shift = call.scalar("shift");
  return dispatch_bits(x.dtype, [&](auto zero) { return prepare_rotation<decltype(zero)>(x, y, shift); });
}

}  // namespace

PYCONV_KERNEL(roll, prepare_roll);

}  // namespace pyconv::PYCONV_TARGET
