// `triangle` keeps one side of a diagonal in each matrix of (matrices, rows, columns). Each row is a run to copy and
// a run of zeros, for which x is not read.
#include "math/layer_checks.h"
#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class Bits>
Launch prepare_triangle_of(const Operand& x, const Operand& y, bool upper, int64_t diagonal) {
  const int64_t rows = x.shape[1], columns = x.shape[2];
  const int64_t first_seam = brought_into(diagonal, -rows, columns) + !upper;
  return [=](const Frame& frame) {
    const Bits* from = frame.data<Bits>(x);
    Bits* to = frame.data<Bits>(y);
    for_each_run(frame, x.shape[0] * rows, columns, [=] PYCONV_SHARED(int64_t row, int64_t begin, int64_t end) {
      const int64_t start = row * columns, seam = brought_into(first_seam + row % rows, begin, end);
      write_run(to + start + begin, upper ? nullptr : from + start + begin, seam - begin);
      write_run(to + start + seam, upper ? from + start + seam : nullptr, end - seam);
    });
  };
}

Launch prepare_triangle(Call& call) {
  const Operand x = dense_tensor(call, "x", 3), y = sized_tensor(call, "y", x.dtype, x.size());
  const bool upper = call.integer("upper");
  const int64_t diagonal = call.integer("diagonal");
  return dispatch_bits(x.dtype, [&](auto zero) { return prepare_triangle_of<decltype(zero)>(x, y, upper, diagonal); });
}

}  // namespace

PYCONV_KERNEL(triangle, prepare_triangle);

}  // namespace pyconv::PYCONV_TARGET
