// A filter cut into strips of output channels, and how the threads share out the strips and the map.
#pragma once

#include <vector>

#include "cpu/pack.h"
#include "cpu/strips/sweep.h"
#include "cpu/tasks.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET::strips {

// The tensor `strips` (count, planes, C, width). A plane is a tap, or a point of a Winograd algorithm.
struct Layout {
  Operand operand;
  int64_t count, planes, channels, width;

  explicit Layout(const Call& call)
      : operand(dense_tensor(call, "strips", 4)),
        count(operand.shape[0]),
        planes(operand.shape[1]),
        channels(operand.shape[2]),
        width(operand.shape[3]) {
    call.require(operand.dtype == DType::Float32 && width % kLanes == 0 && width <= kPanel,
                 "strips must be float32, and whole vectors that fit in a tile");
  }

  // The filter's rows or columns.
  static int kernel(const Call& call, int axis) {
    const std::vector<int64_t>& sides = call.integers("kernel");
    call.require(sides.size() == 2 && sides[axis] >= 1 && sides[axis] <= 64, "the filter's size is out of range");
    return sides[axis];
  }

  // The call of a forward pass with this filter.
  ConvCall convolution(const Call& call) const {
    const int64_t filters = dense_tensor(call, "y", 4).shape[3];
    Operand plain;
    plain.shape[0] = kernel(call, 0), plain.shape[1] = kernel(call, 1);
    plain.shape[2] = channels, plain.shape[3] = filters;
    const ConvCall conv(call, ConvPass::Forward, plain);
    call.require(conv.shape.groups == 1 && count == ceil_div(filters, width) && !conv.winners,
                 "the strips must cover the filters of one group, and give no winners");
    return conv;
  }

  Range columns(int64_t strip, int64_t filters) const {
    return {strip * width, std::min((strip + 1) * width, filters)};
  }

  // At most `depth` rows, from `channel` on.
  Slab slab(const float* data, int64_t strip, int64_t plane, int64_t channel, int64_t depth) const {
    return {data + ((strip * planes + plane) * channels + channel) * width, std::min(depth, channels - channel)};
  }
};

// A thread's scratch lies in the same place in every layer, since writing lines that another core holds is slow.
constexpr int64_t thread_bytes(int64_t needed) { return round_up(needed, 1 << 20); }

// One strip, or one pair of them, on one block of the map.
struct Piece {
  int64_t block, strip;
};

// Into how many groups of strips to cut the work. Threads that each have `enough` rows to hide the fetching of a filter
// share out the map alone, which then stays with its core from layer to layer.
inline int64_t strip_groups(int64_t strips, int64_t rows, int64_t enough, int threads) {
  return std::min(strips, ceil_div(threads, std::max<int64_t>(1, rows / enough)));
}

// Into how many blocks of at most `most` to cut the rows. Where the threads would not get equal shares of a few pieces,
// blocks shrink as far as `least`.
inline int64_t count_blocks(int64_t rows, int64_t least, int64_t most, int64_t strips, int64_t groups, int threads) {
  const int64_t limit = std::max<int64_t>(1, rows / least);
  int64_t blocks = std::min(limit, round_up(ceil_div(rows, most), ceil_div(threads, groups)));
  while (blocks * strips % threads && blocks * strips < 8 * threads && blocks < limit) ++blocks;
  return blocks;
}

// All pieces, in an order in which each thread's share stays within one group of strips.
inline std::vector<Piece> list_pieces(int64_t blocks, int64_t strips, int64_t groups) {
  std::vector<Piece> pieces;
  for (int group = 0; group < groups; ++group) {
    const Range own = share(strips, group, groups);
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t strip = own.begin; strip < own.end; ++strip) pieces.push_back({block, strip});
    }
  }
  return pieces;
}

}  // namespace pyconv::PYCONV_TARGET::strips
