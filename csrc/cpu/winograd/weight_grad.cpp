// Winograd convolution: the weight gradient.
//
// For each point, (input channels, tiles) * (tiles, output channels), a block of tiles at a time. Each block's products
// are transformed back at once, so the long sums are the size of the filter and their errors are not amplified.
// - With many tiles, each thread sums over its own, and the threads' sums are added in a fixed order. Where tiles
//   or memory are too few for that, several threads share a sum, and each takes a piece of the filter.
// - With many channels, the threads share each block of x, and each takes a part of the filter.
// The limit is the rate of multiply-adds; under about 128 channels the transforms count too.
#include <cmath>

#include "cpu/winograd/geometry.h"

namespace pyconv::PYCONV_TARGET::winograd {
namespace {

constexpr int64_t kMostSumFloats = 8 << 20;  // of all threads' own sums

// One run's memory.
struct Data {
  const float *x, *dy;
  const uint8_t* winners;
  float *dw, *dbias, *scratch;
  int64_t group = 0;
};

class WeightGrad {
 public:
  WeightGrad(const ConvShape& shape, const Algorithm& algorithm, const Tiling& tiling, int threads)
      : algorithm_(algorithm),
        x_(tiling.inputs, algorithm.data),
        dy_(tiling.outputs, algorithm.result),
        groups_(shape.groups),
        C_(shape.group_inputs()),
        K_(shape.group_outputs()),
        filter_floats_(shape.R * shape.S * C_ * shape.K),
        tiles_(tiling.inputs.grid.tiles()),
        threads_(useful_threads(shape, algorithm, tiling.inputs.grid, threads)),
        chunk_(even_part(C_, kBand, kLanes)),
        band_(shared_band(K_, threads_)) {
    const int64_t most_parts = std::max<int64_t>(1, std::min(tiles_ / 16, 1 + kMostSumFloats / filter_floats_));
    const bool filter_suffices = bands() * chunks() >= threads_;
    shares_x_ = filter_suffices ? tiles_ <= K_ * threads_ || most_parts < threads_ : most_parts == 1;
    if (!shares_x_) split_sums(most_parts);
    const int64_t planes = algorithm.data.planes();
    const int64_t most_tiles = shares_x_ || planes <= 36 ? 128 : 64;
    block_ = even_part(ceil_div(tiles_, parts_), most_tiles);
    product_ = {Planes(planes, block_, C_, chunk_), Planes::panels(algorithm.result.planes(), block_, band_),
                Planes(algorithm.filter.planes(), chunk_, band_, band_), true, true};
    own_floats_ = spaced(product_.b.floats + product_.c.floats + (shares_x_ ? 0 : product_.a.floats));
    sum_floats_ = spaced(round_up(filter_floats_ + shape.K, kLine));
  }

  size_t scratch_bytes() const {
    return (threads_ * own_floats_ + (shares_x_ ? product_.a.floats : (parts_ - 1) * sum_floats_)) * sizeof(float);
  }

  void run(Data data) const {
    if (!shares_x_) return run_with_own_sums(data);
    for (; data.group < groups_; ++data.group) run_with_shared_x(data);
  }

 private:
  // One thread's part of one block.
  struct Task {
    Range tiles, chunks, bands;
    Range next;  // tiles to fetch meanwhile
    bool accumulate;
  };

  int64_t bands() const { return ceil_div(K_, band_); }
  Range sources(const Data& data) const { return {data.group * C_, (data.group + 1) * C_}; }
  int64_t chunks() const { return ceil_div(C_, chunk_); }

  // Each part of the tiles has a sum to finish and add, and each piece of the filter transforms its tiles again.
  void split_sums(int64_t most_parts) {
    band_ = even_part(K_, kBand, kLanes);
    constexpr double kTransformChannels = 15, kSumTiles = 24;  // each costs as much as the products of so many
    double least = INFINITY;
    for (int64_t across = 1; across <= std::min<int64_t>(bands(), threads_); ++across) {
      for (int64_t down = 1; down <= std::min(chunks(), threads_ / across); ++down) {
        const int64_t parts = std::min(most_parts, threads_ / (across * down));
        const double rows = ceil_div(chunks(), down) * chunk_, columns = ceil_div(bands(), across) * band_;
        const double time = ceil_div(tiles_, parts) * (rows * columns + kTransformChannels * (rows + columns)) +
                            kSumTiles * rows * columns;
        if (time < least) least = time, parts_ = parts, chunk_pieces_ = down, band_pieces_ = across;
      }
    }
  }

  void run_with_shared_x(const Data& data) const {
    float* const inputs = data.scratch + threads_ * own_floats_;
    const int64_t parts = best_parts(bands(), chunks(), 0.25, threads_);
    for (int64_t first = 0; first < tiles_; first += block_) {
      const Range tiles = piece(first, block_, tiles_);
      x_.read_together(data.x, nullptr, tiles, sources(data), product_.a, inputs, threads_);
      for_each_task(parts * bands(), threads_, [&](int64_t task, int thread) {
        const int64_t band = task % bands();
        run_task(data, {tiles, share(chunks(), task / bands(), parts), {band, band + 1}, {}, first > 0}, inputs,
                 thread);
      });
    }
  }

  void run_with_own_sums(const Data& data) const {
    const auto sums_of = [&](int64_t part) { return data.scratch + threads_ * own_floats_ + (part - 1) * sum_floats_; };
    const int64_t pieces = chunk_pieces_ * band_pieces_;
    parallel(int(parts_ * pieces), [&](int thread, int) {
      const int64_t part = thread / pieces;
      Data sums = data;
      if (part) sums.dw = sums_of(part), sums.dbias = data.dbias ? sums.dw + filter_floats_ : nullptr;
      float* const inputs = data.scratch + thread * own_floats_ + product_.b.floats + product_.c.floats;
      const Range mine = share(tiles_, part, parts_), own_bands = share(bands(), thread % band_pieces_, band_pieces_);
      const Range own_chunks = share(chunks(), thread % pieces / band_pieces_, chunk_pieces_);
      for (int64_t first = mine.begin; first < mine.end; first += block_) {
        const Range tiles = piece(first, block_, mine.end), next = piece(tiles.end, block_, mine.end);
        for (sums.group = 0; sums.group < groups_; ++sums.group) {
          const Range group = sources(sums);
          const Range channels = piece(group.begin + own_chunks.begin * chunk_, length(own_chunks) * chunk_, group.end);
          x_.read(data.x, nullptr, tiles, channels, product_.a, inputs + own_chunks.begin * product_.a.chunk);
          run_task(sums, {tiles, own_chunks, own_bands, next, first > mine.begin}, inputs, thread);
        }
      }
    });
    parallel_for(filter_floats_, 8192 / parts_, [&](int64_t begin, int64_t end) {
      for (int64_t part = 1; part < parts_; ++part) add_floats(sums_of(part) + begin, data.dw + begin, end - begin);
    });
    for (int64_t part = 1; part < parts_ && data.dbias; ++part)
      add_floats(sums_of(part) + filter_floats_, data.dbias, groups_ * K_);
  }

  void run_task(const Data& data, const Task& task, const float* inputs, int thread) const {
    float* const outputs = data.scratch + thread * own_floats_;
    float* const products = outputs + product_.b.floats;
    const auto keep = [&](const float* from, float* to, int64_t count) {
      task.accumulate ? add_floats(from, to, count) : copy_floats(from, to, count);
    };
    const auto columns_of = [&](int64_t band) {
      return piece(data.group * K_ + band * band_, band_, (data.group + 1) * K_);
    };
    const int64_t steps = length(task.chunks) * algorithm_.points.size() * product_.steps(chunk_, band_);
    const int taps = algorithm_.filter.extent().area();

    Lookahead ahead;
    ahead.first = x_.map().lookahead(data.x, task.next, sources(data), length(task.bands) * steps);
    for (int64_t band = task.bands.begin; band < task.bands.end; ++band) {
      const Range columns = columns_of(band);
      const bool with_bias = data.dbias && task.chunks.begin == 0, last = band + 1 == bands();
      alignas(64) float bias[kBand] = {}, stage[kMaxTaps * kMaxTaps * kBand];
      dy_.read(data.dy, data.winners, task.tiles, columns, product_.b, outputs, with_bias ? bias : nullptr);
      if (with_bias) keep(bias, data.dbias + columns.begin, length(columns));

      ahead.second =
          dy_.map().lookahead(data.dy, last ? task.next : task.tiles, columns_of(last ? 0 : band + 1), steps);
      for (int64_t chunk = task.chunks.begin; chunk < task.chunks.end; ++chunk) {
        const Range rows = piece(chunk * chunk_, chunk_, C_);
        product_.run(algorithm_, length(rows), length(columns), length(task.tiles), inputs + chunk * product_.a.chunk,
                     outputs, products, false, ahead, [](int) {});
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          algorithm_.filter.contract(products + (row - rows.begin) * band_, product_.c.plane, length(columns), stage,
                                     algorithm_.filter.across.pixels * kBand);
          for (int tap = 0; tap < taps; ++tap) {
            keep(stage + tap * kBand, data.dw + (tap * C_ + row) * groups_ * K_ + columns.begin, length(columns));
          }
        }
      }
    }
  }

  Algorithm algorithm_;
  TileReader x_, dy_;
  int64_t groups_, C_, K_;  // the channels are those of one group
  int64_t filter_floats_, tiles_;
  int threads_;

  int64_t chunk_, band_, block_;  // the rows, columns and depth of one product
  bool shares_x_;
  int64_t parts_ = 1, chunk_pieces_ = 1, band_pieces_ = 1;  // of the tiles, and of the filter, where x is not shared
  Product product_;
  int64_t own_floats_, sum_floats_;
};

Launch prepare_weight_grad(Call& call) {
  const ConvCall conv(call, ConvPass::WeightGrad);
  const Algorithm algorithm = find_algorithm(call, conv, ConvPass::WeightGrad);
  const WeightGrad pass(conv.shape, algorithm, forward_tiling(conv.shape, algorithm, false), call.threads);
  call.scratch_bytes = pass.scratch_bytes();
  return [=](const Frame& frame) {
    pass.run({frame.data<float>(conv.input), frame.data<float>(conv.output), frame.data<uint8_t>(conv.winners),
              frame.data<float>(conv.filter), frame.data<float>(conv.bias), static_cast<float*>(frame.scratch)});
  };
}

}  // namespace

PYCONV_KERNEL(winograd_weight_grad, prepare_weight_grad);

}  // namespace pyconv::PYCONV_TARGET::winograd
