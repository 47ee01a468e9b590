// The operands of `pool_forward` and `pool_grad`, checked once for every back end.
#pragma once

#include "kernel.h"
#include "math/layer_checks.h"
#include "math/window.h"

namespace pyconv {

struct PoolCall {
  Operand map;     // x or dx: (N, H, W, C)
  Operand pooled;  // y or dy: (N, P, Q, C)
  Operand winners, indices;
  Window window;
  int64_t batch, channels;

  static PoolCall forward(const Call& call) { return PoolCall(call, "x", "y"); }

  static PoolCall grad(const Call& call) {
    const PoolCall pool(call, "dx", "dy");
    call.require(!pool.window.max || pool.winners, "the gradient of a max pool needs winners");
    return pool;
  }

 private:
  PoolCall(const Call& call, const char* map_name, const char* pooled_name)
      : map(dense_tensor(call, map_name, 4)),
        pooled(dense_tensor(call, pooled_name, 4)),
        batch(map.shape[0]),
        channels(map.shape[3]) {
    call.require(pooled.dtype == map.dtype && pooled.shape[0] == batch && pooled.shape[3] == channels,
                 "both maps must have one dtype, batch and channel count");
    const bool max = call.choice<bool>("mode", {"avg", "max"});
    window = {axis(call, 0), axis(call, 1), max, call.integer("count_padding") != 0, call.integer("divisor")};
    const int64_t taps = window.rows.kernel * window.columns.kernel;
    call.require(taps <= INT32_MAX, "the window is too large");
    winners = sized_optional(call, "winners", taps <= 256 ? DType::UInt8 : DType::Int32, pooled.size());
    indices = sized_optional(call, "indices", DType::Int64, pooled.size());
    call.require(window.max || !(winners || indices), "an average has no winners");
  }

  WindowAxis axis(const Call& call, int dim) const {
    const auto read = [&](const char* name, int64_t least) { return pair_entry(call, name, dim, least); };
    const WindowAxis axis{
        map.shape[dim + 1],  pooled.shape[dim + 1],        read("kernel", 1), read("stride", 1), read("padding", 0),
        read("dilation", 1), call.integer("adaptive") != 0};
    for (int64_t i = 0; axis.adaptive && i < axis.output; ++i)
      call.require(axis.dilation == 1 && axis.taps(i).end <= axis.kernel, "kernel must hold every adaptive window");
    return axis;
  }
};

}  // namespace pyconv
