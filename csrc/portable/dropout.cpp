// Dropout: one work item a Philox block, which decides four elements.
#include "math/dropout_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class T>
void run_dropout(const Frame& frame, const DropoutCall& dropout) {
  const T* x = frame.data<T>(dropout.x);
  T* y = frame.data<T>(dropout.y);
  const double *p = frame.scalars + dropout.p, *seed = frame.scalars + dropout.seed;
  const double* offset = frame.scalars + dropout.offset;
  const int64_t size = dropout.x.size();
  for_each(frame, (size + 3) / 4, [=] PYCONV_SHARED(int64_t block) {
    const DropoutRate rate(*p);
    const RandomBlock bits = philox(RandomStream::from_scalars(*seed, *offset), block);
    for (int64_t word = 0, i = 4 * block; word < 4 && i < size; ++word, ++i)
      y[i] = x[i] * static_cast<T>(bits.word[word] >= rate.threshold ? rate.scale : 0);
  });
}

Launch prepare_dropout(Call& call) {
  const DropoutCall dropout(call);
  return launch_real(call, dropout.x.dtype, dropout, run_dropout<float>, run_dropout<double>);
}

}  // namespace

PYCONV_KERNEL(dropout, prepare_dropout);

}  // namespace pyconv::PYCONV_TARGET
