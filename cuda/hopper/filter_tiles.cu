// The weight gradient, in 16 bits: output channels by chunks of the patches, summed over pixels. A stage is 128 pixels
// of dy and of each chunk. The filter lies the other way round, so the sums are transposed on their way to the
// epilogue. Tiles are few and the sum is long, so it is split; the L2 cache is the limit.
#include "cuda/hopper/patches.h"
#include "cuda/hopper/pipeline.h"
#include "cuda/hopper/wgmma.h"
#include "cuda/strips.h"

namespace pyconv::PYCONV_GPU {
namespace {

template <int Columns>
struct FilterTiles {
  static constexpr int kThreads = block_threads(2);
  static constexpr int kPitch = kGroupRows + 4;
  static constexpr int kGradWidth = 2 * kGroupRows, kGradBytes = kWgmmaPixels * kGradWidth;  // of a group's panel of dy
  using Sums = float[Columns / 2];

  CUtensorMap grad_map, patch_map;
  Patches patches;
  Ring ring;
  DType type;
  int all_steps, steps_per_split;
  Unscaling::Bounds scales;
  Epilogue epilogue;

  PYCONV_DEVICE void operator()() const {
    Pipeline pipeline(ring, grad_map, patch_map);
    const int first_chunk = blockIdx.x * (Columns / patches.chunk_channels);
    const int chunks = least(Columns / patches.chunk_channels, patches.chunks() - first_chunk);
    const int first_output = blockIdx.y * pipeline.groups * kGroupRows;
    const int first_step = blockIdx.z * steps_per_split, steps = least(steps_per_split, all_steps - first_step);
    if (pipeline.produces()) {
      if (elect_one()) load_tile(pipeline, first_output, first_chunk, chunks, first_step, steps);
      return;
    }

    // The bias gradient is the sum of dy over the pixels, and dy passes through here anyway.
    const bool sums_bias = epilogue.column_sums && first_chunk == 0;
    Floats<8> bias_sums = {};
    const uint32_t grads = pipeline.left() + pipeline.group * kGradBytes;
    const auto visit = [&](uint32_t offset) {
      if (sums_bias) add_pixels(pipeline, grads + offset, bias_sums);
    };
    const SharedFactor<false> left(grads, {kWgmmaPixels, kGradWidth});
    const SharedFactor<false> right(pipeline.right(), {kWgmmaPixels, patches.width});
    const Unscaling unscaling(scales);
    Sums sums = {};
    if (type == DType::Float16) {
      pipeline.multiply<DType::Float16, kWgmmaPixels / 16>(sums, left, right, steps, visit);
    } else {
      pipeline.multiply<DType::BFloat16, kWgmmaPixels / 16>(sums, left, right, steps, visit);
    }

    const int mine = pipeline.group * Columns * kPitch, output = first_output + pipeline.group * kGroupRows;
    float* results =
        pipeline.share_results([&](float* to) { spread(pipeline, sums, unscaling, first_chunk, to + mine); });
    if (output >= epilogue.columns) return;
    const uint32_t origin = epilogue.origin(0, blockIdx.z);
    if (sums_bias) write_bias_sums(pipeline, bias_sums, unscaling, origin, output + own_outputs(pipeline));
    const int row = filter_row(first_chunk), rows = filter_row(first_chunk + chunks) - row;
    epilogue.finish<false>({results + mine, kPitch, rows, kGroupRows, row, output, pipeline.warpgroup()}, 0, origin);
  }

 private:
  // Past the last chunk the stage holds anything at all, and the sums that come of it are never stored.
  PYCONV_DEVICE void load_tile(Pipeline& pipeline, int first_output, int first_chunk, int chunks, int first_step,
                               int steps) const {
    const Patches::Chunk first = patches.chunk(first_chunk);
    const int chunk_bytes = kWgmmaPixels * patches.width;
    PYCONV_NO_UNROLL
    for (int step = first_step; step < first_step + steps; ++step) {
      const Patches::Window window = patches.window(step * kWgmmaPixels);
      const auto [left, right, barrier] = pipeline.next_stage(ring.left_bytes + chunks * chunk_bytes);
      for (int group = 0; group < pipeline.groups; ++group) {
        load_matrix_panel(left + group * kGradBytes, grad_map, barrier, 0, step * kWgmmaPixels,
                          first_output + group * kGroupRows);
      }
      Patches::Chunk chunk = first;
      for (int i = 0; i < chunks; ++i, patches.advance(chunk)) {
        patches.load(right + i * chunk_bytes, patch_map, barrier, window, chunk);
      }
    }
  }

  // Where a chunk starts in the filter, whose taps are not padded to whole chunks.
  PYCONV_DEVICE int filter_row(int chunk) const {
    const int channel = patches.chunks_per_tap.split(chunk) * patches.chunk_channels;
    return chunk * patches.channels + channel;
  }

  PYCONV_DEVICE void spread(const Pipeline& pipeline, const Sums& sums, const Unscaling& unscaling, int first_chunk,
                            float* results) const {
    const int padded = patches.chunks_per_tap.value * patches.chunk_channels;
    int channel = patches.chunk(first_chunk).channel;
    float* to = results + pipeline.lane % 4 * 2 * kPitch + pipeline.warp % 4 * 16 + pipeline.lane / 4;
    PYCONV_UNROLL
    for (int j = 0; j < Columns / 8; ++j) {
      if (channel < patches.channels) {
        PYCONV_UNROLL
        for (int i = 0; i < 4; ++i) to[i % 2 * kPitch + i / 2 * 8] = unscaling.product(sums[4 * j + i]);
        to += 8 * kPitch;
      }
      if ((channel += 8) == padded) channel = 0;
    }
  }

  // Each half of a warp sums eight of its group's output channels.
  PYCONV_DEVICE static int own_outputs(const Pipeline& pipeline) {
    return pipeline.warp % 4 * 16 + pipeline.lane / 16 * 8;
  }

  PYCONV_DEVICE void add_pixels(const Pipeline& pipeline, uint32_t panel, Floats<8>& sums) const {
    const uint32_t first = swizzled(panel + pipeline.lane % 16 * kGradWidth + 2 * own_outputs(pipeline), kGradWidth);
    PYCONV_UNROLL
    for (int pixel = 0; pixel < kWgmmaPixels; pixel += 16) {
      const Pack<uint16_t, 8> grads = load<8>(pipeline.pointer<uint16_t>(first + pixel * kGradWidth));
      PYCONV_UNROLL
      for (int i = 0; i < 8; ++i) sums[i] += from_half(grads[i], type);
    }
  }

  PYCONV_DEVICE void write_bias_sums(const Pipeline& pipeline, const Floats<8>& sums, const Unscaling& unscaling,
                                     uint32_t origin, int output) const {
    PYCONV_UNROLL
    for (int i = 0; i < 8; ++i) {
      const float sum = unscaling.column_sum(sum_over_lanes(sums[i], 1, 16));
      if (pipeline.lane % 16 == 0 && output < epilogue.columns) epilogue.column_sums.set(origin + output + i, sum);
    }
  }
};

template <int Columns>
void launch_filter_tiles(const Frame& frame, const WeightGradProduct& product, const Tiling& tiling) {
  using Tiles = FilterTiles<Columns>;
  const auto& a = product.a;
  const Patches patches(a.depth, a.outer, a.bounds, a.map.type);
  const int groups = tiling.warpgroups.per_block, outputs = product.b.outer.size;
  const int steps = tiling.depth_per_split / kWgmmaPixels;
  Ring ring(groups * Tiles::kGradBytes, kWgmmaPixels * 2 * Columns, groups * Columns * Tiles::kPitch * sizeof(float));
  ring.fit_one_tile(tiling.warpgroups.blocks_per_multiprocessor, steps);
  const dim3 grid(ceil_div(patches.chunks(), Columns / patches.chunk_channels), ceil_div(outputs, groups * kGroupRows),
                  tiling.partials.splits);
  launch_warpgroups(frame, grid, groups,
                    Tiles{matrix_map(product.b.map, 1, a.depth.size, outputs, {kWgmmaPixels, Tiles::kGradWidth}),
                          patches.tensor_map(a.map, kWgmmaPixels), patches, ring, a.map.type,
                          ceil_div(a.depth.size, kWgmmaPixels), steps, product.scales, product.epilogue});
}

}  // namespace

void launch_wgmma_tiles(const Frame& frame, const WeightGradProduct& product, const Tiling& tiling) {
  if (tiling.rows == 64) return launch_filter_tiles<64>(frame, product, tiling);
  if (tiling.rows == 128) return launch_filter_tiles<128>(frame, product, tiling);
  launch_filter_tiles<192>(frame, product, tiling);
}

}  // namespace pyconv::PYCONV_GPU
