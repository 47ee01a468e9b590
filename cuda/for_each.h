// The portable kernels' for_each on a GPU: one thread a call, so neighbouring calls should touch neighbouring memory.
#pragma once

#include "cuda/launch.h"

namespace pyconv::PYCONV_TARGET {

template <class Body>
struct ForEach {
  static constexpr int kThreads = 128;

  int64_t first, count;
  Body body;  // last, because nvcc's host copy of a lambda is longer than the device's

  PYCONV_DEVICE void operator()() const {
    using namespace PYCONV_GPU;
    const int64_t i = first + int64_t{blockIdx.x} * kThreads + threadIdx.x;
    if (i < count) body(i);
  }
};

template <class Body>
void for_each(const Frame& frame, int64_t count, const Body& body, int64_t /*cost*/ = 1) {
  constexpr int64_t kThreads = ForEach<Body>::kThreads, kMostBlocks = 0x7fffffff;
  for (int64_t first = 0; first < count; first += kMostBlocks * kThreads) {
    const int64_t blocks = (count - first + kThreads - 1) / kThreads;
    PYCONV_GPU::launch(frame, static_cast<unsigned>(blocks < kMostBlocks ? blocks : kMostBlocks),
                       ForEach<Body>{first, count, body});
  }
}

}  // namespace pyconv::PYCONV_TARGET
