#include <algorithm>

#include "cuda/gemm/product.h"
#include "cuda/hopper/wgmma.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int64_t kMostSplits = 128;
constexpr int64_t kShortSum = 12;         // steps that take less time than the launch which would add their parts
constexpr int64_t kFewestSteps = 4;       // in a split
constexpr int64_t kWorthwhileSteps = 32;  // in a split that is there only to allow a larger tile
constexpr int64_t kMostSteps = 1024;      // in a split: rounding errors grow with the length of a sum

struct TileShape {
  int rows, columns;

  int64_t count(int64_t all_rows, int64_t all_columns) const {
    return ceil_div(all_rows, rows) * ceil_div(all_columns, columns);
  }
  int64_t area(int64_t all_rows, int64_t all_columns) const { return count(all_rows, all_columns) * rows * columns; }
};

// The largest tile that is not mostly padding and still gives every multiprocessor a block.
TileShape choose_tensor_core_tile(int64_t rows, int64_t columns, int64_t copies, int multiprocessors) {
  constexpr TileShape kSmallest{64, 64};
  if (columns <= 32) return {128, 32};
  for (const TileShape tile : {TileShape{128, 128}, TileShape{128, 64}}) {
    const bool tight = 4 * tile.area(rows, columns) <= 5 * kSmallest.area(rows, columns);
    if (tight && 8 * tile.count(rows, columns) * copies >= 7 * multiprocessors) return tile;
  }
  return kSmallest;
}

}  // namespace

Tiling choose_tiling(int64_t rows, int64_t columns, int64_t depth, int64_t batches, Arithmetic wanted, int device) {
  const Hardware gpu = hardware(device);
  const Arithmetic arithmetic = gpu.tensor_cores ? wanted : Arithmetic::Fp32;
  const int step_depth = arithmetic == Arithmetic::Half ? 32 : 16;
  const int64_t steps = std::max<int64_t>(ceil_div(depth, step_depth), 1);
  const int64_t cheap_splits = std::clamp<int64_t>(steps / kWorthwhileSteps, 1, kMostSplits);
  const TileShape tile = arithmetic != Arithmetic::Fp32
                             ? choose_tensor_core_tile(rows, columns, batches * cheap_splits, gpu.multiprocessors)
                             : TileShape{128, 64};

  const int64_t tiles = tile.count(rows, columns) * batches;
  int64_t splits = steps <= kShortSum || 4 * tiles >= 3 * gpu.multiprocessors ? 1 : 2 * gpu.multiprocessors / tiles;
  splits = std::max(std::min({splits, steps / kFewestSteps, kMostSplits}), ceil_div(steps, kMostSteps));
  const int64_t room = kMaxElements / Partials(rows, columns, batches, 1).split_stride();
  const int64_t steps_per_split = ceil_div(steps, std::clamp<int64_t>(std::min(splits, room), 1, 65535));
  return {arithmetic, tile.rows, tile.columns, static_cast<int>(steps_per_split * step_depth),
          Partials(rows, columns, batches, ceil_div(steps, steps_per_split))};
}

template <class P>
void multiply(const Frame& frame, P product, const Tiling& tiling) {
  const Epilogue epilogue = product.epilogue;
  Partials partials = tiling.partials;
  partials.data = static_cast<float*>(frame.scratch);
  if (partials.splits > 1) {
    product.epilogue = {plain_pixels(partials.rows, partials.pitch),
                        partials.pitch,
                        static_cast<uint32_t>(partials.batch_stride()),
                        0,
                        true,
                        static_cast<uint32_t>(partials.split_stride())};
    product.epilogue.output.y = Map(partials.data);
    if (epilogue.column_sums)
      product.epilogue.column_sums = Map(partials.data + size_t(partials.rows) * partials.pitch);
  }
  if (tiling.warpgroups) {
    launch_wgmma_tiles(frame, product, tiling);
  } else if (tiling.arithmetic != Arithmetic::Fp32) {
    launch_tensor_core_tiles(frame, product, tiling);
  } else {
    launch_fp32_tiles(frame, product, tiling);
  }
  if (partials.splits > 1) sum_partials(frame, partials, epilogue);
}

void multiply_and_update(const Frame& frame, const UpdateProduct& product, Arithmetic arithmetic) {
  const Tiling whole{arithmetic, 64, 64, product.a.depth.size, Partials(0, 0, 1, 1)};
  arithmetic != Arithmetic::Fp32 ? launch_tensor_core_tiles(frame, product, whole)
                                 : launch_fp32_tiles(frame, product, whole);
}

template void multiply(const Frame&, ForwardProduct, const Tiling&);
template void multiply(const Frame&, InputGradProduct, const Tiling&);
template void multiply(const Frame&, WeightGradProduct, const Tiling&);

}  // namespace pyconv::PYCONV_GPU
