// The layers' formulas on packs of channels.
#pragma once

#include <cmath>

#include "cuda/index.h"
#include "cuda/maps.h"
#include "math/activations.h"
#include "math/window.h"

namespace pyconv::PYCONV_GPU {

template <int V>
PYCONV_DEVICE Floats<V> splat(float value) {
  Floats<V> pack;
  PYCONV_LANEWISE(pack[i] = value);
  return pack;
}

template <int V>
PYCONV_DEVICE Floats<V> operator+(Floats<V> a, const Floats<V>& b) {
  PYCONV_LANEWISE(a[i] += b[i]);
  return a;
}

template <int V>
PYCONV_DEVICE Floats<V> operator-(Floats<V> a, const Floats<V>& b) {
  PYCONV_LANEWISE(a[i] -= b[i]);
  return a;
}

template <int V>
PYCONV_DEVICE Floats<V> operator*(Floats<V> a, const Floats<V>& b) {
  PYCONV_LANEWISE(a[i] *= b[i]);
  return a;
}

// Passes over a NaN.
template <int V>
PYCONV_DEVICE Floats<V> larger_size(Floats<V> size, const Floats<V>& x) {
  PYCONV_LANEWISE(size[i] = fmaxf(size[i], fabsf(x[i])));
  return size;
}

// Outlined, or every kernel would hold each activation's code V times.
PYCONV_OUTLINED float activate_any(Activation activation, float x) { return activate(activation, x); }
PYCONV_OUTLINED float activation_grad_any(Activation activation, float x, float dy) {
  return activation_grad(activation, x, dy);
}

template <int V>
PYCONV_DEVICE Floats<V> activated(const Activation& activation, Floats<V> x) {
  if (activation.kind == Activation::kRelu) {
    PYCONV_LANEWISE(x[i] = relu(x[i]));
  } else if (activation.kind != Activation::kNone) {
    PYCONV_LANEWISE(x[i] = activate_any(activation, x[i]));
  }
  return x;
}

template <int V>
PYCONV_DEVICE Floats<V> through_activation(const Activation& activation, const Floats<V>& x, Floats<V> dy) {
  if (activation.kind == Activation::kRelu) {
    PYCONV_LANEWISE(dy[i] = activation_grad({Activation::kRelu}, x[i], dy[i]));
  } else if (activation.kind != Activation::kNone) {
    PYCONV_LANEWISE(dy[i] = activation_grad_any(activation, x[i], dy[i]));
  }
  return dy;
}

// The maximum or the sum of a window's values so far. A NaN wins, and otherwise the first of equals.
template <int V>
struct Pooled {
  Floats<V> value;
  Pack<uint8_t, V> winner;

  PYCONV_DEVICE void start(int tap, const Floats<V>& x) {
    value = x;
    PYCONV_LANEWISE(winner[i] = static_cast<uint8_t>(tap));
  }

  PYCONV_DEVICE void add(bool max, int tap, const Floats<V>& x) {
    if (!max) {
      value = value + x;
      return;
    }
    PYCONV_LANEWISE(if (x[i] > value[i] || x[i] != x[i])(value[i] = x[i], winner[i] = static_cast<uint8_t>(tap)));
  }
};

template <int V>
PYCONV_DEVICE Floats<V> where_winner(const Pack<uint8_t, V>& winner, int tap, Floats<V> dy) {
  PYCONV_LANEWISE(dy[i] = winner[i] == tap ? dy[i] : 0.0f);
  return dy;
}

// The end of a fused layer: the activation, perhaps a 2x2 pool, and the stores.
struct LayerOutput {
  Map y;
  uint8_t* winners = nullptr;
  Activation activation;
  FusedPool pool = FusedPool::None;

  template <int V>
  PYCONV_DEVICE void add(Pooled<V>& window, int corner, const Floats<V>& before_activation) const {
    const Floats<V> value = activated(activation, before_activation);
    corner == 0 ? window.start(0, value) : window.add(pool == FusedPool::Max, corner, value);
  }

  template <int V>
  PYCONV_DEVICE Floats<V> result(const Pooled<V>& window) const {
    return pool == FusedPool::Avg ? window.value * splat<V>(0.25f) : window.value;
  }

  template <int V>
  PYCONV_DEVICE void write(uint32_t at, const Pooled<V>& window) const {
    if (y) y.write(at, result(window));
    if (winners) store(winners + at, window.winner);
  }
};

// The gradient of a map before its fused pool, read from the gradient after it.
struct MapGrad {
  Map dy;
  const uint8_t* winners;
  FusedPool pool;
  int rows, columns, channels;  // of dy

  template <int V>
  PYCONV_DEVICE Floats<V> at(int n, int p, int q, int channel) const {
    if (pool == FusedPool::None) return dy.read<V>(((n * rows + p) * columns + q) * channels + channel);
    if (p >> 1 >= rows || q >> 1 >= columns) return {};
    const int window = ((n * rows + (p >> 1)) * columns + (q >> 1)) * channels + channel;
    const Floats<V> grad = dy.read<V>(window);
    if (pool == FusedPool::Avg) return grad * splat<V>(0.25f);
    return where_winner(load<V>(winners + window), 2 * (p & 1) + (q & 1), grad);
  }
};

}  // namespace pyconv::PYCONV_GPU
