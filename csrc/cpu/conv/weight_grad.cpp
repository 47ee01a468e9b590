// Direct convolution: the weight gradient, for any geometry.
//
// It is a product whose rows are the filter's taps and input channels, whose columns are output channels, and whose
// depth is the pixels. A task sums one block of the gradient over one part of the pixels, chunk by chunk: it copies the
// input under the chunk to a patch, packs (and unpools) a panel of dy, and adds their product to the block. The limit
// is the rate of multiply-adds.
#include <vector>

#include "cpu/conv/batched.h"
#include "cpu/conv/chunks.h"
#include "cpu/conv/depthwise.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/skipping.h"
#include "cpu/conv/sparse.h"
#include "cpu/conv/sums.h"
#include "cpu/conv/thin.h"
#include "cpu/conv/widening.h"
#include "cpu/epilogue.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kChunkPixels = 256;
constexpr int64_t kPanelFloats = 8 << 10;  // of packed dy, which should stay in the L1 cache
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kPackingRows = 160;  // with no more than these to use it, packing dy does not pay
constexpr int64_t kLargeFilter = 128 << 10;
constexpr int64_t kPatchChannels = 256;  // at stride 1

// Panels, and the slice of their groups' input channels that they meet in one task.
struct Block {
  int64_t begin, end;
  int64_t first_input, inputs;
};

struct Data {
  const float *x, *dy;
  const uint8_t* winners;
  float *dw, *dbias;
};

class WeightGrad {
 public:
  WeightGrad(const ConvShape& shape, int threads)
      : shape_(shape),
        threads_(threads),
        filter_floats_(shape.R * shape.S * shape.group_inputs() * shape.K),
        panels_(split_panels(shape, shape.group_inputs(), shape.group_outputs(), kTileVectors)),
        blocks_(split_blocks()),
        chunks_(shape, std::min(kChunkPixels, kPanelFloats / panels_.back().width())),
        patch_(shape, chunks_.largest(), patch_pitch()),
        parts_(count_parts(chunks_.count(), blocks_.size(), filter_floats_, threads)) {}

  // A huge dilation would make patches that are nearly all holes.
  bool worthwhile() const { return patch_.pixels() <= 256 * kChunkPixels + 4 * shape_.R * shape_.S; }

  int64_t scratch_floats() const { return (parts_ - 1) * part_floats() + threads_ * thread_floats(); }

  void run(const Data& data, float* scratch) const {
    float* const spaces = scratch + (parts_ - 1) * part_floats();
    for_each_task(parts_ * blocks_.size(), threads_, [&](int64_t task, int thread) {
      const int64_t part = task / blocks_.size();
      Data own = data;
      if (part) own.dw = scratch + (part - 1) * part_floats();
      if (part && data.dbias) own.dbias = own.dw + filter_floats_;
      sum_block(own, blocks_[task % blocks_.size()], split_at(chunks_.count(), part, parts_),
                split_at(chunks_.count(), part + 1, parts_), spaces + thread * thread_floats());
    });
    add_parts(data.dw, scratch, parts_ - 1, part_floats(), filter_floats_);
    if (data.dbias) add_parts(data.dbias, scratch + filter_floats_, parts_ - 1, part_floats(), shape_.K);
  }

 private:
  std::vector<Block> split_blocks() const {
    const int64_t spread = (shape_.R > 1 ? shape_.rows.stride : 1) * (shape_.S > 1 ? shape_.columns.stride : 1);
    const int64_t most_channels = std::max<int64_t>(kPatchChannels / spread, 64);
    const int64_t inputs = shape_.group_inputs(), slices = ceil_div(inputs, most_channels), panels = panels_.size();
    // Threads that share a block each need a copy of it. That counts for a large filter and few pixels.
    const bool copies_count = filter_floats_ > kLargeFilter && shape_.N * shape_.P * shape_.Q < 256 * threads_;
    const int64_t per_thread = copies_count ? shape_.K * slices / threads_ : kBlockColumns;
    const int64_t most_columns = std::min(per_thread, kBlockColumns);
    std::vector<Block> blocks;
    for (int64_t begin = 0, end = 1; begin < panels; begin = end++) {
      const auto fits = [&](const Panel& next) {
        return next.end() - panels_[begin].column <= most_columns &&
               (next.channel == panels_[begin].channel ||
                next.channel + inputs - panels_[begin].channel <= most_channels);
      };
      while (end < panels && fits(panels_[end])) ++end;
      for (int64_t slice = 0; slice < slices; ++slice) {
        const int64_t first = split_at(inputs, slice, slices);
        blocks.push_back({begin, end, first, split_at(inputs, slice + 1, slices) - first});
      }
    }
    return blocks;
  }

  // Then x is its own patch.
  bool is_pointwise() const {
    const auto plain = [](const ConvAxis& axis) { return axis.stride == 1 && axis.padding == 0; };
    return shape_.R * shape_.S == 1 && plain(shape_.rows) && plain(shape_.columns) && shape_.P == shape_.H &&
           shape_.Q == shape_.W && shape_.pool == FusedPool::None;
  }

  int64_t patch_channels(const Block& block) const {
    const Panel& last = panels_[block.end - 1];
    return last.channel - panels_[block.begin].channel + block.inputs;
  }

  // Pixels a large power of two apart would crowd into a few sets of the cache.
  int64_t patch_pitch() const {
    int64_t channels = 0;
    for (const Block& block : blocks_) channels = std::max(channels, patch_channels(block));
    return channels % 64 == 0 ? channels + 16 : channels;
  }

  int64_t most_rows() const { return shape_.R * shape_.S * std::min(shape_.group_inputs(), kPatchChannels); }
  int64_t part_floats() const { return spaced(whole_lines(filter_floats_ + shape_.K)); }
  int64_t panel_floats() const { return whole_lines(chunks_.largest().pixels() * kPanel); }
  int64_t thread_floats() const {
    const int64_t lines = chunks_.largest().images * chunks_.largest().rows;
    const int64_t table_bytes = 2 * most_rows() * sizeof(int64_t) + lines * sizeof(Run);
    return spaced(patch_.floats() + panel_floats() + whole_lines(table_bytes / sizeof(float)));
  }

  // The depth of a chunk's product: a run for each row of pixels, or one for all where the rows follow each other.
  void list_runs(const Chunk& chunk, Run* runs, Tile& tile) const {
    tile.runs = runs, tile.a_step = patch_.pixel(0, 0, 1);
    if (patch_.pixel(0, 1, 0) == chunk.columns * tile.a_step &&
        (chunk.images == 1 || patch_.pixel(1, 0, 0) == patch_.pixel(0, chunk.rows, 0))) {
      *runs = kOneRun, tile.run_count = 1, tile.length = chunk.pixels();
      return;
    }
    tile.run_count = chunk.images * chunk.rows, tile.length = chunk.columns;
    for (int64_t image = 0, line = 0; image < chunk.images; ++image)
      for (int64_t row = 0; row < chunk.rows; ++row, ++line)
        runs[line] = {patch_.pixel(image, row, 0), line * chunk.columns};
  }

  // A chunk's pixels follow each other in the stored map.
  void pack_gradient(const Data& data, const Chunk& chunk, const Panel& panel, float* packed) const {
    const int64_t at = chunks_.stored_offset(chunk) + panel.column, K = shape_.K, windows = chunk.columns / 2;
    if (shape_.pool == FusedPool::None) return pack_panel(data.dy + at, K, 1, chunk.pixels(), panel.columns, packed);
    for (int64_t line = 0; line < chunk.images * chunk.rows / 2; ++line) {
      const int64_t first = at + line * windows * K;
      unpool_rows(data.dy + first, data.winners ? data.winners + first : nullptr, windows, panel.columns, K,
                  packed + 4 * line * windows * panel.width(), panel.width());
    }
  }

  void sum_block(const Data& data, const Block& block, int64_t begin, int64_t end, float* space) const {
    float *const patch = space, *const packed = patch + patch_.floats();
    int64_t *const a_rows = reinterpret_cast<int64_t*>(packed + panel_floats()), *const c_rows = a_rows + most_rows();
    Run* const runs = reinterpret_cast<Run*>(c_rows + most_rows());
    int64_t rows = 0;
    for (int64_t tap = 0; tap < shape_.R * shape_.S; ++tap) {
      const int64_t distance = patch_.tap(tap / shape_.S, tap % shape_.S);
      for (int64_t c = 0; c < block.inputs; ++c, ++rows)
        a_rows[rows] = distance + c, c_rows[rows] = (tap * shape_.group_inputs() + block.first_input + c) * shape_.K;
    }
    const Panel& first = panels_[block.begin];
    float* const dbias = block.first_input == 0 ? data.dbias : nullptr;
    if (dbias) std::fill(dbias + first.column, dbias + panels_[block.end - 1].end(), 0.0f);

    const float* const x = data.x + first.channel + block.first_input;
    int64_t tiles = 0;
    for (int64_t i = block.begin; i < block.end; ++i) tiles += panels_[i].tiles(rows);

    Tile tile;
    tile.a_rows = a_rows, tile.c_rows = c_rows;
    for (int64_t index = begin; index < end; ++index) {
      const Chunk chunk = chunks_[index];
      const int64_t at = chunks_.stored_offset(chunk);
      const float* inputs = patch;
      if (is_pointwise()) {
        inputs = x + at / shape_.K * shape_.C;
        tile.a_step = shape_.C, tile.length = chunk.pixels();
      } else {
        patch_.fill(x, chunk, patch_channels(block), patch);
        list_runs(chunk, runs, tile);
      }
      Lookahead ahead;
      if (index + 1 < end) {
        const Chunk next = chunks_[index + 1];
        const int64_t stored = next.pixels() / (shape_.pool == FusedPool::None ? 1 : 4);
        ahead = {patch_.prefetcher(x, next, patch_channels(block), tiles),
                 {data.dy + chunks_.stored_offset(next) + first.column, stored,
                  panels_[block.end - 1].end() - first.column, shape_.K, tiles}};
      }
      for (int64_t i = block.begin; i < block.end; ++i) {
        const Panel& panel = panels_[i];
        if (rows <= kPackingRows && shape_.pool == FusedPool::None && shape_.K % kLanes == 0 &&
            panel.columns % kLanes == 0) {
          tile.b = data.dy + at + panel.column, tile.b_step = shape_.K;
        } else {
          pack_gradient(data, chunk, panel, packed);
          tile.b = packed, tile.b_step = panel.width();
        }
        if (dbias) add_rows(tile.b, chunk.pixels(), panel.columns, tile.b_step, dbias + panel.column);
        tile.a = inputs + panel.channel - first.channel, tile.columns = panel.columns;
        tile.c = data.dw + panel.column, tile.addend = index == begin ? nullptr : tile.c;
        multiply_rows(tile, rows, ahead);
      }
    }
  }

  ConvShape shape_;
  int threads_;
  int64_t filter_floats_;
  std::vector<Panel> panels_;
  std::vector<Block> blocks_;
  Chunks chunks_;
  Patch patch_;
  int64_t parts_;
};

// Adds up the copies of the filter, and of the bias, in the gradient of a widened layer.
void fold_wide(const ConvShape& shape, const Widening& widening, const Data& wide, const Data& real) {
  const int64_t C = shape.C, K = shape.K;
  zero_floats(real.dw, shape.R * shape.S * C * K);
  widening.for_each_tap([&](int64_t pixel, int64_t s, int64_t wide_tap) {
    for (int64_t r = 0; r < shape.R; ++r)
      for (int64_t c = 0; c < C; ++c)
        add_floats(wide.dw + (((r * widening.wide.taps + wide_tap) * C + c) * widening.factor + pixel) * K,
                   real.dw + ((r * shape.S + s) * C + c) * K, K);
  });
  if (!real.dbias) return;
  zero_floats(real.dbias, K);
  add_rows(wide.dbias, widening.factor, K, K, real.dbias);
}

Launch prepare_conv_weight_grad(Call& call) {
  const ConvCall op(call, ConvPass::WeightGrad);
  if (op.dtype != DType::Float32) return {};
  if (Launch skipping = prepare_skipping_weight_grad(call, op)) return skipping;
  if (Launch thin = prepare_thin_weight_grad(call, op)) return thin;
  if (Launch depthwise = prepare_depthwise_weight_grad(call, op)) return depthwise;
  if (Launch batched = prepare_batched_weight_grad(call, op)) return batched;
  if (Launch sparse = prepare_sparse_weight_grad(call, op)) return sparse;

  ConvShape shape = op.shape;
  const Reading columns = Reading::forward(shape.Q, shape.S, shape.columns);
  const bool plain = shape.pool == FusedPool::None && shape.groups == 1;
  const Widening widening = plain ? Widening(columns, shape.K, shape.R * shape.C) : Widening(columns);
  const Reading& wide = widening.wide;
  shape.Q = wide.targets, shape.S = wide.taps, shape.K *= widening.factor;
  shape.columns = {wide.multiplier, wide.padding, wide.dilation};

  const WeightGrad gradient(shape, threads_for(call, shape));
  if (!gradient.worthwhile()) return {};
  const int64_t wide_floats = widening.factor == 1 ? 0 : shape.R * shape.S * shape.C * shape.K;
  call.scratch_bytes = (gradient.scratch_floats() + wide_floats + shape.K) * sizeof(float);
  return [=](const Frame& frame) {
    float* const scratch = static_cast<float*>(frame.scratch);
    const Data real = {frame.data<float>(op.input), frame.data<float>(op.output), frame.data<uint8_t>(op.winners),
                       frame.data<float>(op.filter), frame.data<float>(op.bias)};
    if (widening.factor == 1) return gradient.run(real, scratch);
    float* const sums = scratch + gradient.scratch_floats();
    const Data widened = {real.x, real.dy, nullptr, sums, sums + wide_floats};
    gradient.run(widened, scratch);
    fold_wide(op.shape, widening, widened, real);
  };
}

}  // namespace

PYCONV_KERNEL(conv_weight_grad, prepare_conv_weight_grad);

}  // namespace pyconv::PYCONV_TARGET
