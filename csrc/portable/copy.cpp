#include "math/copy_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class Bits>
Launch prepare_move(const Operand& x, const Operand& y) {
  const auto walk = strided({x, y}).in_order_of(1);
  return [=](const Frame& frame) {
    const Bits* from = frame.data<Bits>(x);
    Bits* to = frame.data<Bits>(y);
    for_each(frame, walk.size(), [=] PYCONV_SHARED(int64_t i) {
      const auto at = walk.offsets(i);
      to[at[1]] = from[at[0]];
    });
  };
}

template <class Wide>
Launch prepare_conversion(const Operand& x, const Operand& y) {
  const auto walk = strided({x, y}).in_order_of(1);
  return [=](const Frame& frame) {
    const void* from = frame.data<void>(x);
    void* to = frame.data<void>(y);
    const DType from_type = x.dtype, to_type = y.dtype;
    for_each(frame, walk.size(), [=] PYCONV_SHARED(int64_t i) {
      const auto at = walk.offsets(i);
      store_as(to, to_type, at[1], load_as<Wide>(from, from_type, at[0]));
    });
  };
}

Launch prepare_copy(Call& call) {
  const CopyCall copy(call);
  const Operand &x = copy.x, &y = copy.y;
  if (x.dtype == y.dtype) return dispatch_bits(x.dtype, [&](auto zero) { return prepare_move<decltype(zero)>(x, y); });
  return dispatch_wide(x.dtype, [&](auto zero) { return prepare_conversion<decltype(zero)>(x, y); });
}

}  // namespace

PYCONV_KERNEL(copy, prepare_copy);
PYCONV_KERNEL(flip, prepare_copy);

}  // namespace pyconv::PYCONV_TARGET
