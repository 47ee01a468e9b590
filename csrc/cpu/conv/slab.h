// The product of a sparse matrix A with a slab of B: up to 64 rows of one panel, packed for the L1 cache.
//
// One row of the result stays in registers while the set bits of a mask pick the rows of B to add. Every multiply-add
// loads its own operand, so the limit is the rate of loads, and a mispredicted branch at the end of each row.
#pragma once

#include "cpu/tile.h"

namespace pyconv::PYCONV_TARGET {

constexpr int kSlabDepth = 64, kSlabVectors = 12, kLeastSlabDepth = 48;
constexpr int64_t kSlabFloats = kLeastSlabDepth * kSlabVectors * 16;
constexpr int kSlabRows = kLanes;                  // of A, in one call
constexpr int kSlabFetches = kSlabDepth / kLanes;  // prefetches with each row
constexpr int kRowsInAStep = 4;                    // of Slab::ahead
constexpr int kTargetLead = 6;                     // rows by which targets are prefetched

// The depth at which a slab of this width leaves room in the cache.
constexpr int slab_depth(int64_t width) { return width * kSlabDepth <= kSlabFloats ? kSlabDepth : kLeastSlabDepth; }

// Row i adds up a[i][k] * b[k] over the bits k of masks[i], and joins that to row i of `sums`. With a `target`,
// the total goes there instead, through the epilogue of a Tile.
struct Slab {
  int rows, columns;
  uint64_t masks[kSlabRows];
  const float* a[kSlabRows];
  bool interleaved;  // the numbers of a row lie a vector apart
  const float* b;
  float* sums;  // rows of whole vectors, as b has
  bool first;   // `sums` hold nothing yet

  float* target = nullptr;
  const int64_t* target_rows;  // kTargetLead more than `rows`
  const float *scale = nullptr, *bias = nullptr, *addend = nullptr;
  bool clamp = false;
  float ceiling;

  uintptr_t fetches[kSlabRows * kSlabFetches];  // what the next call will read of A
  Prefetcher ahead;
};

void multiply_nonzeros(Slab& slab);

// Copies `depth` rows to a slab, which may be the very memory of `from`, and adds them to `totals` if that is given.
// Returns whether all are finite: if not, even zeros must be multiplied, so that the NaN shows.
bool pack_slab(const float* from, int64_t stride, int depth, int columns, float* packed, float* totals = nullptr);

// A bit for each of up to kSlabDepth numbers that is not zero.
PYCONV_INLINE uint64_t nonzero_bits(const float* values, int count) {
  uint64_t bits = 0;
  PYCONV_EACH(i, kSlabDepth / kLanes) {
    if (i * kLanes >= count) break;
    const Vec v = load(values + i * kLanes, std::min(kLanes, count - i * kLanes));
#if defined(__AVX512F__)
    bits |= uint64_t(_mm512_cmp_ps_mask(v, Vec{}, _CMP_NEQ_UQ)) << i * kLanes;
#elif defined(__AVX2__)
    bits |= uint64_t(_mm256_movemask_ps(Vec(v != 0))) << i * kLanes;
#else
    for (int lane = 0; lane < kLanes; ++lane) bits |= uint64_t(v[lane] != 0) << (i * kLanes + lane);
#endif
  }
  return bits;
}

}  // namespace pyconv::PYCONV_TARGET
