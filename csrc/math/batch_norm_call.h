// The operands of the three batch-norm kernels, checked once for every back end.
#pragma once

#include <cmath>

#include "kernel.h"
#include "math/activations.h"
#include "math/layer_checks.h"
#include "math/window.h"

namespace pyconv {

// The results of `batch_norm_stats` in one run.
template <class T>
struct Statistics {
  const T *old_mean, *old_var;
  T *mean, *invstd, *new_mean, *new_var;
  const double *eps, *momentum;
  int64_t pixels, degrees;  // of freedom, in the running variance

  // `squares` is the sum of the channel's squared distances from its mean.
  PYCONV_SHARED void store(int64_t c, double channel_mean, double squares) const {
    const double spread = squares / pixels + *eps, keep = 1 - *momentum;
    mean[c] = static_cast<T>(channel_mean);
    invstd[c] = static_cast<T>(spread == 0 ? 0 : 1 / ::sqrt(spread));
    if (new_mean) new_mean[c] = static_cast<T>(keep * old_mean[c] + *momentum * channel_mean);
    if (new_var) new_var[c] = static_cast<T>(keep * old_var[c] + *momentum * squares / degrees);
  }
};

struct BatchNormStatsCall {
  Operand x, old_mean, old_var, mean, invstd, new_mean, new_var;
  int64_t channels, pixels, degrees;
  int eps, momentum;  // in Frame::scalars

  explicit BatchNormStatsCall(const Call& call)
      : x(dense_tensor(call, "x", 4)),
        channels(x.shape[3]),
        pixels(x.size() / channels),
        degrees(call.flag("biased") ? pixels : pixels - 1),
        eps(call.scalar("eps")),
        momentum(call.scalar("momentum")) {
    mean = sized_tensor(call, "mean", x.dtype, channels);
    invstd = sized_tensor(call, "invstd", x.dtype, channels);
    new_mean = sized_optional(call, "new_mean", x.dtype, channels);
    new_var = sized_optional(call, "new_var", x.dtype, channels);
    if (new_mean) old_mean = sized_tensor(call, "old_mean", x.dtype, channels);
    if (new_var) old_var = sized_tensor(call, "old_var", x.dtype, channels);
  }

  template <class T>
  Statistics<T> statistics(const Frame& frame) const {
    return {frame.data<T>(old_mean),
            frame.data<T>(old_var),
            frame.data<T>(mean),
            frame.data<T>(invstd),
            frame.data<T>(new_mean),
            frame.data<T>(new_var),
            frame.scalars + eps,
            frame.scalars + momentum,
            pixels,
            degrees};
  }
};

// What a channel's gradient needs of the whole batch. With g the gradient before the activation,
// dx = (g - offset - (x - mean) * tilt) * scale.
template <class T>
struct GradTerms {
  T offset, tilt;
};

// The channels' coefficients in one run.
template <class T>
struct Channels {
  const T *mean, *invstd, *weight, *bias;
  T *dweight, *dbias;
  double share;  // of one pixel in the statistics: 0 where they are fixed

  PYCONV_SHARED T scale(int64_t c) const { return weight ? invstd[c] * weight[c] : invstd[c]; }
  PYCONV_SHARED T shift(int64_t c) const { return bias ? bias[c] : 0; }

  // Stores the parameters' gradients, from the channel's sums of g and of g * (x - mean).
  PYCONV_SHARED GradTerms<T> finish_sums(int64_t c, double sum, double centered_sum) const {
    if (dweight) dweight[c] = static_cast<T>(centered_sum * invstd[c]);
    if (dbias) dbias[c] = static_cast<T>(sum);
    if (share == 0) return {0, 0};
    return {static_cast<T>(sum * share), static_cast<T>(centered_sum * invstd[c] * invstd[c] * share)};
  }
};

struct BatchNormCall {
  Operand x, mean, invstd, weight, bias, residual;
  Operand output;  // y or dy, pooled
  Operand winners;
  Operand dx, dweight, dbias, dresidual;
  int64_t N, H, W, C;
  Activation activation;
  FusedPool pool;
  bool training = false;

  static BatchNormCall apply(const Call& call) { return BatchNormCall(call, "y"); }

  static BatchNormCall grad(const Call& call) {
    BatchNormCall norm(call, "dy");
    call.require(norm.pool != FusedPool::Max || norm.winners, "the gradient of a max pool needs winners");
    norm.training = call.integer("training") != 0;
    norm.dx = sized_optional(call, "dx", norm.x.dtype, norm.x.size());
    norm.dresidual = sized_optional(call, "dresidual", norm.x.dtype, norm.x.size());
    norm.dweight = sized_optional(call, "dweight", norm.x.dtype, norm.C);
    norm.dbias = sized_optional(call, "dbias", norm.x.dtype, norm.C);
    return norm;
  }

  int64_t pixels() const { return N * H * W; }
  bool needs_sums() const { return dweight || dbias || (dx && training); }

  template <class T>
  Channels<T> channels(const Frame& frame) const {
    return {frame.data<T>(mean),    frame.data<T>(invstd), frame.data<T>(weight),        frame.data<T>(bias),
            frame.data<T>(dweight), frame.data<T>(dbias),  training ? 1.0 / pixels() : 0};
  }

 private:
  BatchNormCall(const Call& call, const char* output_name)
      : x(dense_tensor(call, "x", 4)),
        N(x.shape[0]),
        H(x.shape[1]),
        W(x.shape[2]),
        C(x.shape[3]),
        activation(parse_activation(call)),
        pool(parse_fused_pool(call)) {
    mean = sized_tensor(call, "mean", x.dtype, C);
    invstd = sized_tensor(call, "invstd", x.dtype, C);
    weight = sized_optional(call, "weight", x.dtype, C);
    bias = sized_optional(call, "bias", x.dtype, C);
    residual = sized_optional(call, "residual", x.dtype, x.size());
    output = sized_tensor(call, output_name, x.dtype, pool == FusedPool::None ? x.size() : N * (H / 2) * (W / 2) * C);
    winners = sized_optional(call, "winners", DType::UInt8, output.size());
    call.require(pool == FusedPool::Max || !winners, "only a max pool has winners");
  }
};

}  // namespace pyconv
