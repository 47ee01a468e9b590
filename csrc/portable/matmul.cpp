#include "math/activations.h"
#include "math/matmul_call.h"
#include "portable/strip.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class T>
Launch prepare_matmul_as(const MatmulCall& op, const Activation& activation) {
  return [=](const Frame& frame) {
    const T *a = frame.data<T>(op.a), *b = frame.data<T>(op.b), *bias = frame.data<T>(op.bias);
    T* c = frame.data<T>(op.c);
    const int64_t M = op.M, K = op.K, N = op.N, strips = strips_in(N);
    const int64_t a_batch = op.a.strides[0], a_row = op.a.strides[1], a_step = op.a.strides[2];
    const int64_t b_batch = op.b.strides[0], b_step = op.b.strides[1], b_column = op.b.strides[2];
    const Activation finish = activation;
    // Neighbouring calls share their columns of b, which so stay in the cache.
    const auto body = [=] PYCONV_SHARED(int64_t i) {
      const int64_t m = i % M, n = i / M % strips * kStrip, batch = i / M / strips;
      Strip strip(N - n);
      strip.add(K, a + batch * a_batch + m * a_row, a_step, b + batch * b_batch + n * b_column, b_step, b_column);
      for (int j = 0; j < strip.count; ++j)
        c[(batch * M + m) * N + n + j] = activate(finish, T(strip.sums[j] + (bias ? bias[n + j] : 0)));
    };
    for_each(frame, op.B * strips * M, body, K * kStrip);
  };
}

Launch prepare_matmul(Call& call) {
  const MatmulCall op(call);
  const Activation activation = parse_activation(call);
  return op.c.dtype == DType::Float32 ? prepare_matmul_as<float>(op, activation)
                                      : prepare_matmul_as<double>(op, activation);
}

}  // namespace

PYCONV_KERNEL(matmul, prepare_matmul);

}  // namespace pyconv::PYCONV_TARGET
