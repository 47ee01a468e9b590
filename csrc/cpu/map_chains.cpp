#include "cpu/map_chains.h"

#include <algorithm>

#include "cpu/simd_math.h"
#include "cpu/sweep.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using elementwise::Op;

template <Op op>
PYCONV_INLINE Vec compute(Vec a, Vec b, Vec c) {
  // Compilers do not find these two instructions by themselves.
  if constexpr (op == Op::maximum) return a == a ? max(a, b) : a;
  if constexpr (op == Op::minimum) return a == a ? min(a, b) : a;
#define PYCONV_CASE(name)         \
  if constexpr (op == Op::name) { \
    return name(a);               \
  } else
  PYCONV_CHAINED_FUNCTIONS(PYCONV_CASE) return elementwise::apply<op>(a, b, c);
#undef PYCONV_CASE
}

constexpr int kVectors = kChainWidth / kLanes;

// The first `count` of the kChainWidth elements at `at`.
struct Group {
  const Place<float>* places;
  int at, count;

  PYCONV_INLINE float* find(int r) const { return places[r].at(at); }
  PYCONV_INLINE int lanes(int v) const { return std::clamp(count - v * kLanes, 0, kLanes); }
  PYCONV_INLINE Vec read(const float* from, int v) const { return load(from + v * kLanes, lanes(v)); }
};

template <Op op, int running>
PYCONV_INLINE void advance(Vec (&values)[kVectors], const Link& link, const Group group) {
  constexpr int kOperands = elementwise::operand_count(op);
  if constexpr (running < kOperands) {
    const float *first = group.find(link.others[0]), *second = group.find(link.others[1]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vec own = values[v];
      const Vec p = kOperands > 1 ? group.read(first, v) : own, q = kOperands > 2 ? group.read(second, v) : own;
      values[v] = compute<op>(running == 0 ? own : p,
                              running == 1   ? own
                              : running == 0 ? p
                                             : q,
                              running == 2 ? own : q);
    }
  }
}

constexpr int code_of(Op op, int running) { return 3 * int(op) + running; }

PYCONV_INLINE void run_group(const Link* link, const Link* last, const Group group, bool streams) {
  for (Vec values[kVectors] = {};; ++link) {
    if (link->restart != Link::kNone) {
      const float* from = group.find(link->restart);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) values[v] = group.read(from, v);
#pragma GCC unroll 8
      for (int i = 0; streams && i < kChainWidth; i += 16) prefetch(from, i + kAhead);
    }
#define PYCONV_CASE(name, running)                    \
  case code_of(Op::name, running):                    \
    advance<Op::name, running>(values, *link, group); \
    break;
#define PYCONV_CASES(name) PYCONV_CASE(name, 0) PYCONV_CASE(name, 1) PYCONV_CASE(name, 2)
    switch (code_of(link->op, link->running)) {
      PYCONV_CHAINED_FORMULAS(PYCONV_CASES)
      PYCONV_CHAINED_FUNCTIONS(PYCONV_CASES)
      default:
        __builtin_unreachable();
    }
    if (link->result == Link::kNone) continue;
    float* to = group.find(link->result);
    if (__builtin_expect(streams, 0) && link == last) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) stream(to + v * kLanes, values[v]);
    } else {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) store(to + v * kLanes, values[v], group.lanes(v));
    }
    if (link == last) return;
  }
}

// Apart, so that whole groups need no masks.
__attribute__((noinline)) void run_rest(const Link* first, const Link* last, const Group group) {
  run_group(first, last, group, false);
}

}  // namespace

void run_chain(const Link* first, const Link* last, const Place<float>* places, int count, bool streams) {
  int at = 0;
  for (; at + kChainWidth <= count; at += kChainWidth) run_group(first, last, {places, at, kChainWidth}, streams);
  if (at < count) run_rest(first, last, {places, at, count - at});
}

}  // namespace pyconv::PYCONV_TARGET
