// The checked operands of `argsort`, and the entries that it sorts.
#pragma once

#include "math/layer_checks.h"
#include "math/numbers.h"

namespace pyconv {

// An unsigned integer that orders as the float does, with NaN last and the two zeros equal.
template <class Bits, class Float>
PYCONV_SHARED PYCONV_INLINE Bits ordered_bits(Float value) {
  constexpr Bits kSign = Bits(1) << (8 * sizeof(Bits) - 1);
  const Bits bits = bit_cast<Bits>(value + Float(0));
  return value != value ? ~Bits(0) : bits & kSign ? ~bits : bits | kSign;
}

// Entries compare by key and then by position, so no two are equal.
struct NarrowEntry {
  static constexpr int kKeyBytes = 4;

  uint64_t bits;

  PYCONV_SHARED static PYCONV_INLINE NarrowEntry load(const void* x, DType dtype, int64_t at, int64_t position,
                                                      bool descending) {
    const uint32_t key = is_floating(dtype) ? ordered_bits<uint32_t>(load_as<float>(x, dtype, at))
                                            : uint32_t(load_as<int64_t>(x, dtype, at)) ^ 0x80000000u;
    return {uint64_t(descending ? ~key : key) << 32 | uint64_t(position)};
  }
  PYCONV_SHARED int64_t position() const { return uint32_t(bits); }
  uint8_t key_byte(int digit) const { return uint8_t(bits >> (32 + 8 * digit)); }
  PYCONV_SHARED bool operator<(const NarrowEntry& other) const { return bits < other.bits; }
};

struct WideEntry {
  static constexpr int kKeyBytes = 8;

  uint64_t key;
  int64_t place;

  PYCONV_SHARED static PYCONV_INLINE WideEntry load(const void* x, DType dtype, int64_t at, int64_t position,
                                                    bool descending) {
    const uint64_t key = is_floating(dtype) ? ordered_bits<uint64_t>(load_as<double>(x, dtype, at))
                                            : uint64_t(load_as<int64_t>(x, dtype, at)) ^ uint64_t(1) << 63;
    return {descending ? ~key : key, position};
  }
  PYCONV_SHARED int64_t position() const { return place; }
  uint8_t key_byte(int digit) const { return uint8_t(key >> 8 * digit); }
  PYCONV_SHARED bool operator<(const WideEntry& other) const {
    return (key < other.key) | ((key == other.key) & (place < other.place));
  }
};

struct SortCall {
  Operand x, indices;
  int64_t rows, length, kept;
  bool descending;
  bool only_last;  // no other index is read

  explicit SortCall(const Call& call)
      : x(dense_tensor(call, "x", 2)),
        indices(dense_tensor(call, "indices", 2)),
        rows(x.shape[0]),
        length(x.shape[1]),
        kept(indices.shape[1]),
        descending(call.flag("descending")),
        only_last(call.flag("only_last")) {
    call.require(indices.dtype == DType::Int64 && indices.shape[0] == rows && kept <= length,
                 "indices has the wrong dtype or shape");
  }

  bool narrow() const { return itemsize(x.dtype) <= 4 && length >> 32 == 0; }
};

}  // namespace pyconv
