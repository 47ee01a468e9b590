// Each pass of a convolution as a product of matrices that gemm/ gathers straight from the maps.
#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "cuda/conv/conv.h"
#include "cuda/gemm/product.h"
#include "cuda/hopper/wgmma.h"

namespace pyconv::PYCONV_GPU {
namespace {

// x as a matrix of pixels and taps, either way round.
template <class F>
F patches(const Conv& conv, const decltype(F::outer)& outer, const decltype(F::depth)& depth) {
  const int64_t inputs = conv.shape.group_inputs();
  return {outer,
          depth,
          conv.input_bounds(),
          static_cast<uint32_t>(inputs),
          run_of(conv.input, inputs),
          Map(conv.input.dtype)};
}

// A matrix of `rows` by the output channels of one group: w or dy.
Factor<Line, Line, false> by_output_channel(const Conv& conv, int64_t rows, const Operand& operand) {
  const int64_t columns = conv.shape.group_outputs();
  return {line(columns, 1),         line(rows, conv.shape.K), {}, static_cast<uint32_t>(columns),
          run_of(operand, columns), Map(operand.dtype)};
}

template <class P>
Tiling tiling_of(const Conv& conv, const P& product) {
  const Tiling usual = choose_tiling(product, conv.tf32, conv.device);
  if (conv.is_scaled() && usual.arithmetic != Arithmetic::Half) {
    throw std::invalid_argument("scaled factors need tensor cores, and channels in multiples of 8");
  }
  if (conv.wgmma != WgmmaUse::Never && product.a.depth.size > 0) {
    if (const auto tiling = choose_wgmma_tiling(product, conv.tf32, conv.device)) return *tiling;
    if (conv.wgmma == WgmmaUse::Required) throw std::invalid_argument("wgmma does not suit this convolution");
  }
  return usual;
}

Launch plan_forward(const Conv& conv, size_t& scratch_bytes, std::optional<StatisticsCall> norm) {
  const ForwardProduct product{patches<decltype(ForwardProduct::a)>(conv, conv.output_pixels(), conv.taps()),
                               by_output_channel(conv, conv.depth(), conv.filter), static_cast<int>(conv.shape.groups)};
  const Tiling tiling = tiling_of(conv, product);
  const int parts = ceil_div(product.a.outer.size, tiling.epilogue_rows());
  const size_t filter_offset = tiling.scratch_bytes() + (norm ? conv.shape.K * parts * sizeof(Moments) : 0);
  const bool transposes = needs_transposed_filter(tiling);
  scratch_bytes = filter_offset + (transposes ? conv.filter.size() * sizeof(float) : 0);
  return [=](const Frame& frame) {
    ForwardProduct bound = product;
    bound.a.map = Map(frame, conv.input);
    bound.b.map = transposes ? transpose_filter(frame, conv.filter, static_cast<char*>(frame.scratch) + filter_offset)
                             : Map(frame, conv.filter);
    bound.scales = conv.scales(frame);
    bound.epilogue = conv.forward_epilogue(frame);
    if (norm)
      bound.epilogue.moments = reinterpret_cast<Moments*>(static_cast<char*>(frame.scratch) + tiling.scratch_bytes());
    multiply(frame, bound, tiling);
    if (norm) merge_moments(frame, *norm, bound.epilogue.moments, parts);
  };
}

Launch plan_weight_grad(const Conv& conv, size_t& scratch_bytes) {
  const Pixels pixels = conv.output_pixels();
  const WeightGradProduct product{patches<decltype(WeightGradProduct::a)>(conv, conv.taps(), pixels),
                                  by_output_channel(conv, pixels.size, conv.output),
                                  static_cast<int>(conv.shape.groups)};
  const Tiling tiling = tiling_of(conv, product);
  scratch_bytes = tiling.scratch_bytes();
  return [=](const Frame& frame) {
    WeightGradProduct bound = product;
    bound.a.map = Map(frame, conv.input);
    bound.b.map = Map(frame, conv.output);
    bound.scales = conv.scales(frame);
    bound.epilogue = conv.weight_grad_epilogue(frame);
    multiply(frame, bound, tiling);
  };
}

// Along one axis, the inputs `phase`, `phase + stride`, ... are all reached by the same few taps. Taking the phases
// one by one, a strided input gradient multiplies no zeros.
struct Phase {
  int64_t phase, inputs;
  int64_t first_tap = 0, tap_step, taps;
  int64_t first_output, output_step;  // input i and tap t meet at the output first_output + i + t * output_step

  Phase(const ConvAxis& axis, int64_t phase, int64_t size, int64_t filter_size)
      : phase(phase), inputs(ceil_div(size - phase, axis.stride)) {
    const auto distance = [&] { return phase + axis.padding - first_tap * axis.dilation; };
    while (first_tap < filter_size && distance() % axis.stride) ++first_tap;
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    tap_step = axis.stride / common;
    taps = ceil_div(filter_size - first_tap, tap_step);
    first_output = distance() / axis.stride;
    output_step = -axis.dilation / common;
  }
};

struct PhaseProduct {
  InputGradProduct product;
  int64_t filter_offset;
  Tiling tiling;

  int parts() const { return ceil_div(product.a.outer.size, tiling.epilogue_rows()); }
};

PhaseProduct phase_product(const Conv& conv, const Phase& rows, const Phase& columns) {
  const ConvShape& s = conv.shape;
  const int64_t inputs = s.group_inputs(), outputs = s.group_outputs();
  const int pixels = static_cast<int>(s.N * rows.inputs * columns.inputs);
  const int depth = static_cast<int>(rows.taps * columns.taps * outputs);
  InputGradProduct product{};
  product.a = {{pixels, static_cast<uint32_t>(s.P * s.Q * s.K), digit(rows.inputs, rows.first_output, 1, s.Q * s.K),
                digit(columns.inputs, columns.first_output, 1, s.K)},
               {depth, digit(rows.taps, 0, rows.output_step, s.Q * s.K),
                digit(columns.taps, 0, columns.output_step, s.K), outputs},
               {static_cast<uint32_t>(s.P), static_cast<uint32_t>(s.Q)},
               static_cast<uint32_t>(outputs),
               run_of(conv.output, outputs),
               Map(conv.output.dtype)};
  product.b = {line(inputs, s.K),
               {depth, digit(rows.taps, 0, rows.tap_step, s.S * inputs * s.K),
                digit(columns.taps, 0, columns.tap_step, inputs * s.K), outputs},
               {},
               static_cast<uint32_t>(outputs),
               run_of(conv.filter, outputs),
               Map(conv.filter.dtype)};
  product.batches = static_cast<int>(s.groups);
  product.epilogue = {
      {pixels, static_cast<uint32_t>(s.H * s.W * s.C), digit(rows.inputs, rows.phase, s.rows.stride, s.W * s.C),
       digit(columns.inputs, columns.phase, s.columns.stride, s.C)},
      static_cast<int>(inputs),
      static_cast<uint32_t>(inputs),
      0,
      inputs % 4 == 0 && are_aligned({conv.input, conv.addend, conv.gate})};
  const int64_t filter_offset = depth ? (rows.first_tap * s.S + columns.first_tap) * inputs * s.K : 0;
  return {product, filter_offset, tiling_of(conv, product)};
}

std::vector<PhaseProduct> phase_products(const Conv& conv, size_t& scratch_bytes) {
  const ConvShape& s = conv.shape;
  std::vector<PhaseProduct> phases;
  for (int64_t h = 0; h < std::min(s.rows.stride, s.H); ++h) {
    for (int64_t w = 0; w < std::min(s.columns.stride, s.W); ++w) {
      phases.push_back(phase_product(conv, Phase(s.rows, h, s.H, s.R), Phase(s.columns, w, s.W, s.S)));
      scratch_bytes = std::max(scratch_bytes, phases.back().tiling.scratch_bytes());
    }
  }
  return phases;
}

void multiply_phases(const Frame& frame, const Conv& conv, const std::vector<PhaseProduct>& phases, NormGradSums norm) {
  for (const PhaseProduct& phase : phases) {
    InputGradProduct product = phase.product;
    product.a.map = Map(frame, conv.output);
    product.b.map = Map(frame, conv.filter, phase.filter_offset);
    product.scales = conv.scales(frame);
    product.epilogue.addend = Map(frame, conv.addend);
    product.epilogue.gate = Gate(frame, conv.gate);
    product.epilogue.output.y = Map(frame, conv.input);
    product.epilogue.norm = norm;
    multiply(frame, product, phase.tiling);
    norm.first_part += phase.parts();
  }
}

Launch plan_input_grad(const Conv& conv, size_t& scratch_bytes) {
  const std::vector<PhaseProduct> phases = phase_products(conv, scratch_bytes);
  return [=](const Frame& frame) { multiply_phases(frame, conv, phases, {}); };
}

}  // namespace

Launch plan_input_and_norm_grads(const Conv& conv, const NormCall& norm, size_t& scratch_bytes) {
  size_t product_bytes = 0;
  const std::vector<PhaseProduct> phases = phase_products(conv, product_bytes);
  int parts = 0;
  for (const PhaseProduct& phase : phases) parts += phase.parts();
  const Launch finish = plan_norm_grad_from_sums(norm, parts, conv.device, scratch_bytes);
  scratch_bytes += product_bytes;
  return [=](const Frame& frame) {
    Frame rest = frame;
    rest.scratch = static_cast<char*>(frame.scratch) + product_bytes;
    multiply_phases(frame, conv, phases, {{norm, frame}, static_cast<GradSums*>(rest.scratch), parts});
    finish(rest);
  };
}

Launch plan_implicit_gemm(const Conv& conv, size_t& scratch_bytes, const StatisticsCall* norm) {
  if (conv.pass == ConvPass::InputGrad) return plan_input_grad(conv, scratch_bytes);
  if (conv.pass == ConvPass::WeightGrad) return plan_weight_grad(conv, scratch_bytes);
  return plan_forward(conv, scratch_bytes, norm ? std::optional(*norm) : std::nullopt);
}

}  // namespace pyconv::PYCONV_GPU
