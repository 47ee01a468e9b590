// All that a portable kernel needs. The same source is compiled for the CPU and, with PYCONV_GPU, for CUDA.
#pragma once

#include "kernel.h"
#include "math/fault.h"
#include "math/numbers.h"
#include "math/strided.h"

#ifdef PYCONV_GPU
#include "cuda/for_each.h"
#else
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {

// Calls body(i) for each i below `count`, in any order and at once; the next for_each sees all that it wrote.
// `cost` is roughly how many elements one call touches.
template <class Body>
void for_each(const Frame&, int64_t count, const Body& body, int64_t cost = 1) {
  parallel_for(count, 4096 / std::max<int64_t>(cost, 1), [&](int64_t begin, int64_t end) {
    const Body local = body;  // stores cannot alias a copy, so its captures stay in registers
    for (int64_t i = begin; i < end; ++i) local(i);
  });
}

}  // namespace pyconv::PYCONV_TARGET
#endif
