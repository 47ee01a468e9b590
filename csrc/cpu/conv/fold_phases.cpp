// Makes each block of stride × stride pixels one pixel. A strided layer on a map is then one of stride 1 on the folded
// map, with its filter folded alike. Memory is the limit.
#include "cpu/pack.h"
#include "math/layer_checks.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// Cuts a row of `floats` floats, behind `skipped` zeros, into `count` pieces that are written `pitch` apart.
void cut_row(const float* row, int64_t floats, int64_t skipped, int64_t piece, int64_t count, float* to,
             int64_t pitch) {
  for (int64_t i = 0, at = -skipped; i < count; ++i, at += piece, to += pitch) {
    const int64_t begin = std::max<int64_t>(at, 0), end = std::min(at + piece, floats);
    if (end - begin < piece) zero_floats(to, piece);
    if (begin < end) copy_floats(row + begin, to + (begin - at), end - begin);
  }
}

Launch prepare_fold_phases(Call& call) {
  const Operand x = dense_tensor(call, "x", 4), y = dense_tensor(call, "y", 4);
  const std::vector<int64_t>&stride = call.integers("stride"), &padding = call.integers("padding");
  call.require(x.dtype == DType::Float32 && y.dtype == x.dtype, "both maps must be float32");
  call.require(stride.size() == 2 && padding.size() == 2, "the stride and the padding must be pairs");
  const int64_t down = stride[0], across = stride[1], top = padding[0], left = padding[1];
  call.require(std::min({down - 1, across - 1, top, left}) >= 0 && std::max({down, across, top, left}) <= INT32_MAX,
               "the geometry is out of range");
  const int64_t H = x.shape[1], C = x.shape[3], P = y.shape[1], Q = y.shape[2], K = y.shape[3], line = x.shape[2] * C;
  call.require(y.shape[0] == x.shape[0] && K % C == 0 && K / C == down * across,
               "the result does not match the stride");
  return [=](const Frame& frame) {
    parallel_for(x.shape[0] * P, 1 + 4096 / (Q * K), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t phase = 0; phase < down; ++phase) {
          const int64_t h = i % P * down + phase - top;
          const bool inside = h >= 0 && h < H;
          cut_row(frame.data<float>(x) + (inside ? (i / P * H + h) * line : 0), inside ? line : 0, left * C, across * C,
                  Q, frame.data<float>(y) + i * Q * K + phase * across * C, K);
        }
      }
    });
  };
}

}  // namespace

PYCONV_KERNEL(fold_phases, prepare_fold_phases);

}  // namespace pyconv::PYCONV_TARGET
