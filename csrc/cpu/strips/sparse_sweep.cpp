// The product of a map that a ReLU has left half zeros.
//
// One pixel at a time walks the bits of its nonzero channels. Pixels share no loads, so every multiply-add has one of
// its own, and the limit is the rate of loads from the L1 cache. That is nearly the rate of multiply-adds.
#include "cpu/strips/sweep.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET::strips {
namespace {

constexpr int64_t kLine = 16, kLead = 4;  // floats; rows by which a and c are prefetched

[[maybe_unused]] PYCONV_INLINE int64_t take_lowest(uint64_t& bits) {
  const unsigned index = __builtin_ctzll(bits);
  bits &= bits - 1;
  return index;
}

template <int Strips, int Locality>
void multiply(const Sweep s, int64_t strip_floats) {
  constexpr int kVectors = Strips * kTileVectors, kParts = kStreams / Strips;
  constexpr int64_t kPart = kWord * kPanel / kParts;
  const int64_t fetched = round_up(ceil_div(kPart, s.rows), kLine);  // of each part of the next slab, for each row

  uint64_t upcoming = nonzeros(s.a + s.a_rows[0]);
  for (int64_t row = 0; row < s.rows; ++row) {
    uint64_t bits = std::exchange(upcoming, nonzeros(s.a + s.a_rows[std::min(row + 1, s.rows - 1)]));
    const int64_t later = std::min(row + kLead, s.rows - 1);
    PYCONV_EACH(i, kWord / kLine) __builtin_prefetch(s.a + s.a_rows[later] + i * kLine);
    if (!s.accumulate) PYCONV_EACH(j, kVectors) prefetch_to_write(s.c + s.c_rows[later], j * kLanes);
    if (s.addend) PYCONV_EACH(j, kVectors) __builtin_prefetch(s.addend + s.c_rows[later] + j * kLanes);
    for (int64_t at = row * fetched, end = std::min(at + fetched, kPart); at < end; at += kLine) {
      PYCONV_EACH(i, Strips)
      PYCONV_EACH(part, kParts) __builtin_prefetch(s.next.data + i * strip_floats + part * kPart + at, 0, Locality);
    }

    const float* const a = s.a + s.a_rows[row];
    const auto add = [&](Vec* sums, int64_t k) PYCONV_LOOP_BODY {
      PYCONV_EACH(i, Strips) {
        const float* b = s.b.data + i * strip_floats + k * kPanel;
        asm("" : "+r"(b));  // an indexed address is slower
        PYCONV_EACH(j, kTileVectors) sums[i * kTileVectors + j] += a[k] * load(b + j * kLanes);
      }
    };
    Vec sums[kVectors], others[kVectors];  // two chains cover the latency
    PYCONV_EACH(j, kVectors) sums[j] = others[j] = Vec{};
    bits |= bits + __builtin_parityll(bits);  // an odd count takes in a zero, which costs less than a branch
    while (bits) add(sums, take_lowest(bits)), add(others, take_lowest(bits));

    float* const c = s.c + s.c_rows[row];
    PYCONV_EACH(j, kVectors) sums[j] += others[j];
    if (s.accumulate) PYCONV_EACH(j, kVectors) sums[j] += load(c + j * kLanes);
    if (s.scale) PYCONV_EACH(j, kVectors) sums[j] *= load(s.scale + j * kLanes);
    if (s.bias) PYCONV_EACH(j, kVectors) sums[j] += load(s.bias + j * kLanes);
    if (s.addend) PYCONV_EACH(j, kVectors) sums[j] += load(s.addend + s.c_rows[row] + j * kLanes);
    if (s.clamp) PYCONV_EACH(j, kVectors) sums[j] = min(splat(s.ceiling), max(Vec{}, sums[j]));
    PYCONV_EACH(j, kVectors) store(c + j * kLanes, sums[j]);
  }
}

}  // namespace

void Sweep::run_sparse(int64_t strip_floats) const {
  if constexpr (kSkipsZeros) {
    const bool past_caches = streams_past_caches();
    if (columns == kPanel) return (past_caches ? multiply<1, 0> : multiply<1, 2>)(*this, strip_floats);
    (past_caches ? multiply<2, 0> : multiply<2, 2>)(*this, strip_floats);
  }
}

}  // namespace pyconv::PYCONV_TARGET::strips
