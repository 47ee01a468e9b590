// Scales a float32 array to float16 (see scaled.h) under its largest finite value, which a first kernel finds part by
// part. Memory bandwidth is the limit.
#include <algorithm>

#include "cuda/launch.h"
#include "cuda/scaled.h"

namespace pyconv::PYCONV_GPU {
namespace {

// Threads take packs of four in turn.
struct PackWalk {
  static constexpr int kThreads = 256;

  const float* x;
  uint32_t size;

  template <class Visit>
  PYCONV_DEVICE void walk(Visit visit) const {
    PYCONV_UNROLL_4
    for (uint32_t at = 4 * (blockIdx.x * kThreads + threadIdx.x); at < size; at += 4 * kThreads * gridDim.x) {
      visit(at, load<4>(x + at));
    }
  }
};

struct FindLargest : PackWalk {
  float* parts;

  PYCONV_DEVICE void operator()() const {
    float largest = 0;
    walk([&](uint32_t, const Floats<4>& values) {
      PYCONV_UNROLL
      for (int i = 0; i < 4; ++i) largest = fmaxf(largest, finite_size(values[i]));
    });
    largest = largest_in_block(largest);
    if (threadIdx.x == 0) parts[blockIdx.x] = largest;
  }
};

struct ScaleToHalves : PackWalk {
  const float* parts;
  ScaledOutput output;

  PYCONV_DEVICE void operator()() const {
    const float factor = output.settle(gridDim.x, [&](int part) { return parts[part]; });
    walk([&](uint32_t at, const Floats<4>& values) { output.write(at, values, factor); });
  }
};

Launch prepare_scale(Call& call) {
  const Operand x = call.tensor("x");
  call.require(x.dtype == DType::Float32 && x.dense() && x.aligned && x.size() % 4 == 0 && is_small(x),
               "x must be dense and aligned float32, in packs of four, and of under 2^31 elements");
  const ScaledCall results(call, x.size());
  call.require(static_cast<bool>(results.scaled), "it needs the tensor scaled");
  const unsigned blocks = static_cast<unsigned>(
      std::min<int64_t>(ceil_div(x.size(), 16 * PackWalk::kThreads), 4 * hardware(call.device).multiprocessors));
  call.scratch_bytes = blocks * sizeof(float);
  return [=](const Frame& frame) {
    const PackWalk packs{frame.data<float>(x), static_cast<uint32_t>(x.size())};
    float* parts = static_cast<float*>(frame.scratch);
    launch(frame, blocks, FindLargest{packs, parts}, kLargestSharedBytes);
    launch(frame, blocks, ScaleToHalves{packs, parts, {frame, results}}, kLargestSharedBytes);
  };
}

}  // namespace

PYCONV_KERNEL(scale_to_halves, prepare_scale);

}  // namespace pyconv::PYCONV_GPU
