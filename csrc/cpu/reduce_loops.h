// The inner loops of `reduce`: along a row, and down columns.
#pragma once

#include <algorithm>

#include "cpu/simd.h"
#include "math/reduce_call.h"

namespace pyconv::PYCONV_TARGET::reduce_loops {

constexpr int kDepth = 32;  // the most that one lane takes in a row

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(Vec))));
  static constexpr int kSize = sizeof(Vec) / sizeof(T);

  static PYCONV_INLINE Type load(const T* from) {
    Type v;
    memcpy(&v, from, sizeof v);
    return v;
  }
};

// The loops over memory, for sums, products and extremes of float, double or int64_t.
template <class T, ReduceOp op>
struct Loops {
  // Integer sums and products wrap around.
  using Lane = std::conditional_t<std::is_integral_v<T> && is_arithmetic(op), uint64_t, T>;
  using Wide = std::conditional_t<std::is_floating_point_v<T> && op == ReduceOp::kSum, double, T>;
  using Vectors = VectorOf<Lane>;
  using V = typename Vectors::Type;
  using Indices = decltype(V{} < V{});
  using Index = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  static constexpr int kSize = Vectors::kSize;

  static PYCONV_INLINE V load(const T* from) { return Vectors::load(reinterpret_cast<const Lane*>(from)); }

  static PYCONV_INLINE V join(V first, V later) {
    if constexpr (op == ReduceOp::kSum) {
      return first + later;
    } else if constexpr (op == ReduceOp::kProd) {
      return first * later;
    } else if constexpr (std::is_same_v<T, float>) {
      return Vec(IVec(is_max(op) ? max(later, first) : min(later, first)) | (later != later));  // all ones is a NaN
    } else {
      return later != later ? later : (is_max(op) ? later > first : later < first) ? later : first;
    }
  }

  template <int width = kLanes / 2, class Vector, class Join>
  static PYCONV_INLINE auto fold(Vector v, Join join) {
    if constexpr (width * 4 < sizeof(T)) {
      return +v[0];
    } else {
      return fold<width / 2>(join(v, Vector(shuffle<swapped_blocks<width>>(Vec(v), Vec(v)))), join);
    }
  }

  static PYCONV_INLINE T fold(V v) {
    return T(fold(v, [](V a, V b) { return join(a, b); }));
  }

  static PYCONV_INLINE Indices lanes() {
    Indices numbers{};
    for (int lane = 0; lane < kSize; ++lane) numbers[lane] = lane;
    return numbers;
  }

  // Of up to 4 * kDepth vectors; with kSquares, of one at least.
  template <bool kSquares = false>
  static PYCONV_INLINE T row_value(const T* row, int count) {
    const auto load = [](const T* from) {
      return kSquares ? Loops::load(from) * Loops::load(from) : Loops::load(from);
    };
    if (count < kSize) {
      if constexpr (std::is_same_v<T, float> && !is_arithmetic(op)) {  // a loop would branch unpredictably
        return fold(lanes() < count ? PYCONV_TARGET::load(row, count) : splat(row[0]));
      }
      T value = row[0];
      for (int i = 1; i < count; ++i) value = combined(op, value, row[i]);
      return value;
    }
    // The last vector overlaps the one before, which only a sum or a product would notice.
    const int last = count - kSize;
    V value = load(row + last);
    if constexpr (is_arithmetic(op))
      value = lanes() < Index(-count & (kSize - 1)) ? V{} + Lane(op == ReduceOp::kProd) : value;
    int i = 0;
    if (last > 3 * kSize) {
      V four[] = {load(row), load(row + kSize), load(row + 2 * kSize), load(row + 3 * kSize)};
      for (i = 4 * kSize; i + 3 * kSize < last; i += 4 * kSize) {
        for (int v = 0; v < 4; ++v) four[v] = join(four[v], load(row + i + v * kSize));
      }
      value = join(value, join(join(four[0], four[1]), join(four[2], four[3])));
    }
    for (; i < last; i += kSize) value = join(value, load(row + i));
    return fold(value);
  }

  // Where `value`, or a NaN, first stands.
  static PYCONV_INLINE int find(const float* row, int count, float value) {
    IVec first = IVec{} + count;
    const auto look = [&](Vec v, int at) { first = v == value ? lanes() + at : v != v ? lanes() + at : first; };
    int i = (count - 1) & -kSize;
    look(PYCONV_TARGET::load(row + i, count - i), i);
    while (i) i -= kSize, look(load(row + i), i);
    return fold(first, [](IVec a, IVec b) { return a < b ? a : b; });
  }

  static PYCONV_INLINE Reduction<Wide> row(const T* row, int count) {
    const T value = row_value(row, count);
    if constexpr (gives_index(op)) return {value, find(row, count, value)};
    return {value, 0};
  }

  template <int kVectors>
  static PYCONV_INLINE void strip(const T* top, int64_t stride, int rows, T* values, Index* indices) {
    V value[kVectors];
    Indices index[kVectors] = {};
    for (int v = 0; v < kVectors; ++v) value[v] = load(top + v * kSize);
    for (int r = 1; r < rows; ++r) {
      for (int v = 0; v < kVectors; ++v) {
        const V later = load(top + r * stride + v * kSize);
        if constexpr (gives_index(op)) {
          const Indices beats = (is_max(op) ? later <= value[v] : later >= value[v]) ? index[v] : Indices{} + r;
          index[v] = value[v] == value[v] ? beats : index[v];
        }
        value[v] = join(value[v], later);
      }
    }
    memcpy(values, value, sizeof value);
    if constexpr (gives_index(op)) memcpy(indices, index, sizeof index);
  }

  // Reduces each of `width` columns, of up to kDepth rows.
  static void columns(const T* top, int64_t stride, int rows, int width, T* values, Index* indices) {
    int i = 0;
    for (; i + 4 * kSize <= width; i += 4 * kSize) strip<4>(top + i, stride, rows, values + i, indices + i);
    for (; i < width && width >= kSize; i += kSize) {
      i = std::min(i, width - kSize);
      strip<1>(top + i, stride, rows, values + i, indices + i);
    }
    for (; i < width; ++i) {
      Reduction<T> result{top[i], 0};
      for (int r = 1; r < rows; ++r) result.append(op, {top[r * stride + i], r});
      values[i] = result.value;
      indices[i] = Index(result.index);
    }
  }
};

}  // namespace pyconv::PYCONV_TARGET::reduce_loops
