// Direct convolution: the forward pass and the input gradient, for any geometry.
//
// Both passes compute each pixel of a target map from a few pixels of a source map, so they are one product whose rows
// are target pixels and whose depth is taps times channels. The source is read in place. Pixels that use the same taps
// form a class, and a tile takes its rows from one class, so neither padding nor the gaps of a strided gradient are
// ever multiplied. Each thread packs a block of the filter that fits its L2 cache, and sweeps bands of the map with it.
// A band to be pooled lives only in the cache. The limit is the rate of multiply-adds.

#include <vector>

#include "cpu/conv/batched.h"
#include "cpu/conv/depthwise.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/skipping.h"
#include "cpu/conv/sparse.h"
#include "cpu/conv/tap_classes.h"
#include "cpu/conv/thin.h"
#include "cpu/conv/unpooled.h"
#include "cpu/epilogue.h"
#include "cpu/tasks.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kBlockFloats = 96 << 10;  // of packed filter
constexpr int64_t kBandFloats = 48 << 10;   // of source and target
constexpr int64_t kRowBatch = 96;           // rows that visit all panels of a block together

enum class Mode { Forward, Gradient };

// Panels that are packed together.
struct Block {
  int64_t begin, end;
};

// One run's tensors.
struct Data {
  const float *source, *filter, *scale, *bias, *addend;
  float* target;
  uint8_t* winners;
};

// One thread's part of the scratch.
struct Workspace {
  Run* runs;
  float *packed, *band;
};

class Direct {
 public:
  Direct(const ConvShape& shape, Mode mode, const Activation& activation, int threads)
      : shape_(shape),
        gradient_(mode == Mode::Gradient),
        epilogue_(activation),
        pool_(gradient_ ? FusedPool::None : shape.pool),
        rows_per_line_(pool_ == FusedPool::None ? 1 : 2),
        widening_(widen()),
        rows_(axis(reading(shape.H, shape.P, shape.R, shape.rows), gradient_ ? shape.P : shape.H)),
        columns_(axis(widening_.wide, gradient_ ? shape.Q : shape.W)),
        source_channels_(gradient_ ? shape.K : shape.C),
        target_channels_((gradient_ ? shape.C : shape.K) * widening_.factor),
        reads_(source_channels_ / shape.groups),
        depth_(rows_.taps * columns_.taps * reads_),
        image_lines_(rows_.targets / rows_per_line_),
        threads_(threads) {
    split_work();
    packed_floats_ = 0;
    for (const Block& block : blocks_) {
      int64_t floats = 0;
      for (int64_t i = block.begin; i < block.end; ++i) floats += depth_ * panels_[i].width();
      packed_floats_ = std::max(packed_floats_, whole_lines(floats));
    }
    // A band may step over the odd last row of each image in it.
    const int64_t band_rows = 2 * band_lines_ + ceil_div(band_lines_, image_lines_);
    band_floats_ = pool_ == FusedPool::None ? 0 : whole_lines(band_rows * columns_.targets * target_channels_);
    run_floats_ = whole_lines(rows_.taps * columns_.taps * sizeof(Run) / sizeof(float));
  }

  int64_t scratch_floats() const { return threads_ * thread_floats(); }

  void run(Data data, float* scratch) const {
    float repeated[2][kPanel];
    const auto repeat = [&](const float*& values, float* copies) {
      if (!values || widening_.factor == 1) return;
      copy_rows(values, 0, copies, shape_.K, widening_.factor, shape_.K);
      values = copies;
    };
    repeat(data.scale, repeated[0]), repeat(data.bias, repeated[1]);

    Tasks tasks(blocks_.size() * parts_, threads_);
    parallel(tasks.threads(), [&](int thread, int) {
      const Workspace space = workspace(scratch, thread);
      for (int64_t task, packed = -1; tasks.take(thread, task);) {
        const int64_t block = task / parts_, part = task % parts_, lines = shape_.N * image_lines_;
        if (std::exchange(packed, block) != block) pack(data.filter, blocks_[block], space.packed);
        const int64_t first = split_at(lines, part, parts_), count = split_at(lines, part + 1, parts_) - first;
        const int64_t bands = ceil_div(count, band_lines_);
        for (int64_t band = 0; band < bands; ++band)
          run_band(data, space, blocks_[block], first + split_at(count, band, bands),
                   first + split_at(count, band + 1, bands), band + 1 == bands && tasks.ends_share(task));
      }
    });
  }

 private:
  Reading reading(int64_t inputs, int64_t outputs, int64_t taps, const ConvAxis& conv) const {
    return gradient_ ? Reading::backward(inputs, taps, conv) : Reading::forward(outputs, taps, conv);
  }

  Widening widen() const {
    const Reading columns = reading(shape_.W, shape_.Q, shape_.S, shape_.columns);
    if (pool_ != FusedPool::None || shape_.groups > 1) return Widening(columns);
    return {columns, gradient_ ? shape_.C : shape_.K, shape_.R * (gradient_ ? shape_.K : shape_.C)};
  }

  Axis axis(const Reading& reading, int64_t sources) const {
    return {reading, sources, reading.targets - reading.targets % rows_per_line_};
  }

  int64_t thread_floats() const { return spaced(run_floats_ + packed_floats_ + band_floats_); }

  Workspace workspace(float* scratch, int thread) const {
    float* own = scratch + thread * thread_floats();
    float* packed = own + run_floats_;
    return {reinterpret_cast<Run*>(own), packed, packed + packed_floats_};
  }

  // A task is one block of the filter on one part of the lines, where a line is a row of the stored map.
  void split_work() {
    const int64_t lines = shape_.N * image_lines_, line_pixels = rows_per_line_ * columns_.targets;
    const int64_t pixels = lines * line_pixels;
    const bool deep = depth_ * kPanel > 3 * kBlockFloats / 2 && widening_.factor == 1;
    panels_ = split_panels(shape_, reads_, target_channels_ / shape_.groups, deep ? 2 : kTileVectors);

    // With few pixels, packing counts, so the threads should share out the filter and not the map.
    const bool few_pixels = pixels < 512 * threads_;
    const int64_t panels = panels_.size();
    int64_t blocks = ceil_div(panels, std::max<int64_t>(1, kBlockFloats / (depth_ * panels_[0].width())));
    if (few_pixels && depth_ * target_channels_ > kBlockFloats / 8)
      blocks = std::min(panels, ceil_div(blocks, threads_) * threads_);
    for (int64_t i = 0; i < blocks; ++i)
      blocks_.push_back({split_at(panels, i, blocks), split_at(panels, i + 1, blocks)});

    const int64_t pixel_floats = source_channels_ * rows_.multiplier * columns_.multiplier + target_channels_ / blocks;
    // So that the classes at the border fill their tiles.
    const int64_t classes = rows_.classes.size() * columns_.classes.size();
    const int64_t least_pixels = depth_ < 128 ? 96 : std::clamp<int64_t>(32 * classes, 384, 4096);
    band_lines_ = std::min(lines, ceil_div(std::max(least_pixels, kBandFloats / pixel_floats), line_pixels));

    if (!few_pixels) {
      const int64_t wanted =
          std::max(ceil_div(std::clamp<int64_t>(pixels / least_pixels, threads_, 4 * threads_), blocks),
                   std::min<int64_t>(lines / band_lines_, 16 * threads_));
      parts_ = std::min(lines, ceil_div(wanted, threads_) * threads_);
      return;
    }
    constexpr int64_t kPackingPixels = 16;  // packing takes as long as this many pixels
    const auto cost = [&](int64_t parts) {
      return ceil_div(blocks * parts, threads_) * (ceil_div(lines, parts) * line_pixels + kPackingPixels);
    };
    parts_ = 1;
    for (int64_t parts = 2; parts <= std::min<int64_t>(lines, threads_); ++parts)
      if (cost(parts) < cost(parts_)) parts_ = parts;
  }

  // Each panel becomes (taps, channels read, panel). The gradient's filter is transposed and turned half a circle.
  void pack(const float* filter, const Block& block, float* packed) const {
    if (widening_.factor > 1) return pack_wide(filter, packed);
    const int64_t taps = shape_.R * shape_.S, K = shape_.K, group_inputs = shape_.group_inputs();
    for (int64_t i = block.begin; i < block.end; ++i) {
      const Panel& panel = panels_[i];
      if (!gradient_) {
        pack_panel(filter + panel.column, K, 1, depth_, panel.columns, packed);
      } else {
        const float* first = filter + panel.column % group_inputs * K + panel.channel;
        for (int64_t tap = 0; tap < taps; ++tap)
          pack_panel(first + (taps - 1 - tap) * group_inputs * K, 1, K, reads_, panel.columns,
                     packed + tap * reads_ * panel.width());
      }
      packed += depth_ * panel.width();
    }
  }

  // The wide filter is a single panel.
  void pack_wide(const float* filter, float* packed) const {
    const int64_t R = shape_.R, S = shape_.S, K = shape_.K, width = panels_[0].width(),
                  writes = gradient_ ? shape_.C : K;
    zero_floats(packed, depth_ * width);
    widening_.for_each_tap([&](int64_t pixel, int64_t s, int64_t wide_tap) {
      for (int64_t r = 0; r < R; ++r) {
        const float* from = filter + (gradient_ ? R * S - 1 - (r * S + s) : r * S + s) * shape_.C * K;
        float* to = packed + (r * columns_.taps + wide_tap) * reads_ * width + pixel * writes;
        gradient_ ? transpose_matrix(from, K, to, width, K, writes, false)
                  : copy_rows(from, K, to, width, reads_, writes);
      }
    });
  }

  // Lists the taps of a class. A row of taps is one run where it has a single step in both operands.
  void list_runs(const TapClass& row, const TapClass& column, Run* runs, Tile& tile) const {
    const bool adjacent = reads_ == source_channels_ && columns_.distance_step == 1;
    const bool merged = columns_.tap_step == 1 && (reads_ == 1 || adjacent) && column.taps;
    tile.a_step = reads_ == 1 ? columns_.distance_step * source_channels_ : 1;
    tile.length = merged ? column.taps * reads_ : reads_;
    tile.runs = runs;
    for (int64_t r = 0; r < row.taps; ++r) {
      for (int64_t s = 0; s < (merged ? 1 : column.taps); ++s) {
        const int64_t down = row.first_distance + r * rows_.distance_step;
        const int64_t across = column.first_distance + s * columns_.distance_step;
        const int64_t tap =
            (row.first_tap + r * rows_.tap_step) * columns_.taps + column.first_tap + s * columns_.tap_step;
        *runs++ = {(down * columns_.sources + across) * source_channels_, tap * reads_};
      }
    }
    tile.run_count = runs - tile.runs;
  }

  int64_t line_offset(int64_t line) const {
    const int64_t row = line / image_lines_ * rows_.targets + line % image_lines_ * rows_per_line_;
    return row * columns_.targets * target_channels_;
  }

  // Fetches the source and the target of the `count` lines from `begin` on, while the lines before them are computed.
  Lookahead look_ahead(const Data& data, const Block& block, int64_t begin, int64_t count) const {
    const int64_t end = std::min(begin + count, shape_.N * image_lines_);
    const Panel &first = panels_[block.begin], &last = panels_[block.end - 1];
    const int64_t tiles = (block.end - block.begin) * first.tiles(count * rows_per_line_ * columns_.targets);
    if (begin == end) return {};
    const auto source_pixel = [&](int64_t line) {
      const int64_t row = rows_.base(line % image_lines_ * rows_per_line_) + rows_.taps / 2 / rows_.divisor;
      return (line / image_lines_ * rows_.sources + std::clamp<int64_t>(row, 0, rows_.sources)) * columns_.sources;
    };
    const int64_t from = source_pixel(begin), reads = last.channel - first.channel + reads_;
    Lookahead ahead;
    if (rows_.taps >= rows_.multiplier)
      ahead.first = {data.source + from * source_channels_ + first.channel, source_pixel(end) - from, reads,
                     source_channels_, tiles};
    if (pool_ == FusedPool::None && data.addend != data.target)
      ahead.second = {(data.addend ? data.addend : data.target) + line_offset(begin) + first.column,
                      (end - begin) * columns_.targets, last.end() - first.column, target_channels_, tiles};
    return ahead;
  }

  void run_band(const Data& data, const Workspace& space, const Block& block, int64_t begin, int64_t end,
                bool last) const {
    const int64_t origin = line_offset(begin), pitch = columns_.targets * target_channels_;
    float* const band = pool_ == FusedPool::None ? data.target + origin : space.band;
    int64_t a_rows[kRowBatch], c_rows[kRowBatch], count = 0;
    Tile tile;
    tile.a_rows = a_rows, tile.c_rows = c_rows;
    epilogue_.set_clamp(tile);
    Lookahead ahead = last ? Lookahead() : look_ahead(data, block, end, end - begin);

    const auto flush = [&] {
      tile.b = space.packed;
      for (int64_t i = block.begin; i < block.end; ++i) {
        const Panel& panel = panels_[i];
        tile.a = data.source + panel.channel, tile.c = band + panel.column;
        tile.columns = panel.columns, tile.b_step = panel.width();
        if (data.scale) tile.scale = data.scale + panel.column;
        if (data.bias) tile.bias = data.bias + panel.column;
        if (data.addend) tile.addend = data.addend + origin + panel.column;
        multiply_rows(tile, count, ahead);
        tile.b += depth_ * panel.width();
      }
      count = 0;
    };

    const int64_t first_image = begin / image_lines_, last_image = (end - 1) / image_lines_;
    const int64_t first_row = begin % image_lines_ * rows_per_line_;
    const int64_t end_row = ((end - 1) % image_lines_ + 1) * rows_per_line_;
    const int64_t source_channels = source_channels_, target_channels = target_channels_;
    for (const TapClass& row_class : rows_.classes) {
      const std::vector<int64_t>& members = row_class.members;
      const auto from = std::lower_bound(members.begin(), members.end(), first_row);
      const auto to = std::lower_bound(members.begin(), members.end(), end_row);
      if (first_image == last_image && from == to) continue;
      for (const TapClass& column_class : columns_.classes) {
        list_runs(row_class, column_class, space.runs, tile);
        if (tile.run_count == 0 && data.addend == data.target) continue;
        for (int64_t n = first_image; n <= last_image; ++n) {
          for (auto row = n == first_image ? from : members.begin(); row != (n == last_image ? to : members.end());
               ++row) {
            const int64_t source = (n * rows_.sources + rows_.base(*row)) * columns_.sources * source_channels;
            const int64_t target = (n * rows_.targets + *row) * pitch - origin;
            const int64_t *const members = column_class.members.data(), *const bases = column_class.bases.data();
            for (int64_t first = 0, all = column_class.members.size(), taken; first < all; first += taken) {
              taken = std::min(all - first, kRowBatch - count);
              for (int64_t i = 0; i < taken; ++i) {
                a_rows[count + i] = source + bases[first + i] * source_channels;
                c_rows[count + i] = target + members[first + i] * target_channels;
              }
              if ((count += taken) == kRowBatch) flush();
            }
          }
        }
        if (count) flush();
      }
    }
    finish_band(data, band, block, begin, end);
  }

  // What the tiles cannot do in registers: a smooth activation, and the pool.
  void finish_band(const Data& data, float* band, const Block& block, int64_t begin, int64_t end) const {
    const int64_t first = panels_[block.begin].column, channels = panels_[block.end - 1].end() - first;
    const int64_t K = target_channels_, Q = columns_.targets;
    if (pool_ == FusedPool::None) return epilogue_.activate(band + first, (end - begin) * Q, channels, K);
    for (int64_t line = begin; line < end; ++line) {
      float* pair = band + line_offset(line) - line_offset(begin) + first;
      const int64_t at = line * (Q / 2) * K + first;
      for (int64_t row = 0; row < 2; ++row) epilogue_.activate(pair + row * Q * K, Q / 2 * 2, channels, K);
      pool_rows(pool_, pair, Q, channels, K, data.target + at, data.winners ? data.winners + at : nullptr);
    }
  }

  ConvShape shape_;
  bool gradient_;
  Epilogue epilogue_;
  FusedPool pool_;
  int64_t rows_per_line_;
  Widening widening_;
  Axis rows_, columns_;
  int64_t source_channels_, target_channels_;
  int64_t reads_;  // source channels that one target channel sees
  int64_t depth_, image_lines_;
  int threads_;
  std::vector<Panel> panels_;
  std::vector<Block> blocks_;
  int64_t parts_, band_lines_, packed_floats_, band_floats_, run_floats_;
};

Launch prepare_conv_forward(Call& call) {
  const ConvCall op(call, ConvPass::Forward);
  const ConvShape& shape = op.shape;
  if (op.dtype != DType::Float32 || shape.R * shape.S * shape.group_inputs() > kMaxDepth) return {};
  const Activation activation = parse_activation(call);
  if (Launch skipping = prepare_skipping_forward(call, op, activation)) return skipping;
  if (Launch depthwise = prepare_depthwise_forward(call, op, activation)) return depthwise;
  if (Launch batched = prepare_batched_forward(call, op, activation)) return batched;
  if (Launch thin = prepare_thin_forward(call, op, activation)) return thin;
  const Direct direct(shape, Mode::Forward, activation, threads_for(call, shape));
  call.scratch_bytes = direct.scratch_floats() * sizeof(float);
  return [=](const Frame& frame) {
    direct.run({frame.data<float>(op.input), frame.data<float>(op.filter), frame.data<float>(op.scale),
                frame.data<float>(op.bias), frame.data<float>(op.addend), frame.data<float>(op.output),
                frame.data<uint8_t>(op.winners)},
               static_cast<float*>(frame.scratch));
  };
}

Launch prepare_conv_input_grad(Call& call) {
  const ConvCall op(call, ConvPass::InputGrad);
  if (op.dtype != DType::Float32 || op.shape.R * op.shape.S * op.shape.group_outputs() > kMaxDepth) return {};
  if (Launch skipping = prepare_skipping_input_grad(call, op)) return skipping;
  if (Launch depthwise = prepare_depthwise_input_grad(call, op)) return depthwise;
  if (Launch batched = prepare_batched_input_grad(call, op)) return batched;
  if (Launch sparse = prepare_sparse_input_grad(call, op)) return sparse;
  const Unpooled unpooled(op);
  const Direct direct(unpooled.shape, Mode::Gradient, {}, threads_for(call, unpooled.shape));
  call.scratch_bytes = (direct.scratch_floats() + unpooled.scratch_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    float* const scratch = static_cast<float*>(frame.scratch);
    direct.run({unpooled.gradient(frame, scratch + direct.scratch_floats()), frame.data<float>(op.filter), nullptr,
                nullptr, frame.data<float>(op.addend), frame.data<float>(op.input), nullptr},
               scratch);
  };
}

}  // namespace

PYCONV_KERNEL(conv_forward, prepare_conv_forward);
PYCONV_KERNEL(conv_input_grad, prepare_conv_input_grad);

}  // namespace pyconv::PYCONV_TARGET
