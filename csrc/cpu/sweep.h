// How the kernels that memory limits pass over their tensors.
#pragma once

#include "cpu/simd.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {

constexpr int64_t kStretchBytes = 64 << 10;  // at least: the processor's prefetcher starts anew in each
constexpr int64_t kStretches = 16;           // are enough

inline thread_local bool swept_backwards = false;

// Calls body(begin, end) on stretches of `range`, in the opposite order to this thread's last long sweep. A kernel then
// starts on what the one before it left in cache. Results must not depend on the order.
template <class Body>
PYCONV_INLINE void sweep(Range range, int64_t stretch, const Body& body) {
  stretch *= std::max<int64_t>((range.end - range.begin) / stretch / kStretches, 1);
  const int64_t count = ceil_div(range.end - range.begin, stretch);
  const bool backwards = count > 1 && (swept_backwards = !swept_backwards);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = range.begin + (backwards ? count - 1 - i : i) * stretch;
    body(begin, std::min(range.end, begin + stretch));
  }
}

// `parallel_for` in sweeps, over items that write or read about this many bytes each.
template <class Body>
void parallel_sweep(int64_t count, int64_t grain, int64_t item_bytes, const Body& body) {
  parallel_for(count, grain,
               [&](int64_t begin, int64_t end) { sweep({begin, end}, ceil_div(kStretchBytes, item_bytes), body); });
}

// A result this large will have left the caches before anything reads it. Written with `stream`, its old contents are
// not fetched first.
inline bool overflows_cache(int64_t bytes) { return bytes >= 24 << 20; }

inline bool can_stream(const void* to) { return reinterpret_cast<uintptr_t>(to) % sizeof(Vec) == 0; }

PYCONV_INLINE void stream(float* to, Vec v) {
#if defined(__AVX512F__)
  _mm512_stream_ps(to, v);
#elif defined(__AVX2__)
  _mm256_stream_ps(to, v);
#elif defined(__SSE2__)
  _mm_stream_ps(to, v);
#else
  store(to, v);
#endif
}

// Other threads are sure to see what this one streamed only after this.
PYCONV_INLINE void finish_streams() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace pyconv::PYCONV_TARGET
