#include "cpu/map_chains.h"

#include <algorithm>

#include "cpu/simd_math.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using elementwise::Op;

template <Op op, Link::Side side, int kVectors>
PYCONV_INLINE void advance(Vec (&values)[kVectors], const float* others, int at, int lanes) {
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const Vec own = values[v], other = side == Link::kBoth ? own : load(others + at + v * kLanes, lanes);
    values[v] =
        side == Link::kRight ? elementwise::apply<op>(other, own, own) : elementwise::apply<op>(own, other, own);
  }
}

constexpr int code_of(Op op, Link::Side side) { return 3 * int(op) + side; }

template <int kVectors>
PYCONV_INLINE void run_vectors(const float* start, const Link* link, const Link* end, float* result, int at,
                               int lanes) {
  Vec values[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) values[v] = load(start + at + v * kLanes, lanes);
  for (; link < end; ++link) {
#define PYCONV_SIDE(name, side)                                    \
  case code_of(Op::name, Link::side):                              \
    advance<Op::name, Link::side>(values, link->other, at, lanes); \
    break;
#define PYCONV_CASES(name) PYCONV_SIDE(name, kLeft) PYCONV_SIDE(name, kRight) PYCONV_SIDE(name, kBoth)
    switch (code_of(link->op, link->side)) { PYCONV_CHAINED_OPS(PYCONV_CASES) }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) store(result + at + v * kLanes, values[v], lanes);
}

}  // namespace

void run_chain(const float* start, const Link* first, const Link* end, float* result, int count) {
  int at = 0;
  for (; at + 8 * kLanes <= count; at += 8 * kLanes) run_vectors<8>(start, first, end, result, at, kLanes);
  for (; at < count; at += kLanes) run_vectors<1>(start, first, end, result, at, std::min(kLanes, count - at));
}

}  // namespace pyconv::PYCONV_TARGET
