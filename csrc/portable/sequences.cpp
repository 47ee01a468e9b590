// `arange` and `random`: tensors whose elements follow from their position alone.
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

}  // namespace

PYCONV_KERNEL(arange, prepare_arange);
PYCONV_KERNEL(random, prepare_random);

}  // namespace pyconv::PYCONV_TARGET
