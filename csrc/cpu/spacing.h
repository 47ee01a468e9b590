// How threads' areas of scratch memory lie beside each other.
#pragma once

#include <cstdint>

namespace pyconv::PYCONV_TARGET {

// The room for `count` items and a gap, which nothing touches. A core's prefetcher runs tens of kilobytes past the end
// of what it reads, and would keep taking lines that the next thread is writing.
template <class T = float>
constexpr int64_t spaced(int64_t count) {
  return count + (64 << 10) / sizeof(T);
}

}  // namespace pyconv::PYCONV_TARGET
