// The forward pass and the input gradient: pixels by channels, summed over taps. A stage is one chunk of the patches,
// and the filter's rows for it. Where shared memory allows, a block stays for several tiles, and its producer loads the
// next one during the epilogue. Wide tiles are limited by the tensor cores, and narrow ones by the L2 cache.
#include "cuda/hopper/patches.h"
#include "cuda/hopper/pipeline.h"
#include "cuda/hopper/wgmma.h"

namespace pyconv::PYCONV_GPU {
namespace {

// The filter is a matrix for each tap.
struct FilterLayers {
  bool by_depth;  // whether a matrix's rows run along the sum
  int first, row_step, column_step, count;

  PYCONV_DEVICE int of(const Patches::Chunk& chunk) const { return first + chunk.r * row_step + chunk.s * column_step; }
};

template <int Columns>
struct PixelTiles {
  static constexpr int kThreads = block_threads(Columns <= 128 ? 4 : 2);
  static constexpr int kPitch = Columns + 8, kEpilogueColumns = least(Columns, kWarpgroup);
  static constexpr int kFilterWidth = panel_width(2 * Columns);  // unless it lies by depth
  using Sums = float[Columns / 2];

  CUtensorMap patch_map, filter_map;
  Patches patches;
  FilterLayers layers;
  Ring ring;
  DType type;
  int pixels, steps_per_split;
  bool pooled;  // then a tile holds the first output of each of its windows, then the second of each, and so on
  Unscaling::Bounds scales;
  Epilogue epilogue;

  PYCONV_DEVICE void operator()() const {
    Pipeline pipeline(ring, patch_map, filter_map);
    const int rows = pipeline.groups * kGroupRows, column = blockIdx.y * Columns;
    const int first_step = blockIdx.z * steps_per_split, steps = least(steps_per_split, patches.chunks() - first_step);
    if (pipeline.produces()) {
      if (!elect_one()) return;
      for (int row = blockIdx.x * rows; row < pixels; row += gridDim.x * rows) {
        load_tile(pipeline, row, column, patches.chunk(first_step), steps);
      }
      return;
    }
    const Unscaling unscaling(scales);
    for (int row = blockIdx.x * rows; row < pixels; row += gridDim.x * rows) {
      Sums sums = {};
      multiply_tile(pipeline, sums, steps);
      float* results = pipeline.share_results([&](float* to) { spread(pipeline, sums, unscaling, to); });
      finish(pipeline, results + pipeline.group * kGroupRows * kPitch, row + pipeline.group * kGroupRows, column);
    }
  }

 private:
  PYCONV_DEVICE void load_tile(Pipeline& pipeline, int row, int column, Patches::Chunk chunk, int steps) const {
    const Patches::Window window = patches.window(pooled ? row / 4 : row);
    PYCONV_NO_UNROLL
    for (int step = 0; step < steps; ++step, patches.advance(chunk)) {
      const auto [left, right, barrier] = pipeline.next_stage(ring.left_bytes + ring.right_bytes);
      patches.load(left, patch_map, barrier, window, chunk);
      for (int output = 1; pooled && output < 4; ++output) {
        patches.load(left + output * (ring.left_bytes / 4), patch_map, barrier, window, chunk, output);
      }
      if (layers.by_depth) {
        load_matrix_panel(right, filter_map, barrier, layers.of(chunk), column, chunk.channel);
        continue;
      }
      PYCONV_UNROLL
      for (int x = 0; x < Columns; x += kFilterWidth / 2) {
        load_matrix_panel(right + x * patches.width, filter_map, barrier, layers.of(chunk), chunk.channel, column + x);
      }
    }
  }

  // Only this short loop is compiled for each type, layout and width. The epilogue, which is long, stands once.
  PYCONV_DEVICE void multiply_tile(Pipeline& pipeline, Sums& sums, int steps) const {
    if (type == DType::Float32) return multiply_as<DType::Float32, true>(pipeline, sums, steps);
    if (type == DType::Float16 && layers.by_depth) return multiply_as<DType::Float16, true>(pipeline, sums, steps);
    if (type == DType::Float16) return multiply_as<DType::Float16, false>(pipeline, sums, steps);
    if (layers.by_depth) return multiply_as<DType::BFloat16, true>(pipeline, sums, steps);
    multiply_as<DType::BFloat16, false>(pipeline, sums, steps);
  }

  template <DType Type, bool FilterByDepth, int Width = 128>
  PYCONV_DEVICE void multiply_as(Pipeline& pipeline, Sums& sums, int steps) const {
    if constexpr (Width > kSliceBytes) {
      if (patches.width < Width) return multiply_as<Type, FilterByDepth, Width / 2>(pipeline, sums, steps);
    }
    const SharedFactor<true> left(pipeline.left() + pipeline.group * kGroupRows * Width, {kGroupRows, Width});
    const SharedFactor<FilterByDepth> right(pipeline.right(), filter_panel(FilterByDepth, Width));
    pipeline.multiply<Type, Width / kSliceBytes>(sums, left, right, steps, [](uint32_t) {});
  }

  PYCONV_DEVICE void spread(const Pipeline& pipeline, const Sums& sums, const Unscaling& unscaling,
                            float* results) const {
    const int windows = pipeline.groups * kGroupRows / 4;
    PYCONV_UNROLL
    for (int u = 0; u < 2; ++u) {
      const int row = 16 * pipeline.warp + 8 * u + pipeline.lane / 4;
      float* line = results + (pooled ? row % windows * 4 + row / windows : row) * kPitch + pipeline.lane % 4 * 2;
      PYCONV_UNROLL
      for (int j = 0; j < Columns / 8; ++j) {
        const float* pair = sums + 4 * j + 2 * u;
        store(line + 8 * j, Floats<2>{unscaling.product(pair[0]), unscaling.product(pair[1])});
      }
    }
  }

  PYCONV_DEVICE void finish(const Pipeline& pipeline, float* results, int row, int column) const {
    PYCONV_NO_UNROLL
    for (int x = 0; x < Columns && row < pixels && column + x < epilogue.columns; x += kEpilogueColumns) {
      epilogue.finish({results + x, kPitch, kGroupRows, kEpilogueColumns, row, column + x, pipeline.warpgroup()}, 0,
                      epilogue.origin(0, blockIdx.z));
    }
  }

 public:
  PYCONV_SHARED static Panel filter_panel(bool by_depth, int patch_width) {
    return by_depth ? Panel{Columns, patch_width} : Panel{patch_width / 2, kFilterWidth};
  }
};

template <int Columns, class P>
void launch_pixel_tiles(const Frame& frame, const P& product, FilterLayers layers, const Tiling& tiling) {
  if constexpr (Columns > 32) {
    if (tiling.columns < Columns) {
      return launch_pixel_tiles<Columns / 2>(frame, product, layers, tiling);
    }
  }
  using Tiles = PixelTiles<Columns>;
  const auto& a = product.a;
  const Map& filter = product.b.map;
  const int columns = product.b.outer.size;
  const auto [groups, blocks_per_multiprocessor, multiprocessors] = tiling.warpgroups;
  const Patches patches(a.outer, a.depth, a.bounds, a.map.type);
  const int rows = groups * kGroupRows, steps = tiling.depth_per_split / patches.chunk_channels;
  const bool pooled = a.outer.by_window;

  dim3 grid(ceil_div(a.outer.size, rows), ceil_div(columns, Columns), tiling.partials.splits);
  const unsigned staying = std::max(1u, blocks_per_multiprocessor * multiprocessors / (grid.y * grid.z));
  Ring ring(rows * patches.width, Columns * patches.width, rows * Tiles::kPitch * sizeof(float));
  if (staying < grid.x && ring.fit_many_tiles(blocks_per_multiprocessor)) {
    grid.x = staying;
  } else {
    ring.fit_one_tile(blocks_per_multiprocessor, steps);
  }

  const Panel panel = Tiles::filter_panel(layers.by_depth, patches.width);
  const CUtensorMap filter_map = layers.by_depth ? matrix_map(filter, layers.count, columns, patches.channels, panel)
                                                 : matrix_map(filter, layers.count, patches.channels, columns, panel);
  launch_warpgroups(frame, grid, groups,
                    Tiles{patches.tensor_map(a.map, pooled ? rows / 4 : rows), filter_map, patches, layers, ring,
                          a.map.type, a.outer.size, steps, pooled, product.scales, product.epilogue});
}

}  // namespace

void launch_wgmma_tiles(const Frame& frame, const ForwardProduct& product, const Tiling& tiling) {
  const int R = product.a.depth.rows.count.value, S = product.a.depth.columns.count.value;
  const FilterLayers layers{needs_transposed_filter(tiling), 0, S, 1, R * S};
  launch_pixel_tiles<256>(frame, product, layers, tiling);
}

// The patches take a phase's taps last to first.
void launch_wgmma_tiles(const Frame& frame, const InputGradProduct& product, const Tiling& tiling) {
  const Digit &rows = product.b.depth.rows, &columns = product.b.depth.columns;
  const int row_step = rows.step * static_cast<int>(rows.stride / columns.stride);
  const int last = (rows.count.value - 1) * row_step + (columns.count.value - 1) * columns.step;
  const FilterLayers layers{true, last, -row_step, -columns.step, last + 1};
  launch_pixel_tiles<256>(frame, product, layers, tiling);
}

}  // namespace pyconv::PYCONV_GPU
