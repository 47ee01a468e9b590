// A matrix product is a 1x1 convolution, and which of its three passes depends on how the factors lie in memory.
#include "cuda/gemm/product.h"
#include "math/matmul_call.h"

namespace pyconv::PYCONV_GPU {
namespace {

int64_t stride_of(const Operand& matrix, int dim) { return matrix.shape[dim] == 1 ? 0 : matrix.strides[dim]; }

// Along dimension `inner`, which is 1 or 2.
int run_along(const Operand& matrix, int inner) {
  return matrix.strides[inner] == 1
             ? run_of(matrix, matrix.shape[inner] | stride_of(matrix, 0) | stride_of(matrix, 3 - inner))
             : 1;
}

bool lies_by_rows(const Operand& matrix) {
  return matrix.shape[1] == 1 || (matrix.shape[2] > 1 && matrix.strides[2] <= matrix.strides[1]);
}

template <class Axis>
Axis plain(const Operand& matrix, int dim) {
  if constexpr (std::is_same_v<Axis, Pixels>) return plain_pixels(matrix.shape[dim], stride_of(matrix, dim));
  if constexpr (std::is_same_v<Axis, FilterTaps>) return plain_taps(matrix.shape[dim], stride_of(matrix, dim));
  if constexpr (std::is_same_v<Axis, Line>) return line(matrix.shape[dim], stride_of(matrix, dim));
}

template <class F>
F factor(const Operand& matrix, int outer) {
  const int depth = 3 - outer;
  return {plain<decltype(F::outer)>(matrix, outer),
          plain<decltype(F::depth)>(matrix, depth),
          Bounds{},
          static_cast<uint32_t>(matrix.strides[0]),
          run_along(matrix, F::kDepthIsContiguous ? depth : outer),
          Map(matrix.dtype)};
}

template <class P>
Launch prepare_product(Call& call, const MatmulCall& matmul) {
  const Operand gate = parse_gate(call, matmul.c);
  P product{
      factor<decltype(P::a)>(matmul.a, 1), factor<decltype(P::b)>(matmul.b, 2), static_cast<int>(matmul.B),
      Epilogue{plain_pixels(matmul.M, matmul.N), static_cast<int>(matmul.N), static_cast<uint32_t>(matmul.M * matmul.N),
               0, matmul.N % 4 == 0 && are_aligned({matmul.c, matmul.bias, gate})}};
  product.epilogue.output.activation = parse_activation(call);
  const Tiling tiling = choose_tiling(product, call.has("tf32") && call.integer("tf32"), call.device);
  call.scratch_bytes = tiling.scratch_bytes();
  return [=](const Frame& frame) {
    P bound = product;
    bound.a.map = Map(frame, matmul.a);
    bound.b.map = Map(frame, matmul.b);
    bound.epilogue.gate = Map(frame, gate);
    bound.epilogue.bias = Map(frame, matmul.bias);
    bound.epilogue.output.y = Map(frame, matmul.c);
    multiply(frame, bound, tiling);
  };
}

Launch prepare_matmul(Call& call) {
  const MatmulCall matmul = parse_maps<MatmulCall>(
      call, {{"a", &MatmulCall::a}, {"b", &MatmulCall::b}, {"c", &MatmulCall::c}, {"bias", &MatmulCall::bias}},
      [](const Call& widened) { return MatmulCall(widened); });
  if (!is_narrow_float(matmul.c.dtype) || !is_small(matmul.a) || !is_small(matmul.b) || !is_small(matmul.c)) return {};
  if (!lies_by_rows(matmul.b)) return prepare_product<InputGradProduct>(call, matmul);
  if (!lies_by_rows(matmul.a)) return prepare_product<WeightGradProduct>(call, matmul);
  return prepare_product<ForwardProduct>(call, matmul);
}

}  // namespace

PYCONV_KERNEL(matmul, prepare_matmul);

}  // namespace pyconv::PYCONV_GPU
