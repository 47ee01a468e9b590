// The convolution kernels. pyconv/cuda/lowering.py picks their algorithm.
#include <algorithm>
#include <tuple>

#include "cuda/conv/conv.h"
#include "cuda/parts.h"
#include "cuda/update.h"

namespace pyconv::PYCONV_GPU {
namespace {

ConvCall parse_conv(const Call& call, ConvPass pass) {
  const auto [input, filter, output] = std::tuple(&ConvCall::input, &ConvCall::filter, &ConvCall::output);
  return parse_maps<ConvCall>(call,
                              {{"x", input},
                               {"dx", input},
                               {"w", filter},
                               {"dw", filter},
                               {"y", output},
                               {"dy", output},
                               {"bias", &ConvCall::bias},
                               {"dbias", &ConvCall::bias},
                               {"scale", &ConvCall::scale},
                               {"residual", &ConvCall::addend},
                               {"addend", &ConvCall::addend}},
                              [=](const Call& widened) { return ConvCall(widened, pass); });
}

bool fits_32_bits(const ConvCall& conv) {
  const ConvShape& s = conv.shape;
  const auto reach = [](const ConvAxis& axis, int64_t inputs, int64_t outputs, int64_t taps) {
    return inputs + axis.padding + outputs * axis.stride + taps * axis.dilation;
  };
  return is_small(conv.input) && is_small(conv.filter) && is_small(conv.output) &&
         s.N * s.P * s.Q * s.K < kMaxElements &&
         std::max(reach(s.rows, s.H, s.P, s.R), reach(s.columns, s.W, s.Q, s.S)) < -kOutside / 2;
}

WgmmaUse parse_wgmma(const Call& call) {
  const std::string asked = call.has("wgmma") ? call.text("wgmma") : "never";
  if (asked == "never") return WgmmaUse::Never;
  call.require(asked == "allowed" || asked == "required", "wgmma must be never, allowed or required");
  call.require(hardware(call.device).wgmma, "wgmma needs a Hopper GPU");
  return asked == "allowed" ? WgmmaUse::Allowed : WgmmaUse::Required;
}

std::string choose_algorithm(const Call& call, const Conv& conv) {
  const std::string asked = call.has("algorithm") ? call.text("algorithm") : "implicit_gemm";
  call.require(asked == "direct" || asked == "im2col" || asked == "implicit_gemm",
               "algorithm must be direct, im2col or implicit_gemm");
  call.require(asked != "im2col" || !(is_half(conv.input.dtype) || is_half(conv.filter.dtype) ||
                                      is_half(conv.output.dtype) || is_half(conv.addend.dtype)),
               "im2col takes no 16-bit maps");
  call.require(!conv.gate ||
                   (conv.pass == ConvPass::InputGrad && asked == "implicit_gemm" && conv.shape.pool == FusedPool::None),
               "only an implicit-GEMM input gradient takes a gate");
  const std::string chosen = conv.pass != ConvPass::Forward && conv.shape.pool != FusedPool::None ? "direct" : asked;
  call.require(!conv.is_scaled() || chosen == "implicit_gemm", "only an implicit GEMM takes scaled factors");
  return chosen;
}

template <ConvPass Pass>
Launch prepare_conv(Call& call) {
  const Conv conv(call, Pass);
  if (conv.dtype != DType::Float32 || !fits_32_bits(conv)) return {};
  const std::string algorithm = choose_algorithm(call, conv);
  if (algorithm == "implicit_gemm") return plan_implicit_gemm(conv, call.scratch_bytes, nullptr);
  return algorithm == "direct" ? plan_direct(conv, call.scratch_bytes) : plan_im2col(conv, call.scratch_bytes);
}

// conv_forward, and batch_norm_stats of its result.
Launch prepare_conv_stats(Call& call) {
  const Conv conv(call, ConvPass::Forward);
  Call of_result = call;
  of_result.tensors["x"] = conv.output;
  const StatisticsCall norm = parse_statistics(of_result);
  call.require(conv.dtype == DType::Float32 && fits_32_bits(conv),
               "it takes maps of up to 32 bits and under 2^31 elements");
  call.require(
      !conv.scale && !conv.addend && conv.activation.kind == Activation::kNone && conv.shape.pool == FusedPool::None,
      "the statistics are those of the convolution and its bias alone");
  if (choose_algorithm(call, conv) == "implicit_gemm") return plan_implicit_gemm(conv, call.scratch_bytes, &norm);
  size_t statistics_bytes;
  const Launch convolve = prepare_conv<ConvPass::Forward>(call);
  const Launch measure = plan_statistics(norm, call.device, statistics_bytes);
  call.scratch_bytes = std::max(call.scratch_bytes, statistics_bytes);
  return [=](const Frame& frame) { convolve(frame), measure(frame); };
}

// conv_input_grad, and the batch_norm_grad ".norm", whose dy is its result.
Launch prepare_conv_norm_grads(Call& call) {
  const Conv conv(call, ConvPass::InputGrad);
  Call of_norm = part_of(call, ".norm");
  of_norm.tensors["dy"] = conv.input;
  const NormCall norm = parse_norm_grad(of_norm);
  call.require(conv.dtype == DType::Float32 && fits_32_bits(conv) && choose_algorithm(call, conv) == "implicit_gemm",
               "it takes an implicit GEMM, on maps of up to 32 bits and under 2^31 elements");
  call.require(norm.x.same_shape(conv.input) && norm.pool == FusedPool::None && !conv.gate &&
                   conv.shape.group_inputs() % 4 == 0 && are_aligned({conv.input, conv.addend, norm.x, norm.residual}),
               "the batch norm's result must be the layer's input, in aligned packs of four channels");
  return plan_input_and_norm_grads(conv, norm, call.scratch_bytes);
}

// conv_weight_grad, and the updates of the filter and the bias.
Launch prepare_conv_update(Call& call) {
  const Conv conv(call, ConvPass::WeightGrad);
  const LayerUpdateCall layer(call, conv.filter, conv.bias);
  const Launch gradient = prepare_conv<ConvPass::WeightGrad>(call);
  call.require(static_cast<bool>(gradient), "it takes maps of up to 32 bits and under 2^31 elements");
  return [=](const Frame& frame) {
    WorkList work;
    Frame held = frame;
    held.stream = &work;
    gradient(held);
    layer.submit_after(frame, std::move(work),
                       {conv.input, conv.output, conv.winners, conv.left_bound, conv.right_bound});
  };
}

}  // namespace

Conv::Conv(const Call& call, ConvPass pass)
    : ConvCall(parse_conv(call, pass)),
      pass(pass),
      gate(call, input),
      left_bound(sized_optional(call, pass == ConvPass::InputGrad ? "bound_dy" : "bound_x", DType::Float32, 1)),
      right_bound(sized_optional(call, pass == ConvPass::WeightGrad ? "bound_dy" : "bound_w", DType::Float32, 1)),
      centered_dy(call.flag("centered_dy")),
      activation(parse_activation(call)),
      tf32(call.flag("tf32")),
      wgmma(parse_wgmma(call)),
      device(call.device) {}

Pixels Conv::output_pixels() const {
  const ConvShape& s = shape;
  const bool by_window = pass == ConvPass::Forward && s.pool != FusedPool::None;
  const int64_t rows = by_window ? s.P / 2 : s.P, columns = by_window ? s.Q / 2 : s.Q;
  return {static_cast<int>(s.N * rows * columns * (by_window ? 4 : 1)), static_cast<uint32_t>(s.H * s.W * s.C),
          digit(rows, -s.rows.padding, s.rows.stride, s.W * s.C),
          digit(columns, -s.columns.padding, s.columns.stride, s.C), by_window};
}

FilterTaps Conv::taps() const {
  const ConvShape& s = shape;
  return {static_cast<int>(depth()), digit(s.R, 0, s.rows.dilation, s.W * s.C), digit(s.S, 0, s.columns.dilation, s.C),
          s.group_inputs()};
}

Bounds Conv::input_bounds() const { return {static_cast<uint32_t>(shape.H), static_cast<uint32_t>(shape.W)}; }

Epilogue Conv::forward_epilogue(const Frame& frame) const {
  const ConvShape& s = shape;
  Pixels rows = output_pixels();
  rows.image_stride = static_cast<uint32_t>(s.P * s.Q * s.K);
  rows.rows = digit(rows.rows.count.value, 0, 1, s.Q * s.K);
  rows.columns = digit(rows.columns.count.value, 0, 1, s.K);
  const int columns = static_cast<int>(s.group_outputs());
  Epilogue epilogue{rows, columns, static_cast<uint32_t>(columns), columns,
                    columns % 4 == 0 && are_aligned({output, winners, scale, bias, addend})};
  epilogue.scale = Map(frame, scale), epilogue.bias = Map(frame, bias), epilogue.addend = Map(frame, addend);
  epilogue.output = {Map(frame, output), frame.data<uint8_t>(winners), activation, s.pool};
  return epilogue;
}

Epilogue Conv::weight_grad_epilogue(const Frame& frame) const {
  const int columns = static_cast<int>(shape.group_outputs());
  Epilogue epilogue{plain_pixels(depth(), shape.K), columns, static_cast<uint32_t>(columns), 0,
                    columns % 4 == 0 && filter.aligned};
  epilogue.output.y = Map(frame, filter);
  epilogue.column_sums = Map(frame, bias);
  return epilogue;
}

MapGrad Conv::output_grad(const Frame& frame) const {
  return {Map(frame, output),
          frame.data<uint8_t>(winners),
          shape.pool,
          static_cast<int>(shape.stored_rows()),
          static_cast<int>(shape.stored_columns()),
          static_cast<int>(shape.K)};
}

PYCONV_KERNEL(conv_forward, prepare_conv<ConvPass::Forward>);
PYCONV_KERNEL(conv_forward_stats, prepare_conv_stats);
PYCONV_KERNEL(conv_input_grad, prepare_conv<ConvPass::InputGrad>);
PYCONV_KERNEL(conv_input_grad_norm, prepare_conv_norm_grads);
PYCONV_KERNEL(conv_weight_grad, prepare_conv<ConvPass::WeightGrad>);
PYCONV_KERNEL(conv_weight_grad_update, prepare_conv_update);

}  // namespace pyconv::PYCONV_GPU
