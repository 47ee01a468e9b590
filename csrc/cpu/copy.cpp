#include "cpu/simd_math.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

Launch prepare_copy(Call& call) {
  const Operand &x = call.tensor("x"), &y = call.tensor("y");
  if (x.dtype != y.dtype || !x.same_shape(y) || !x.dense() || !y.dense()) return {};
  return [=](const Frame& frame) {
    parallel_for(x.size() * itemsize(x.dtype), 1 << 16, [&](int64_t begin, int64_t end) {
      memmove(frame.data<char>(y) + begin, frame.data<char>(x) + begin, end - begin);
    });
  };
}

}  // namespace

PYCONV_KERNEL(copy, prepare_copy);

}  // namespace pyconv::PYCONV_TARGET
