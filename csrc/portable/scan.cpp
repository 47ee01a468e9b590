// `scan`: running sums or products down the middle dimension of (outer, length, inner), carried in 64 bits.
#include "math/layer_checks.h"
#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class T, class Total>
Launch prepare_running(const Operand& x, const Operand& y, bool product) {
  constexpr int64_t kColumns = at_most(kRunLength, 64);
  const int64_t length = x.shape[1], inner = x.shape[2], runs = count_runs(inner, kColumns);
  return [=](const Frame& frame) {
    const T* from = frame.data<T>(x);
    T* to = frame.data<T>(y);
    const auto body = [=] PYCONV_SHARED(int64_t item) {
      const int64_t column = item % runs * kColumns, columns = at_most(kColumns, inner - column);
      const int64_t begin = item / runs * length * inner + column, end = begin + length * inner;
      if (columns == 1) {
        Total total = product;
        for (int64_t at = begin; at < end; at += inner)
          to[at] = T(total = product ? total * from[at] : total + from[at]);
        return;
      }
      Total totals[kColumns];
      for (Total& total : totals) total = product;
      for (int64_t at = begin; at < end; at += inner) {
        for (int64_t c = 0; c < columns; ++c) {
          to[at + c] = T(totals[c] = product ? totals[c] * from[at + c] : totals[c] + from[at + c]);
        }
      }
    };
    for_each(frame, x.shape[0] * runs, body, length * at_most(kColumns, inner));
  };
}

Launch prepare_scan(Call& call) {
  const Operand x = dense_tensor(call, "x", 3), y = sized_tensor(call, "y", x.dtype, x.size());
  const bool product = call.choice<bool>("op", {"sum", "prod"});
  if (x.dtype == DType::Int64) return prepare_running<uint64_t, uint64_t>(x, y, product);
  return dispatch_float(call, x.dtype,
                        [&](auto zero) { return prepare_running<decltype(zero), double>(x, y, product); });
}

}  // namespace

PYCONV_KERNEL(scan, prepare_scan);

}  // namespace pyconv::PYCONV_TARGET
