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
P product_of(const MatmulCall& matmul, const Operand& gate) {
  return {
      factor<decltype(P::a)>(matmul.a, 1), factor<decltype(P::b)>(matmul.b, 2), static_cast<int>(matmul.B),
      Epilogue{plain_pixels(matmul.M, matmul.N), static_cast<int>(matmul.N), static_cast<uint32_t>(matmul.M * matmul.N),
               0, matmul.N % 4 == 0 && are_aligned({matmul.c, matmul.bias, gate})}};
}

template <class P>
P bound_to(const Frame& frame, const MatmulCall& matmul, P product) {
  product.a.map = Map(frame, matmul.a);
  product.b.map = Map(frame, matmul.b);
  product.epilogue.bias = Map(frame, matmul.bias);
  product.epilogue.output.y = Map(frame, matmul.c);
  return product;
}

template <class P>
Launch prepare_product(Call& call, const MatmulCall& matmul) {
  const GateCall gate(call, matmul.c);
  P product = product_of<P>(matmul, gate);
  product.epilogue.output.activation = parse_activation(call);
  const Tiling tiling = choose_tiling(product, call.flag("tf32"), call.device);
  call.scratch_bytes = tiling.scratch_bytes();
  return [=](const Frame& frame) {
    P bound = bound_to(frame, matmul, product);
    bound.epilogue.gate = Gate(frame, gate);
    multiply(frame, bound, tiling);
  };
}

MatmulCall parse_matmul(const Call& call) {
  return parse_maps<MatmulCall>(
      call, {{"a", &MatmulCall::a}, {"b", &MatmulCall::b}, {"c", &MatmulCall::c}, {"bias", &MatmulCall::bias}},
      [](const Call& widened) { return MatmulCall(widened); });
}

bool takes_matmul(const MatmulCall& matmul) {
  return is_narrow_float(matmul.c.dtype) && is_small(matmul.a) && is_small(matmul.b) && is_small(matmul.c);
}

Launch prepare_matmul(Call& call) {
  const MatmulCall matmul = parse_matmul(call);
  if (!takes_matmul(matmul)) return {};
  if (!lies_by_rows(matmul.b)) return prepare_product<InputGradProduct>(call, matmul);
  if (!lies_by_rows(matmul.a)) return prepare_product<WeightGradProduct>(call, matmul);
  return prepare_product<ForwardProduct>(call, matmul);
}

// `c` is a weight's gradient and `row_sums`, of `a`, its bias's. Both parameters take their step.
Launch prepare_matmul_update(Call& call) {
  const MatmulCall matmul = parse_matmul(call);
  call.require(takes_matmul(matmul) && matmul.B == 1 && !matmul.bias,
               "it takes one plain product, of under 2^31 elements");
  const Operand row_sums = sized_optional(call, "row_sums", DType::Float32, matmul.M);
  const LayerUpdateCall layer(call, matmul.c, row_sums);
  const WeightGradProduct product = product_of<WeightGradProduct>(matmul, {});
  const Arithmetic arithmetic = choose_tiling(product, call.flag("tf32"), call.device).arithmetic;
  return [=](const Frame& frame) {
    multiply_and_update(frame, {bound_to(frame, matmul, product), {frame, layer}, Map(frame, row_sums)}, arithmetic);
  };
}

}  // namespace

PYCONV_KERNEL(matmul, prepare_matmul);
PYCONV_KERNEL(matmul_update, prepare_matmul_update);

}  // namespace pyconv::PYCONV_GPU
