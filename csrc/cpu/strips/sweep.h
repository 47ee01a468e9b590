// The micro-kernels for a filter that was packed ahead, and comes from main memory once in each run.
//
// With few pixels, fetching such a filter takes about as long as multiplying by it, so the two must overlap. The filter
// lies in the order in which it is used, and is taken in slabs. While all pixels pass over one slab, the next is
// prefetched at the pace that has it arrive just in time.
#pragma once

#include "cpu/conv/slab.h"
#include "cpu/pack.h"

namespace pyconv::PYCONV_TARGET::strips {

// Consecutive rows of a strip.
struct Slab {
  const float* data = nullptr;
  int64_t depth = 0;
};

constexpr int64_t kShallow = 128;  // the depth of a slab where memory is the limit
constexpr int kStreams = 4;        // a slab is fetched in parts side by side, since a core then draws more from memory

// With narrower strips, finding a nonzero takes as long as its products.
constexpr bool kSkipsZeros = kPanel == 64;
constexpr int64_t kWord = kSlabDepth;  // channels whose zeros are found together

// c[c_rows[i] + j] = clamp(sum * scale[j] + bias[j] + addend[c_rows[i] + j]) for i < rows and j < columns, where sum
// adds up a[a_rows[i] + k] * b.data[k * width + j] over k < b.depth, and if `accumulate` the old value of c.
struct Sweep {
  const float* a;
  const int64_t* a_rows;
  Slab b, next;
  int64_t width;  // whole vectors
  float* c;
  const int64_t* c_rows;
  int64_t rows;
  int columns;

  bool accumulate = false;
  const float* scale = nullptr;
  const float* bias = nullptr;
  const float* addend = nullptr;
  bool clamp = false;  // to [0, ceiling]; a NaN stays
  float ceiling = std::numeric_limits<float>::infinity();

  // `ahead` takes a step with each tile.
  void run(Prefetcher& ahead) const;
  // The same, skipping the zeros of `a`, for a depth of kWord. It takes a strip of kPanel columns, or two that lie
  // `strip_floats` apart.
  void run_sparse(int64_t strip_floats) const;
};

PYCONV_INLINE uint64_t nonzeros(const float* values) { return nonzero_bits(values, kWord); }

constexpr int64_t sweep_tiles(int64_t rows, int64_t columns) { return ceil_div(rows, tile_rows(vectors_for(columns))); }

// AMD keeps what is prefetched as used once out of the L3 cache, so the maps and the interpreter stay there. Intel
// keeps it out of L2 as well, where a slab would be lost before its turn.
inline bool streams_past_caches() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace pyconv::PYCONV_TARGET::strips
