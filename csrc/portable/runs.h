// How much of a row one for_each call takes.
#pragma once

#include "kernel.h"

namespace pyconv::PYCONV_TARGET {

// A CPU thread wants long runs of neighbouring elements; on a GPU, neighbouring threads take them.
#ifdef PYCONV_GPU
constexpr int64_t kRunLength = 1;
#else
constexpr int64_t kRunLength = 2048;
#endif

PYCONV_SHARED constexpr int64_t count_runs(int64_t length, int64_t run) { return (length + run - 1) / run; }
PYCONV_SHARED constexpr int64_t at_most(int64_t value, int64_t limit) { return value < limit ? value : limit; }

}  // namespace pyconv::PYCONV_TARGET
