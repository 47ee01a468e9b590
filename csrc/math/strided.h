// Walks several strided tensors of one shape together.
#pragma once

#include <initializer_list>
#include <utility>

#include "kernel.h"

namespace pyconv {

template <int Tensors>
struct Offsets {
  int64_t of[Tensors];
  PYCONV_SHARED int64_t operator[](int tensor) const { return of[tensor]; }
};

template <int Tensors>
struct Strided {
  int rank = 0;
  int64_t shape[kMaxRank] = {};
  int64_t strides[kMaxRank][Tensors] = {};

  PYCONV_SHARED int64_t size() const {
    int64_t size = 1;
    for (int d = 0; d < rank; ++d) size *= shape[d];
    return size;
  }

  // Where each tensor has the element that is `index`-th in row-major order.
  PYCONV_SHARED Offsets<Tensors> offsets(int64_t index) const {
    Offsets<Tensors> offsets{};
    for (int d = rank - 1; d >= 0; --d) {
      // 32-bit division is several times faster, above all on a GPU.
      const int64_t outer = !d ? 0 : (index | shape[d]) >> 32 ? index / shape[d] : uint32_t(index) / uint32_t(shape[d]);
      for (int t = 0; t < Tensors; ++t) offsets.of[t] += (index - outer * shape[d]) * strides[d][t];
      index = outer;
    }
    return offsets;
  }

  // Adds an innermost dimension, merged with the one before where that keeps the order of the elements.
  void append(int64_t size, const int64_t* steps) {
    if (size == 1) return;
    bool merges = rank > 0;
    for (int t = 0; t < Tensors; ++t) merges = merges && strides[rank - 1][t] == size * steps[t];
    if (!merges) shape[rank++] = 1;
    shape[rank - 1] *= size;
    for (int t = 0; t < Tensors; ++t) strides[rank - 1][t] = steps[t];
  }

  // One of the tensors alone, whose dimensions may merge further.
  Strided<1> of(int tensor) const {
    Strided<1> alone;
    for (int d = 0; d < rank; ++d) alone.append(shape[d], &strides[d][tensor]);
    return alone;
  }

  // The same elements in the order in which one of the tensors lies in memory, with at least one dimension.
  Strided in_order_of(int tensor) const {
    int order[kMaxRank];
    for (int d = 0; d < rank; ++d) {
      int at = d;
      for (; at > 0 && strides[order[at - 1]][tensor] < strides[d][tensor]; --at) order[at] = order[at - 1];
      order[at] = d;
    }
    Strided sorted;
    for (int d = 0; d < rank; ++d) sorted.append(shape[order[d]], strides[order[d]]);
    if (!sorted.rank) sorted.shape[sorted.rank++] = 1;
    return sorted;
  }
};

// Has the first operand's shape. An absent operand stays at offset 0.
template <int Tensors>
Strided<Tensors> strided(const Operand (&operands)[Tensors]) {
  Strided<Tensors> walk;
  for (int d = 0; d < operands[0].rank; ++d) {
    int64_t steps[Tensors];
    for (int t = 0; t < Tensors; ++t) steps[t] = operands[t].strides[d];
    walk.append(operands[0].shape[d], steps);
  }
  return walk;
}

}  // namespace pyconv
