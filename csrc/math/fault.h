#pragma once

#include "kernel.h"

namespace pyconv {

// Reports a bad index or label, from any thread, of a kernel that has set Call::may_fault. The kernel runs on, so it
// must skip the element.
PYCONV_SHARED inline void raise_fault(const Frame& frame, int64_t value, int64_t limit) {
#ifdef __CUDA_ARCH__
  if (atomicExch(&frame.fault->raised, 1)) return;
#else
  if (__atomic_exchange_n(&frame.fault->raised, 1, __ATOMIC_RELAXED)) return;
#endif
  frame.fault->step = frame.step;
  frame.fault->value = value;
  frame.fault->limit = limit;
}

}  // namespace pyconv
