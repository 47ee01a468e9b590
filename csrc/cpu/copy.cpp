// Walks y in the order of its memory, in tiles of its innermost dimension and one other: the one along which x is
// dense, if that differs, so that a transposition uses whole cache lines on both sides. Limited by memory.
#include "cpu/planes.h"
#include "cpu/sweep.h"
#include "math/copy_call.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kTile = 4096;  // elements
constexpr int64_t kTransposedSide = 64;

// The dimension for the tiles' rows, or -1 if there is only one.
int row_dimension(const Strided<2>& walk) {
  const int last = walk.rank - 1;
  int best = last;
  for (int d = 0; d < last; ++d) {
    if (walk.strides[d][0] && std::abs(walk.strides[d][0]) < std::abs(walk.strides[best][0])) best = d;
  }
  return best == last ? last - 1 : best;
}

Launch prepare_copy(Call& call) {
  const CopyCall checked(call);
  const Operand &x = checked.x, &y = checked.y;
  call.keep_denormals = true;
  const Strided<2> walk = strided({x, y}).in_order_of(1);
  const int last = walk.rank - 1, across = row_dimension(walk);
  Plane whole{1, walk.shape[last], 0, walk.strides[last][0], 0, walk.strides[last][1]};
  if (across >= 0) {
    whole.rows = walk.shape[across];
    whole.from_row = walk.strides[across][0];
    whole.to_row = walk.strides[across][1];
  }
  Strided<2> outer;
  for (int d = 0; d < last; ++d) {
    if (d != across) outer.append(walk.shape[d], walk.strides[d]);
  }

  const bool transposes = whole.from_row && std::abs(whole.from_row) < std::abs(whole.from_column);
  const int64_t widest = transposes ? round_up(kTile / std::min(whole.rows, kTransposedSide), kLanes) : 4 * kTile;
  const int64_t columns = std::min(whole.columns, widest);
  const int64_t rows =
      std::min(whole.rows, transposes ? round_up(ceil_div(kTile, columns), kLanes) : ceil_div(kTile, columns));
  const int64_t row_tiles = ceil_div(whole.rows, rows), column_tiles = ceil_div(whole.columns, columns);
  const PlaneCopier copy(x.dtype, y.dtype, overflows_cache(y.size() * itemsize(y.dtype)));

  return [=](const Frame& frame) {
    const int64_t grain = ceil_div(4 * kTile, rows * columns + 64);
    parallel_sweep(
        outer.size() * row_tiles * column_tiles, grain, rows * columns * itemsize(y.dtype),
        [&](int64_t begin, int64_t end) {
          for (int64_t tile = begin; tile < end; ++tile) {
            const int64_t column = tile % column_tiles * columns, row = tile / column_tiles % row_tiles * rows;
            const auto at = outer.offsets(tile / column_tiles / row_tiles);
            Plane plane = whole;
            plane.rows = std::min(rows, whole.rows - row);
            plane.columns = std::min(columns, whole.columns - column);
            copy(frame.data<char>(x) + (at[0] + row * whole.from_row + column * whole.from_column) * itemsize(x.dtype),
                 frame.data<char>(y) + (at[1] + row * whole.to_row + column * whole.to_column) * itemsize(y.dtype),
                 plane);
          }
          finish_streams();
        });
  };
}

}  // namespace

PYCONV_KERNEL(copy, prepare_copy);
PYCONV_KERNEL(flip, prepare_copy);

}  // namespace pyconv::PYCONV_TARGET
