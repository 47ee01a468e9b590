#include "cpu/conv/slab.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <int Vectors>
PYCONV_INLINE void deliver(const Slab& slab, int row, Vec (&sums)[Vectors]) {
  const int64_t at = slab.target_rows[row], ahead = slab.target_rows[row + kTargetLead];
  const int last_lanes = slab.columns - (Vectors - 1) * kLanes;
  const auto get = [&](const float* from, int j) __attribute__((always_inline)) {
    return j == Vectors - 1 ? load(from + j * kLanes, last_lanes) : load(from + j * kLanes);
  };
  if (slab.scale) PYCONV_EACH(j, Vectors) sums[j] *= get(slab.scale, j);
  if (slab.bias) PYCONV_EACH(j, Vectors) sums[j] += get(slab.bias, j);
  if (slab.addend) {
    PYCONV_EACH(j, Vectors) sums[j] += get(slab.addend + at, j);
    PYCONV_EACH(j, Vectors) if (j * kLanes % 16 == 0) __builtin_prefetch(slab.addend + ahead + j * kLanes, 0, 2);
  }
  if (slab.clamp) PYCONV_EACH(j, Vectors) sums[j] = clamped(sums[j], splat(slab.ceiling));
  float* const target = slab.target;
  PYCONV_EACH(j, Vectors) if (j * kLanes % 16 == 0) __builtin_prefetch(target + ahead + j * kLanes, 0, 2);
  PYCONV_EACH(j, Vectors - 1) store(target + at + j * kLanes, sums[j]);
  store(target + at + (Vectors - 1) * kLanes, sums[Vectors - 1], last_lanes);
}

template <int Vectors, int Step>
void multiply(Slab& slab) {
  if constexpr (Vectors > 1)
    if (slab.columns <= (Vectors - 1) * kLanes) return multiply<Vectors - 1, Step>(slab);
  const float* const b = slab.b;
  float* earlier = slab.sums;
  for (int row = 0; row < slab.rows; ++row, earlier += Vectors * kLanes) {
    PYCONV_EACH(i, kSlabFetches)
    __builtin_prefetch(reinterpret_cast<void*>(slab.fetches[row * kSlabFetches + i]), 0, 2);
    if (row % kRowsInAStep == 0) slab.ahead.step();
    const float* const a = slab.a[row];
    Vec sums[Vectors] = {};
    for (uint64_t mask = slab.masks[row]; mask; mask &= mask - 1) {
      const int64_t k = __builtin_ctzll(mask);
      const float factor = a[k * Step], *b_row = b + k * (Vectors * kLanes);
      asm("" : "+r"(b_row));  // an indexed address would cost each multiply-add a slot more
      PYCONV_EACH(j, Vectors) sums[j] += factor * load(b_row + j * kLanes);
    }
    if (!slab.first) PYCONV_EACH(j, Vectors) sums[j] += load(earlier + j * kLanes);
    if (slab.target) {
      deliver(slab, row, sums);
    } else {
      PYCONV_EACH(j, Vectors) store(earlier + j * kLanes, sums[j]);
    }
  }
}

template <int Vectors>
bool pack(const float* from, int64_t stride, int depth, int columns, float* packed, float* totals) {
  if constexpr (Vectors > 1)
    if (columns <= (Vectors - 1) * kLanes) return pack<Vectors - 1>(from, stride, depth, columns, packed, totals);
  const auto lanes = [=](int j) { return j < Vectors - 1 ? kLanes : columns - j * kLanes; };
  Vec sums[Vectors] = {}, poison = {};
  for (int k = 0; k < depth; ++k, from += stride, packed += Vectors * kLanes) {
    PYCONV_EACH(j, Vectors) {
      const Vec v = j < Vectors - 1 ? load(from + j * kLanes) : load(from + j * kLanes, lanes(j));
      store(packed + j * kLanes, v), sums[j] += v;
    }
  }
  PYCONV_EACH(j, Vectors) {
    poison += sums[j] * 0;
    if (totals) store(totals + j * kLanes, load(totals + j * kLanes, lanes(j)) + sums[j], lanes(j));
  }
  return sum_lanes(poison) == 0;
}

}  // namespace

void multiply_nonzeros(Slab& slab) {
  slab.interleaved ? multiply<kSlabVectors, kLanes>(slab) : multiply<kSlabVectors, 1>(slab);
}

bool pack_slab(const float* from, int64_t stride, int depth, int columns, float* packed, float* totals) {
  return pack<kSlabVectors>(from, stride, depth, columns, packed, totals);
}

}  // namespace pyconv::PYCONV_TARGET
