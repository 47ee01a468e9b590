// How much of a row one for_each call takes.
#pragma once

#include <cstring>

#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {

// A CPU thread wants long runs of neighbouring elements; on a GPU, neighbouring threads take them.
#ifdef PYCONV_GPU
constexpr int64_t kRunLength = 1;
#else
constexpr int64_t kRunLength = 2048;
#endif

PYCONV_SHARED constexpr int64_t count_runs(int64_t length, int64_t run) { return (length + run - 1) / run; }
PYCONV_SHARED constexpr int64_t at_most(int64_t value, int64_t limit) { return value < limit ? value : limit; }
PYCONV_SHARED constexpr int64_t brought_into(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : at_most(value, high);
}

// Copies `count` elements, at most kRunLength; from null, zeros.
template <class T>
PYCONV_SHARED PYCONV_INLINE void write_run(T* to, const T* from, int64_t count) {
  if (!count) return;
  if (kRunLength == 1) return void(*to = from ? *from : T{});
  from ? memcpy(to, from, count * sizeof(T)) : memset(to, 0, count * sizeof(T));
}

// Calls body(row, begin, end) on pieces of at most kRunLength that cover the rows. Short rows share a for_each call.
template <class Body>
void for_each_run(const Frame& frame, int64_t rows, int64_t length, const Body& body) {
  const int64_t runs = count_runs(length, kRunLength), together = count_runs(kRunLength, length);
  const auto take = [=] PYCONV_SHARED(int64_t item) {
    const int64_t top = item / runs * together, begin = item % runs * kRunLength;
    for (int64_t row = top; row < at_most(top + together, rows); ++row)
      body(row, begin, at_most(begin + kRunLength, length));
  };
  for_each(frame, count_runs(rows, together) * runs, take, kRunLength / 4);
}

}  // namespace pyconv::PYCONV_TARGET
