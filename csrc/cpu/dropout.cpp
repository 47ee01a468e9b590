// Dropout, with one Philox block in each lane. The generator's multiplications are the limit.
#include "cpu/philox_lanes.h"
#include "math/dropout_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

Launch prepare_dropout(Call& call) {
  const DropoutCall dropout(call);
  if (dropout.x.dtype != DType::Float32) return {};
  const int64_t size = dropout.x.size();
  return [=](const Frame& frame) {
    const float* x = frame.data<float>(dropout.x);
    float* y = frame.data<float>(dropout.y);
    const DropoutRate rate(frame.scalars[dropout.p]);
    const auto stream = RandomStream::from_scalars(frame.scalars[dropout.seed], frame.scalars[dropout.offset]);
    parallel_for(ceil_div(size, 4 * kLanes), 128, [=](int64_t begin, int64_t end) {
      const Vec scale = splat(float(rate.scale));
      for (int64_t group = begin; group < end; ++group) {
        Words words[4];
        philox_lanes(stream, group * kLanes, words);
        to_element_order(words);
        const int64_t at = group * 4 * kLanes;
        for_vectors(0, std::min<int64_t>(4 * kLanes, size - at), [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
          store(y + at + i, load(x + at + i, lanes) * (words[i / kLanes] >= rate.threshold ? scale : Vec{}), lanes);
        });
      }
    });
  };
}

}  // namespace

PYCONV_KERNEL(dropout, prepare_dropout);

}  // namespace pyconv::PYCONV_TARGET
