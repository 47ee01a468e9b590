// `arange` and `random`, whose elements follow from their position alone, and `shuffle`.
#include <cmath>

#include "math/layer_checks.h"
#include "math/philox.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

Launch prepare_arange(Call& call) {
  const Operand y = dense_tensor(call, "y", 1);
  call.require(y.dtype == DType::Int64, "y must be int64");
  return [=](const Frame& frame) {
    int64_t* to = frame.data<int64_t>(y);
    for_each(frame, y.size(), [=] PYCONV_SHARED(int64_t i) { to[i] = i; });
  };
}

// Box and Muller's transform, of two uniform numbers into two normal ones.
template <class T>
PYCONV_SHARED void make_normal(T& first, T& second) {
  const T radius = std::sqrt(-2 * std::log(1 - first)), angle = T(kFullTurn) * second;
  first = radius * std::cos(angle);
  second = radius * std::sin(angle);
}

template <class T>
PYCONV_SHARED T draw_element(const RandomBlock& bits, int i) {
  if constexpr (std::is_same_v<T, float>) {
    return uniform_float(bits.word[i]);
  } else if constexpr (std::is_same_v<T, double>) {
    return uniform_double(bits.word[2 * i], bits.word[2 * i + 1]);
  } else {
    return T(bits.word[2 * i] >> 1) << 32 | bits.word[2 * i + 1];
  }
}

template <class T>
Launch prepare_draw(const Call& call, const Operand& y) {
  constexpr int kPerBlock = sizeof(RandomBlock) / sizeof(T);
  const int seed = call.scalar("seed"), offset = call.scalar("offset");
  const bool normal = call.integer("normal");
  const int64_t size = y.size();
  return [=](const Frame& frame) {
    T* to = frame.data<T>(y);
    const double* scalars = frame.scalars;
    const auto body = [=] PYCONV_SHARED(int64_t block) {
      const RandomBlock bits = philox(RandomStream::from_scalars(scalars[seed], scalars[offset]), block);
      T values[kPerBlock];
      for (int i = 0; i < kPerBlock; ++i) values[i] = draw_element<T>(bits, i);
      for (int i = 0; normal && i < kPerBlock; i += 2) make_normal(values[i], values[i + 1]);
      for (int i = 0; i < kPerBlock && block * kPerBlock + i < size; ++i) to[block * kPerBlock + i] = values[i];
    };
    for_each(frame, (size + kPerBlock - 1) / kPerBlock, body, 32);
  };
}

Launch prepare_random(Call& call) {
  const Operand y = dense_tensor(call, "y", 1);
  if (y.dtype == DType::Int64 && !call.integer("normal")) return prepare_draw<int64_t>(call, y);
  return dispatch_float(call, y.dtype, [&](auto zero) { return prepare_draw<decltype(zero)>(call, y); });
}

#ifndef PYCONV_GPU
// Fisher and Yates's shuffle: position i joins those before it at a random place, whose number moves to the end. Each
// random number is read before its memory is written. The wait for the random places is the limit.
Launch prepare_shuffle(Call& call) {
  const Operand y = dense_tensor(call, "y", 1);
  call.require(y.dtype == DType::Int64, "y must be int64");
  return [y, size = y.size()](const Frame& frame) {
    constexpr int64_t kAhead = 48;
    int64_t* order = frame.data<int64_t>(y);
    const auto place = [=](int64_t i) { return int64_t(__uint128_t(uint64_t(order[i]) << 1) * uint64_t(i + 1) >> 64); };
    for (int64_t i = 0; i < size; ++i) {
      if (i + kAhead < size) __builtin_prefetch(order + place(i + kAhead), 1);
      const int64_t chosen = place(i);
      order[i] = order[chosen];
      order[chosen] = i;
    }
  };
}
#endif

}  // namespace

#ifndef PYCONV_GPU
PYCONV_KERNEL(shuffle, prepare_shuffle);
#endif
PYCONV_KERNEL(arange, prepare_arange);
PYCONV_KERNEL(random, prepare_random);

}  // namespace pyconv::PYCONV_TARGET
