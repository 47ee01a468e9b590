// Winograd convolution: the forward pass, and the input gradient as a forward pass with the filter turned round.
//
// For each point, (tiles, channels read) * (channels read, channels written). One operand is transformed once, by all
// threads together; the other is transformed piece by piece, by the thread that is about to multiply it:
// - With many tiles the filter is shared, and each thread takes small blocks of tiles from x to y within its cache.
// - With many channels the tiles are shared, and each thread takes some of the channels written. The transformed
//   filter, several times the size of the filter itself, then never reaches memory.
// The limit is the rate of multiply-adds; under about 128 channels the transforms count too.
#include "cpu/winograd/geometry.h"

namespace pyconv::PYCONV_TARGET::winograd {
namespace {

constexpr int64_t kSharedFloats = 3 << 20;  // the shared operand should stay in the last-level cache
constexpr int64_t kCopiedFloats =
    192 << 10;  // a smaller filter is cheaper to transform again than to pass between cores
constexpr int64_t kPackedRows = 64;

// One run's memory.
struct Data {
  const float *source, *filter;
  const uint8_t* source_winners;
  Target target;
  float* scratch;
  int64_t group = 0;
};

class Forward {
 public:
  Forward(const ConvShape& shape, const Algorithm& algorithm, const Tiling& tiling, bool gradient,
          const Activation& activation, int threads)
      : algorithm_(algorithm),
        reader_(tiling.inputs, algorithm.data),
        writer_{tiling.outputs, algorithm.result, activation, gradient ? shape.H : shape.P,
                gradient ? shape.W : shape.Q},
        gradient_(gradient),
        groups_(shape.groups),
        reads_(tiling.inputs.channels / groups_),
        writes_(tiling.outputs.channels / groups_),
        tiles_(tiling.inputs.grid.tiles()),
        unit_(tiling.inputs.grid.square * tiling.inputs.grid.square),
        threads_(useful_threads(shape, algorithm, tiling.inputs.grid, threads)) {
    const int64_t planes = algorithm.data.planes();
    const int64_t filter_floats = algorithm.filter.planes() * reads_ * writes_;
    shares_filter_ = tiles_ * planes * reads_ >= 2 * filter_floats && filter_floats <= kSharedFloats;
    int64_t most_depth = 256;
    if (shares_filter_) {
      band_ = even_part(writes_, kBand, kLanes);
      // A filter from beyond the L2 cache wants long blocks, and one within it the room that short ones leave.
      const bool crowded = filter_floats <= kCopiedFloats && planes * reads_ > 1024;
      const int64_t most_tiles = filter_floats > (1 << 20) ? 48
                                 : crowded ? 2 * tile_rows(std::min<int64_t>(vectors_for(band_), kTileVectors))
                                           : 24;
      blocks_ = std::min(tiles_ / unit_, round_up(ceil_div(tiles_, most_tiles), threads_));
      block_ = ceil_div(tiles_ / unit_, blocks_) * unit_;
      copies_ = filter_floats <= kCopiedFloats ? threads_ : 1;
    } else {
      band_ = shared_band(writes_, threads_);
      const int64_t parts = best_parts(bands(), std::min<int64_t>(tiles_, 128), 12, threads_);
      round_ = even_part(tiles_, std::clamp<int64_t>(kSharedFloats / (planes * reads_), 64, 128 * parts), unit_);
      block_ = round_up(ceil_div(round_, parts), unit_);
      // With few tiles it is the filter that must stay near the core.
      most_depth = std::min<int64_t>(most_depth, round_up(2 * block_, 32));
    }
    depth_ = even_part(reads_, most_depth, kLanes);
    // A block of many planes leaves the filter little of the L2 cache.
    const bool streams = filter_floats > (planes > 64 ? 100 << 10 : 1 << 20);
    product_ = {Planes(planes, shares_filter_ ? block_ : round_, reads_, depth_),
                Planes::panels(algorithm.filter.planes(), depth_, band_),
                Planes(algorithm.result.planes(), block_, band_, band_), false, streams};
    shared_floats_ = spaced(shares_filter_ ? bands() * chunks() * product_.b.floats : product_.a.floats);
    packed_floats_ = algorithm.filter.extent().area() * kPackedRows * kBand;
    own_floats_ = spaced(packed_floats_ + product_.c.floats + (shares_filter_ ? product_.a : product_.b).floats);
  }

  size_t scratch_bytes() const { return (copies_ * shared_floats_ + threads_ * own_floats_) * sizeof(float); }

  void run(Data data) const {
    for (; data.group < groups_; ++data.group, data.filter += gradient_ ? reads_ : writes_) {
      shares_filter_ ? run_with_shared_filter(data) : run_with_shared_tiles(data);
    }
  }

 private:
  // One thread's part of the scratch.
  struct Own {
    float *packed, *products, *operand;
  };

  Own own(const Data& data, int thread) const {
    float* packed = data.scratch + copies_ * shared_floats_ + thread * own_floats_;
    return {packed, packed + packed_floats_, packed + packed_floats_ + product_.c.floats};
  }

  int64_t bands() const { return ceil_div(writes_, band_); }
  int64_t chunks() const { return ceil_div(reads_, depth_); }

  Range columns_of(int64_t band) const { return piece(band * band_, band_, writes_); }
  Range sources(const Data& data) const { return {data.group * reads_, (data.group + 1) * reads_}; }
  Range targets(const Data& data, int64_t band) const {
    return piece(data.group * writes_ + band * band_, band_, (data.group + 1) * writes_);
  }
  int64_t filter_pitch() const { return groups_ * (gradient_ ? reads_ : writes_); }
  Range rows_of(int64_t chunk) const { return piece(chunk * depth_, depth_, reads_); }

  Range tiles_of(int64_t block) const {
    const auto start = [&](int64_t i) { return split_at(tiles_ / unit_, std::min(i, blocks_), blocks_) * unit_; };
    return {start(block), start(block + 1)};
  }

  // `part` counts the rows of all bands.
  void transform_rows(const Data& data, Range part, int thread, float* filter) const {
    for (int64_t at = part.begin, rows; at < part.end; at += rows) {
      const int64_t band = at / reads_, row = at % reads_;
      rows = std::min({part.end - at, reads_ - row, depth_ - row % depth_});
      float* to = filter + (band * chunks() + row / depth_) * product_.b.floats;
      transform_filter(data.filter, {row, row + rows}, columns_of(band), own(data, thread).packed,
                       to + row % depth_ * product_.b.width);
    }
  }

  void run_with_shared_filter(const Data& data) const {
    if (copies_ == 1) {
      parallel(threads_, [&](int thread, int threads) {
        transform_rows(data, share(bands() * reads_, thread, threads), thread, data.scratch);
      });
    }
    Tasks tasks(blocks_, threads_);
    parallel(tasks.threads(), [&](int thread, int) {
      float* const filter = data.scratch + thread % copies_ * shared_floats_;
      bool ready = copies_ == 1;
      for (int64_t block; tasks.take(thread, block); ready = true) {
        if (!ready) transform_rows(data, {0, bands() * reads_}, thread, filter);
        run_block(data, block, !tasks.ends_share(block), filter, own(data, thread));
      }
    });
  }

  void run_block(const Data& data, int64_t block, bool fetches_next, const float* filter, const Own& space) const {
    const Range tiles = tiles_of(block);
    reader_.read(data.source, data.source_winners, tiles, sources(data), product_.a, space.operand);
    const int64_t steps = chunks() * algorithm_.points.size() * product_.steps(length(tiles), band_);
    Lookahead ahead;
    if (fetches_next)
      ahead.first = reader_.map().lookahead(data.source, tiles_of(block + 1), sources(data), bands() * steps);
    for (int64_t band = 0; band < bands(); ++band) {
      ahead.second = writer_.map.lookahead(data.target.data, tiles, targets(data, band), steps);
      for (int64_t chunk = 0; chunk < chunks(); ++chunk) {
        product_.run(algorithm_, length(tiles), length(columns_of(band)), length(rows_of(chunk)),
                     space.operand + chunk * product_.a.chunk, filter + (band * chunks() + chunk) * product_.b.floats,
                     space.products, chunk > 0, ahead, [](int) {});
      }
      writer_.write(space.products, product_.c, tiles, targets(data, band), data.target);
    }
  }

  void run_with_shared_tiles(const Data& data) const {
    for (int64_t first = 0; first < tiles_; first += round_) {
      const Range round = piece(first, round_, tiles_);
      reader_.read_together(data.source, data.source_winners, round, sources(data), product_.a, data.scratch, threads_);
      for_each_task(ceil_div(length(round), block_) * bands(), threads_, [&](int64_t task, int thread) {
        const Own space = own(data, thread);
        const int64_t band = task % bands(), row = task / bands() * block_;
        const Range tiles = piece(first + row, block_, round.end);
        const int64_t steps = product_.steps(length(tiles), band_);
        Lookahead ahead;
        for (int64_t chunk = 0; chunk < chunks(); ++chunk) {
          transform_filter(data.filter, rows_of(chunk), columns_of(band), space.packed, space.operand);
          const bool last = chunk + 1 == chunks();
          const Range next_rows = rows_of(last ? 0 : chunk + 1), next_columns = columns_of((band + last) % bands());
          product_.run(algorithm_, length(tiles), length(columns_of(band)), length(rows_of(chunk)),
                       data.scratch + chunk * product_.a.chunk + row * product_.a.width, space.operand, space.products,
                       chunk > 0, ahead, [&](int point) {
                         ahead.first = filter_lookahead(data.filter, next_rows, next_columns, point, steps);
                       });
        }
        writer_.write(space.products, product_.c, tiles, targets(data, band), data.target);
      });
    }
  }

  // Fetches one point's share of what transform_filter() will read.
  Prefetcher filter_lookahead(const float* filter, Range rows, Range columns, int point, int64_t steps) const {
    const int taps = algorithm_.filter.extent().area(), parts = algorithm_.points.size() / taps;
    if (point >= parts * taps) return {};
    const Range lines = gradient_ ? columns : rows, within = gradient_ ? rows : columns;
    const Range part = share(length(lines), point / taps, parts);
    const int64_t pitch = filter_pitch();
    filter += point % taps * groups_ * reads_ * writes_ + (lines.begin + part.begin) * pitch + within.begin;
    return Prefetcher(filter, length(part), length(within), pitch, steps);
  }

  // Transforms the filter between the channels `rows` and `columns`. The gradient's is transposed and turned half a
  // circle, by way of `packed`, and so is one whose rows end inside a vector.
  void transform_filter(const float* filter, Range rows, Range columns, float* packed, float* to) const {
    const int taps = algorithm_.filter.extent().area();
    const int64_t width = length(columns), row_step = gradient_ ? 1 : filter_pitch(),
                  column_step = gradient_ ? filter_pitch() : 1;
    const bool packs = gradient_ || width % kLanes;
    const int64_t pitch = packs ? round_up(width, kLanes) : filter_pitch();
    const Planes& planes = product_.b;
    const float* pixels[kMaxTaps * kMaxTaps];
    for (int64_t first = rows.begin; first < rows.end; first += kPackedRows) {
      const int64_t count = std::min(kPackedRows, rows.end - first);
      for (int tap = 0; tap < taps; ++tap) {
        const float* from = filter + (gradient_ ? taps - 1 - tap : tap) * groups_ * reads_ * writes_;
        from += first * row_step + columns.begin * column_step;
        float* copy = packed + tap * kPackedRows * kBand;
        if (packs) pack_panel(from, row_step, column_step, count, width, copy);
        pixels[tap] = packs ? copy : from;
      }
      for (int64_t row = 0; row < count; ++row, to += planes.width) {
        float* panel = to;
        for (int64_t c = 0; c < width; c += planes.width, panel += planes.chunk) {
          algorithm_.filter.expand(pixels, row * pitch + c, std::min(planes.width, width - c), panel, planes.plane);
        }
      }
    }
  }

  Algorithm algorithm_;
  TileReader reader_;
  TileWriter writer_;
  bool gradient_;
  int64_t groups_, reads_, writes_;  // the channels are those of one group
  int64_t tiles_, unit_;             // ranges of tiles are whole units
  int threads_;

  bool shares_filter_;
  int64_t block_, depth_, band_;     // the rows, depth and columns of one product
  int64_t round_ = 0;                // tiles that are shared at a time
  int64_t blocks_ = 0, copies_ = 1;  // of tiles, and of the filter, where that is shared
  Product product_;
  int64_t shared_floats_, packed_floats_, own_floats_;
};

Launch prepare_forward(Call& call) {
  const ConvCall conv(call, ConvPass::Forward);
  const Algorithm algorithm = find_algorithm(call, conv, ConvPass::Forward);
  const Forward pass(conv.shape, algorithm, forward_tiling(conv.shape, algorithm, true), false, parse_activation(call),
                     call.threads);
  call.scratch_bytes = pass.scratch_bytes();
  return [=](const Frame& frame) {
    const Target y = {frame.data<float>(conv.output), frame.data<uint8_t>(conv.winners), frame.data<float>(conv.scale),
                      frame.data<float>(conv.bias), frame.data<float>(conv.addend)};
    pass.run({frame.data<float>(conv.input), frame.data<float>(conv.filter), nullptr, y,
              static_cast<float*>(frame.scratch)});
  };
}

Launch prepare_input_grad(Call& call) {
  const ConvCall conv(call, ConvPass::InputGrad);
  const Algorithm algorithm = find_algorithm(call, conv, ConvPass::InputGrad);
  const Forward pass(conv.shape, algorithm, input_grad_tiling(conv.shape, algorithm), true, {}, call.threads);
  call.scratch_bytes = pass.scratch_bytes();
  return [=](const Frame& frame) {
    const Target dx = {frame.data<float>(conv.input), nullptr, nullptr, nullptr, frame.data<float>(conv.addend)};
    pass.run({frame.data<float>(conv.output), frame.data<float>(conv.filter), frame.data<uint8_t>(conv.winners), dx,
              static_cast<float*>(frame.scratch)});
  };
}

}  // namespace

PYCONV_KERNEL(winograd_forward, prepare_forward);
PYCONV_KERNEL(winograd_input_grad, prepare_input_grad);

}  // namespace pyconv::PYCONV_TARGET::winograd
