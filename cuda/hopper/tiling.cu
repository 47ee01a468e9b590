// Which products wgmma takes, and in what tiles. The shapes follow timings of 3x3 layers on an H100: the widest tile
// that still fills the multiprocessors, and then the tallest.
#include <algorithm>

#include "cuda/hopper/patches.h"
#include "cuda/hopper/pipeline.h"
#include "cuda/hopper/wgmma.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int64_t kLongestSum = 1 << 15;    // in a split: rounding errors grow with the length of a sum
constexpr int64_t kFewestChunks = 8;        // in a split of a forward pass or an input gradient
constexpr int64_t kMostPartials = 8 << 20;  // floats, unless the sums would be too long
constexpr int64_t kMostColumns = 1 << 20;   // so that their tiles fit a grid's second dimension

// TMA moves runs of 16 bytes, and pads with zeros only past the last channel of all, not of a group.
template <class P>
bool suits_wgmma(const P& product, const Patches& patches, bool allow_tf32) {
  const DType type = product.a.map.type;
  const bool in_runs = std::min(product.a.run, product.b.run) * itemsize(type) >= 16;
  return product.b.map.type == type && (is_half(type) || allow_tf32) && in_runs && product.batches == 1 &&
         product.b.outer.size <= kMostColumns && patches.suit_tma();
}

template <class P>
Tiling split_tiling(const P& product, int rows, int columns, Warpgroups warpgroups, int64_t steps, int64_t step_depth,
                    int64_t wanted_splits) {
  const int64_t all_rows = product.a.outer.size, all_columns = product.b.outer.size;
  const int64_t floats = Partials(all_rows, all_columns, 1, 1).split_stride();
  const int64_t splits =
      std::max(std::min(wanted_splits, kMostPartials / floats), ceil_div(steps * step_depth, kLongestSum));
  const int64_t each = ceil_div(steps, std::clamp<int64_t>(std::min(splits, kMaxElements / floats), 1, 65535));
  return {is_half(product.a.map.type) ? Arithmetic::Half : Arithmetic::Tf32,
          rows,
          columns,
          static_cast<int>(each * step_depth),
          Partials(all_rows, all_columns, 1, ceil_div(steps, each)),
          warpgroups};
}

template <class P>
std::optional<Tiling> tile_pixels(const P& product, bool allow_tf32, int device) {
  const Patches patches(product.a.outer, product.a.depth, product.a.bounds, product.a.map.type);
  if (!suits_wgmma(product, patches, allow_tf32)) return {};
  const int multiprocessors = hardware(device).multiprocessors;
  const auto tiles = [&](int groups, int columns) {
    return int64_t{ceil_div(product.a.outer.size, groups * kGroupRows)} * ceil_div(product.b.outer.size, columns);
  };
  const auto fills = [&](int groups, int columns) { return 10 * tiles(groups, columns) >= 9 * multiprocessors; };

  int columns = 32, groups = 1;
  while (columns < product.b.outer.size && (columns < 128 || (columns == 128 && fills(1, 256)))) columns *= 2;
  // Registers hold four warpgroups, or two of the widest. The narrowest are better off as two blocks.
  const int most_groups = columns == 32 || columns == 256 ? 2 : 4;
  while (groups < most_groups && fills(2 * groups, columns)) groups *= 2;
  const Warpgroups warpgroups{groups, groups * columns <= 128 ? 2 : 1, multiprocessors};
  const int64_t splits = std::min(multiprocessors / tiles(groups, columns), patches.chunks() / kFewestChunks);
  return split_tiling(product, kGroupRows, columns, warpgroups, patches.chunks(), patches.chunk_channels, splits);
}

}  // namespace

std::optional<Tiling> choose_wgmma_tiling(const ForwardProduct& product, bool allow_tf32, int device) {
  return tile_pixels(product, allow_tf32, device);
}

std::optional<Tiling> choose_wgmma_tiling(const InputGradProduct& product, bool allow_tf32, int device) {
  return tile_pixels(product, allow_tf32, device);
}

// Neither factor is contiguous along the depth, so there is no TF32.
std::optional<Tiling> choose_wgmma_tiling(const WeightGradProduct& product, bool, int device) {
  const Patches patches(product.a.depth, product.a.outer, product.a.bounds, product.a.map.type);
  if (!suits_wgmma(product, patches, false)) return {};
  const int multiprocessors = hardware(device).multiprocessors, outputs = product.b.outer.size;
  const int64_t weights = int64_t{product.a.outer.size} * outputs;
  const int rows = product.a.outer.size <= 192 || weights >= 1 << 20 ? 192 : outputs <= 64 ? 64 : 128;
  const int groups = rows == 128 && weights >= 1 << 19 ? 2 : 1, blocks = rows == 64 ? 2 : 1;
  const int64_t tiles =
      int64_t{ceil_div(patches.chunks(), rows / patches.chunk_channels)} * ceil_div(outputs, groups * kGroupRows);
  return split_tiling(product, rows, kGroupRows, {groups, blocks, multiprocessors},
                      ceil_div(product.a.depth.size, kWgmmaPixels), kWgmmaPixels, blocks * multiprocessors / tiles);
}

}  // namespace pyconv::PYCONV_GPU
