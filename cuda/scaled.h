// A float32 map as float16 under one power-of-two scale, which keeps TF32's precision in half the bytes. The scale
// follows from a bound on this run's finite values, which travels beside the map. It puts the bound just under 2^15, so
// there is a factor of two to spare above it, and full precision down to 2^-28 of it.
#pragma once

#include <cfloat>

#include "cuda/packs.h"
#include "math/layer_checks.h"

namespace pyconv::PYCONV_GPU {

// The stored values times 2 to this power are the real ones.
PYCONV_DEVICE int scale_exponent(float bound) {
  const int biased = static_cast<int>(bit_cast<uint32_t>(bound) >> 23);
  return (biased < 15 ? 15 : biased) - 127 - 14;
}

PYCONV_DEVICE float power_of_two(int exponent) { return bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23); }

// What is not finite stays so under any scale, and has no say in it.
PYCONV_DEVICE float finite_size(float value) { return fabsf(value) <= FLT_MAX ? fabsf(value) : 0.0f; }
PYCONV_DEVICE float finite_size(double value) {
  return fabs(value) <= DBL_MAX ? static_cast<float>(least<double>(fabs(value), FLT_MAX)) : 0.0f;
}

constexpr size_t kLargestSharedBytes = kWarp * sizeof(float);

PYCONV_DEVICE float largest_in_warp(float value) {
  for (int mask = kWarp / 2; mask > 0; mask /= 2) value = fmaxf(value, shuffle_xor(value, mask));
  return value;
}

// All the block's threads call this, once, and all get the result.
PYCONV_DEVICE float largest_in_block(float value) {
  value = largest_in_warp(value);
  float* warps = shared_memory<float>();
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) value = fmaxf(value, warps[warp]);
  return value;
}

// A step's results `bound` and, if wanted, `scaled`.
struct ScaledCall {
  Operand scaled, bound;

  ScaledCall() = default;
  ScaledCall(const Call& call, int64_t size)
      : scaled(sized_optional(call, "scaled", DType::Float16, size)),
        bound(sized_optional(call, "bound", DType::Float32, 1)) {
    call.require(!scaled || (bound && scaled.aligned), "scaled must be aligned, and needs its bound");
  }
};

struct ScaledOutput {
  Map scaled;
  float* bound;

  ScaledOutput(const Frame& frame, const ScaledCall& call)
      : scaled(frame, call.scaled), bound(frame.data<float>(call.bound)) {}

  size_t shared_bytes() const { return bound ? kLargestSharedBytes : 0; }

  // Every block works the bound out for itself, as the largest of a few parts, and returns the factor for `write`.
  template <class BoundOfPart>
  PYCONV_DEVICE float settle(int parts, BoundOfPart bound_of) const {
    if (!bound) return 1;
    float largest = 0;
    for (int part = threadIdx.x; part < parts; part += blockDim.x) largest = fmaxf(largest, bound_of(part));
    largest = largest_in_block(largest);
    if (blockIdx.x == 0 && threadIdx.x == 0) *bound = largest;
    return power_of_two(-scale_exponent(largest));
  }

  template <int V>
  PYCONV_DEVICE void write(uint32_t at, const Floats<V>& values, float factor) const {
    if (scaled) scaled.write(at, values * splat<V>(factor));
  }
};

// Takes the scales of a product's factors out of its sums again.
class Unscaling {
 public:
  struct Bounds {
    const float *left = nullptr, *right = nullptr;  // null if the factors are not scaled
    bool right_is_centered = false;                 // its columns summed to zero before they were rounded
  };

  PYCONV_DEVICE explicit Unscaling(const Bounds& bounds)
      : left_(bounds.left ? scale_exponent(*bounds.left) : 0),
        right_(bounds.right ? scale_exponent(*bounds.right) : 0),
        centered_(bounds.right_is_centered) {}

  // In two equal steps: the whole factor may not be a float, and either factor's own might overflow the sum.
  PYCONV_DEVICE float product(float sum) const {
    const int exponent = left_ + right_;
    return sum * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
  }

  // Of the right factor. If that was centered, the sum is rounding errors alone, which Adam would take for a gradient.
  PYCONV_DEVICE float column_sum(float sum) const { return sum * (centered_ ? 0.0f : power_of_two(right_)); }

 private:
  int left_, right_;
  bool centered_;
};

}  // namespace pyconv::PYCONV_GPU
