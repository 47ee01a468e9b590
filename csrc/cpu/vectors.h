// Loops over runs of floats of any length, for the kernels that stream through memory.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace pyconv::PYCONV_TARGET {

// Marks a lambda that must dissolve into its loop.
#define PYCONV_LOOP_BODY __attribute__((always_inline))

// Calls body(i, lanes) for each vector of [begin, end). In all but the last call `lanes` is the constant kLanes.
template <class Body>
PYCONV_INLINE void for_vectors(int64_t begin, int64_t end, const Body& body) {
  for (; begin + kLanes <= end; begin += kLanes) body(begin, kLanes);
  if (begin < end) body(begin, int(end - begin));
}

constexpr int64_t kAhead = 1024;  // floats by which a stream is prefetched

// The address need not be valid.
PYCONV_INLINE void prefetch(const float* from, int64_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + ahead * sizeof(float)), 0, 2);
}

// For memory about to be written, whose lines another core may still own from an earlier tensor.
PYCONV_INLINE void prefetch_to_write(float* to, int64_t ahead) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(to) + ahead * sizeof(float);
#if defined(__AVX2__)
  asm("prefetchw (%0)" : : "r"(address));  // the oldest processors with AVX2 take it for a no-op
#else
  __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
#endif
}

// How many of `threads` are worth waking to stream this many floats.
inline int streaming_threads(int64_t floats, int threads) { return int(std::clamp<int64_t>(floats >> 13, 1, threads)); }

}  // namespace pyconv::PYCONV_TARGET
