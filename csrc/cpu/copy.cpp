// Walks y in the order of its memory, in tiles of its innermost dimension and one other: the one along which x is
// dense, if that differs, so that a transposition uses whole cache lines on both sides. Limited by memory.
#include "cpu/planes.h"
#include "cpu/sweep.h"
#include "math/copy_call.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kTile = 4096;  // elements
constexpr int64_t kTransposedSide = 64;
constexpr int64_t kGrain = 4 * kTile;

// The dimension for the tiles' rows, or -1 if there is only one.
int row_dimension(const Strided<2>& walk) {
  const int last = walk.rank - 1;
  int best = last;
  for (int d = 0; d < last; ++d) {
    if (walk.strides[d][0] && std::abs(walk.strides[d][0]) < std::abs(walk.strides[best][0])) best = d;
  }
  return best == last ? last - 1 : best;
}

class Copy {
 public:
  Copy(const Operand& x, const Operand& y, bool streams) : x_(x), y_(y), copy_(x.dtype, y.dtype, streams) {
    const Strided<2> walk = strided({x, y}).in_order_of(1);
    const int last = walk.rank - 1, across = row_dimension(walk);
    whole_ = {1, walk.shape[last], 0, walk.strides[last][0], 0, walk.strides[last][1]};
    if (across >= 0) {
      whole_.rows = walk.shape[across];
      whole_.from_row = walk.strides[across][0];
      whole_.to_row = walk.strides[across][1];
    }
    for (int d = 0; d < last; ++d) {
      if (d != across) outer_.append(walk.shape[d], walk.strides[d]);
    }
    const bool transposes = whole_.from_row && std::abs(whole_.from_row) < std::abs(whole_.from_column);
    const int64_t widest = transposes ? round_up(kTile / std::min(whole_.rows, kTransposedSide), kLanes) : kTile;
    columns_ = std::min(whole_.columns, widest);
    rows_ = std::min(whole_.rows, round_up(ceil_div(kTile, columns_), transposes ? kLanes : 1));
    row_tiles_ = ceil_div(whole_.rows, rows_), column_tiles_ = ceil_div(whole_.columns, columns_);
  }

  int64_t tiles() const { return outer_.size() * row_tiles_ * column_tiles_; }
  int64_t cost() const { return y_.size() + 64 * tiles(); }  // in elements

  void run(const Frame& frame, Range tiles) const {
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) run_tile(frame, tile);
  }

 private:
  void run_tile(const Frame& frame, int64_t tile) const {
    const int64_t column = tile % column_tiles_ * columns_, row = tile / column_tiles_ % row_tiles_ * rows_;
    const auto at = outer_.offsets(tile / column_tiles_ / row_tiles_);
    Plane plane = whole_;
    plane.rows = std::min(rows_, whole_.rows - row);
    plane.columns = std::min(columns_, whole_.columns - column);
    copy_(frame.data<char>(x_) + (at[0] + row * plane.from_row + column * plane.from_column) * itemsize(x_.dtype),
          frame.data<char>(y_) + (at[1] + row * plane.to_row + column * plane.to_column) * itemsize(y_.dtype), plane);
  }

  Operand x_, y_;
  PlaneCopier copy_;
  Plane whole_;
  Strided<2> outer_;
  int64_t rows_, columns_, row_tiles_, column_tiles_;  // of a tile, and of `whole_` in tiles
};

// The copies advance together, a slice of each at a time, since their results often interleave.
Launch prepare_pairs(Call& call, const std::vector<std::pair<Operand, Operand>>& pairs) {
  int64_t bytes = 0, cost = 0;
  for (const auto& [x, y] : pairs) bytes += y.size() * itemsize(y.dtype);
  const bool streams = overflows_cache(bytes);
  std::vector<Copy> copies;
  for (const auto& [x, y] : pairs) cost += copies.emplace_back(x, y, streams).cost();
  const int threads = int(std::clamp<int64_t>(cost / kGrain, 1, call.threads));
  const int64_t slices = round_up(ceil_div(bytes, kStretchBytes), threads);
  call.keep_denormals = true;
  return [=](const Frame& frame) {
    parallel(threads, [&](int thread, int count) {
      sweep(share(slices, thread, count), 1, [&](int64_t begin, int64_t end) {
        for (const Copy& copy : copies) copy.run(frame, {copy.tiles() * begin / slices, copy.tiles() * end / slices});
      });
      if (streams) finish_streams();
    });
  };
}

Launch prepare_copy(Call& call) {
  const CopyCall copy(call);
  return prepare_pairs(call, {{copy.x, copy.y}});
}

Launch prepare_copies(Call& call) {
  std::vector<std::pair<Operand, Operand>> pairs;
  for (size_t i = 0; 2 * i < call.tensors.size(); ++i) {
    const auto& [x, y] = pairs.emplace_back(call.tensor("x" + std::to_string(i)), call.tensor("y" + std::to_string(i)));
    call.require(x.same_shape(y), "an x and its y differ in shape");
  }
  return prepare_pairs(call, pairs);
}

}  // namespace

PYCONV_KERNEL(copies, prepare_copies);
PYCONV_KERNEL(copy, prepare_copy);
PYCONV_KERNEL(flip, prepare_copy);

}  // namespace pyconv::PYCONV_TARGET
