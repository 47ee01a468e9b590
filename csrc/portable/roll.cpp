// `roll` along the middle dimension of (outer, length, inner). Each outer slice is two runs of memory that swap places.
#include "math/layer_checks.h"
#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class Bits>
Launch prepare_rotation(const Operand& x, const Operand& y, int shift) {
  const int64_t length = x.shape[1], inner = x.shape[2], size = length * inner;
  return [=](const Frame& frame) {
    const Bits* from = frame.data<Bits>(x);
    Bits* to = frame.data<Bits>(y);
    const double* places = frame.scalars + shift;
    for_each_run(frame, x.shape[0], size, [=] PYCONV_SHARED(int64_t slice, int64_t begin, int64_t end) {
      const int64_t wrapped = *places > 0 && *places < length ? int64_t(*places) * inner : 0;
      const int64_t start = slice * size, seam = brought_into(wrapped, begin, end);
      if (begin < seam) write_run(to + start + begin, from + start + size - wrapped + begin, seam - begin);
      if (seam < end) write_run(to + start + seam, from + start + seam - wrapped, end - seam);
    });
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
