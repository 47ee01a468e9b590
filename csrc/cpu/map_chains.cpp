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

template <Op op, int running, int kVectors>
PYCONV_INLINE void advance(Vec (&values)[kVectors], const Link& link, const Place<float>* places, int at, int lanes) {
  constexpr int kOperands = elementwise::operand_count(op);
  if constexpr (running < kOperands) {
    const float *first = places[link.others[0]].at(at), *second = places[link.others[1]].at(at);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vec own = values[v];
      const Vec p = kOperands > 1 ? load(first + v * kLanes, lanes) : own;
      const Vec q = kOperands > 2 ? load(second + v * kLanes, lanes) : own;
      values[v] = compute<op>(running == 0 ? own : p,
                              running == 1   ? own
                              : running == 0 ? p
                                             : q,
                              running == 2 ? own : q);
    }
  }
}

constexpr int code_of(Op op, int running) { return 3 * int(op) + running; }

template <int kVectors>
PYCONV_INLINE void run_vectors(const Link* link, const Link* last, const Place<float>* places, int at, int lanes,
                               bool streams) {
  for (Vec values[kVectors] = {};; ++link) {
    if (link->restart != Link::kNone) {
      const float* from = places[link->restart].at(at);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) values[v] = load(from + v * kLanes, lanes);
#pragma GCC unroll 8
 for (int i = 0; streams && i < kVectors * kLanes; i += 16) prefetch(from, i + kAhead);
    }
#define PYCONV_CASE(name, running)                                \
  case code_of(Op::name, running):                                \
    advance<Op::name, running>(values, *link, places, at, lanes); \
    break;
#define PYCONV_CASES(name) PYCONV_CASE(name, 0) PYCONV_CASE(name, 1) PYCONV_CASE(name, 2)
    switch (code_of(link->op, link->running)) {
      PYCONV_CHAINED_FORMULAS(PYCONV_CASES)
      PYCONV_CHAINED_FUNCTIONS(PYCONV_CASES)
    }
    if (link->result == Link::kNone) continue;
    float* to = places[link->result].at(at);
    if (streams && link == last) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) stream(to + v * kLanes, values[v]);
    } else {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) store(to + v * kLanes, values[v], lanes);
    }
    if (link == last) return;
  }
}

}  // namespace

void run_chain(const Link* first, const Link* last, const Place<float>* places, int count, bool streams) {
  int at = 0;
  for (; at + kChainWidth <= count; at += kChainWidth) run_vectors<8>(first, last, places, at, kLanes, streams);
  for (; at < count; at += kLanes) run_vectors<1>(first, last, places, at, std::min(kLanes, count - at), false);
}

}  // namespace pyconv::PYCONV_TARGET
