// `random` for float32 and int64, with one Philox block in each lane.
#include "cpu/philox_lanes.h"
#include "cpu/simd_math.h"
#include "math/layer_checks.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

void draw_integers(RandomStream stream, int64_t* to, int64_t size) {
  parallel_for(ceil_div(size, 2 * kLanes), 128, [=](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      Words words[4];
      philox_lanes(stream, group * kLanes, words);
      to_element_order(words);
      WordPairs values[4];
      for (int i = 0; i < 4; ++i) values[i] = (WordPairs(words[i]) & 0xfffffffe) << 31 | WordPairs(words[i]) >> 32;
      const int64_t at = group * 2 * kLanes;
      at + 2 * kLanes <= size ? memcpy(to + at, values, sizeof values)
                              : memcpy(to + at, values, (size - at) * sizeof(int64_t));
    }
  });
}

Launch prepare_random(Call& call) {
  const Operand y = dense_tensor(call, "y", 1);
  const int seed = call.scalar("seed"), offset = call.scalar("offset");
  const bool normal = call.integer("normal");
  if (y.dtype != DType::Float32 && (y.dtype != DType::Int64 || normal)) return {};
  const int64_t size = y.size();
  return [=](const Frame& frame) {
    const auto stream = RandomStream::from_scalars(frame.scalars[seed], frame.scalars[offset]);
    if (y.dtype == DType::Int64) return draw_integers(stream, frame.data<int64_t>(y), size);
    float* to = frame.data<float>(y);
    parallel_for(ceil_div(size, 4 * kLanes), 64, [=](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        Words words[4];
        philox_lanes(stream, group * kLanes, words);
        Vec values[4];
        for (int i = 0; i < 4; ++i) values[i] = to_float(IVec(words[i] >> 8)) * 0x1p-24f;
        for (int i = 0; normal && i < 4; i += 2) {
          const Vec radius = sqrt(-2 * log(1 - values[i])), angle = float(kFullTurn) * values[i + 1];
          values[i] = radius * cos(angle);
          values[i + 1] = radius * sin(angle);
        }
        to_element_order(values);
        const int64_t at = group * 4 * kLanes;
        for_vectors(0, std::min<int64_t>(4 * kLanes, size - at),
                    [&](int64_t i, int lanes) PYCONV_LOOP_BODY { store(to + at + i, values[i / kLanes], lanes); });
      }
    });
  };
}

}  // namespace

PYCONV_KERNEL(random, prepare_random);

}  // namespace pyconv::PYCONV_TARGET
