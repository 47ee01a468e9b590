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

// Into the first-level cache: the instructions of a chain keep the processor from running far ahead by itself.
PYCONV_INLINE void prefetch_near(const float* from) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + kAhead * sizeof(float)));
}

// The first `count` of the kChainWidth elements at `at`.
struct Group {
  const Place<float>* places;
  int at, count;

  PYCONV_INLINE float* find(int r, bool uniform = false) const { return places[r].at(uniform ? 0 : at); }
  PYCONV_INLINE int lanes(int v) const { return std::clamp(count - v * kLanes, 0, kLanes); }
  PYCONV_INLINE Vec read(const float* from, int v) const { return load(from + v * kLanes, lanes(v)); }
};

template <Op op, int running, bool kUniform>
PYCONV_INLINE void advance(Vec (&values)[kVectors], const Link& link, const Group group) {
  constexpr int kOperands = elementwise::operand_count(op);
  if constexpr (running < kOperands && (!kUniform || kOperands > 1)) {
    const float *first = group.find(link.others[0], kUniform), *second = group.find(link.others[1], kUniform);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vec own = values[v];
      const Vec p = kOperands < 2 ? own : kUniform ? splat(*first) : group.read(first, v);
      const Vec q = kOperands < 3 ? own : kUniform ? splat(*second) : group.read(second, v);
      values[v] = compute<op>(running == 0 ? own : p,
                              running == 1   ? own
                              : running == 0 ? p
                                             : q,
                              running == 2 ? own : q);
    }
  }
}

constexpr int code_of(Op op, int running, bool uniform) { return 6 * int(op) + 2 * running + uniform; }

PYCONV_INLINE void run_group(const Link* link, const Link* last, const Group group, bool streams) {
  for (Vec values[kVectors] = {};; ++link) {
    if (link->restart != Link::kNone) {
      const float* from = group.find(link->restart);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) values[v] = group.read(from, v);
#pragma GCC unroll 8
      for (int i = 0; i < kChainWidth; i += 16) prefetch_near(from + i);
    }
    if (streams && !link->uniform) {
#pragma GCC unroll 8
      for (int i = 0; i < kChainWidth; i += 16) prefetch_near(group.find(link->others[0]) + i);
    }
#define PYCONV_CASE(name, running, uniform)                    \
  case code_of(Op::name, running, uniform):                    \
    advance<Op::name, running, uniform>(values, *link, group); \
    break;
#define PYCONV_BOTH(name, running) PYCONV_CASE(name, running, false) PYCONV_CASE(name, running, true)
#define PYCONV_CASES(name) PYCONV_BOTH(name, 0) PYCONV_BOTH(name, 1) PYCONV_BOTH(name, 2)
    switch (code_of(link->op, link->running, link->uniform)) {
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
