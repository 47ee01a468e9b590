// Winograd convolution with a filter in strips, which was transformed ahead.
//
// A thread transforms a block of tiles, passes it over a strip point by point, and transforms the products back. The
// limit is the rate of multiply-adds or, under about 16 tiles, memory; under about 128 channels the transforms count.
#include "cpu/strips/layout.h"
#include "cpu/winograd/geometry.h"

namespace pyconv::PYCONV_TARGET::strips {
namespace {

using namespace winograd;

constexpr int64_t kLeastBlock = 4, kMaxBlock = 32, kEnoughTiles = 20;

// One run's memory.
struct Data {
  const float *x, *strips;
  Target y;
  float* scratch;
};

class Winograd {
 public:
  Winograd(const ConvShape& s, const Layout& layout, const Algorithm& algorithm, const Tiling& tiling,
           const Activation& activation, int threads)
      : layout_(layout),
        algorithm_(algorithm),
        reader_(tiling.inputs, algorithm.data),
        writer_{tiling.outputs, algorithm.result, activation, s.P, s.Q},
        tiles_(tiling.inputs.grid.tiles()),
        threads_(useful_threads(s, algorithm, tiling.inputs.grid, threads)) {
    const int64_t unit = tiling.inputs.grid.square * tiling.inputs.grid.square;
    const int64_t groups = strip_groups(layout.count, tiles_, kEnoughTiles, threads_);
    // Each block fetches the filter again, so small ones are only for threads that would have no strip.
    const int64_t least = layout.count < threads_ ? kLeastBlock : kEnoughTiles / 2;
    const int64_t blocks = count_blocks(tiles_, least, kMaxBlock, layout.count, groups, threads_);
    block_ = round_up(ceil_div(tiles_, blocks), unit);
    pieces_ = list_pieces(ceil_div(tiles_, block_), layout.count, groups);
    inputs_ = Planes(algorithm.data.planes(), block_, s.C,
                     even_part(s.C, std::min<int64_t>(algorithm.depth, kShallow), kLanes));
    products_ = Planes(algorithm.result.planes(), block_, layout.width, layout.width);
    for (int64_t i = 0; i < block_; ++i) a_rows_.push_back(i * inputs_.width), c_rows_.push_back(i * layout.width);
  }

  size_t scratch_bytes() const { return threads_ * thread_floats() * sizeof(float); }

  void run(const Data& data) const {
    Tasks tasks(pieces_.size(), threads_);
    parallel(tasks.threads(), [&](int thread, int) {
      float *const inputs = data.scratch + thread * thread_floats(), *const products = inputs + inputs_.floats;
      for (int64_t task, transformed = -1; tasks.take(thread, task);) {
        const Piece now = pieces_[task], next = pieces_[(task + 1) % pieces_.size()];
        const Range tiles = piece(now.block * block_, block_, tiles_);
        const Range columns = layout_.columns(now.strip, writer_.map.channels);
        if (std::exchange(transformed, now.block) != now.block) {
          reader_.map().lookahead(data.x, tiles, {0, layout_.channels}, 1).step();
          reader_.read(data.x, nullptr, tiles, {0, layout_.channels}, inputs_, inputs);
        }
        multiply(data, inputs, tiles, now.strip, next.strip, products);
        writer_.write(products, products_, tiles, columns, data.y);
      }
    });
  }

 private:
  int64_t thread_floats() const {
    return thread_bytes((inputs_.floats + products_.floats) * sizeof(float)) / sizeof(float);
  }

  void multiply(const Data& data, const float* inputs, Range tiles, int64_t strip, int64_t next_strip,
                float* products) const {
    const int64_t depth = inputs_.width, points = algorithm_.points.size();
    const Range columns = layout_.columns(strip, writer_.map.channels);
    const auto slab = [&](int64_t of, int point, int64_t channel) {
      return layout_.slab(data.strips, of, algorithm_.points[point].b, channel, depth);
    };
    Sweep sweep;
    sweep.a_rows = a_rows_.data(), sweep.c_rows = c_rows_.data(), sweep.rows = length(tiles);
    sweep.width = layout_.width, sweep.columns = whole_vectors(length(columns));
    Prefetcher ahead =
        writer_.map.lookahead(data.y.data, tiles, columns, points * sweep_tiles(sweep.rows, sweep.columns));
    for (int point = 0; point < points; ++point) {
      const Point planes = algorithm_.points[point];
      sweep.a = inputs + planes.a * inputs_.plane, sweep.c = products + planes.c * products_.plane;
      for (int64_t channel = 0; channel < layout_.channels; channel += depth, sweep.a += inputs_.chunk) {
        sweep.b = slab(strip, point, channel), sweep.accumulate = channel || planes.adds;
        sweep.next = channel + depth < layout_.channels ? slab(strip, point, channel + depth)
                     : point + 1 < points               ? slab(strip, point + 1, 0)
                                                        : slab(next_strip, 0, 0);
        sweep.run(ahead);
      }
    }
  }

  Layout layout_;
  Algorithm algorithm_;
  TileReader reader_;
  TileWriter writer_;
  int64_t tiles_, block_;
  int threads_;
  Planes inputs_, products_;
  std::vector<int64_t> a_rows_, c_rows_;
  std::vector<Piece> pieces_;
};

Launch prepare_forward(Call& call) {
  const Layout layout(call);
  const ConvCall conv = layout.convolution(call);
  const Algorithm algorithm = find_algorithm(call, conv, ConvPass::Forward);
  call.require(layout.planes == algorithm.filter.planes(), "the strips must have a plane for each point");
  const Winograd pass(conv.shape, layout, algorithm, forward_tiling(conv.shape, algorithm, true),
                      parse_activation(call), call.threads);
  call.scratch_bytes = pass.scratch_bytes();
  return [=](const Frame& frame) {
    const Target y = {frame.data<float>(conv.output), nullptr, frame.data<float>(conv.scale),
                      frame.data<float>(conv.bias), frame.data<float>(conv.addend)};
    pass.run({frame.data<float>(conv.input), frame.data<float>(layout.operand), y, static_cast<float*>(frame.scratch)});
  };
}

// From strips of taps to strips of points.
Launch prepare_transform(Call& call) {
  const Layout taps(call);
  const Extent kernel = {Layout::kernel(call, 0), Layout::kernel(call, 1)};
  const Algorithm algorithm = find_forward_algorithm(call, kernel.rows, kernel.columns);
  const int64_t plane = taps.channels * taps.width;
  const Operand points = sized_tensor(call, "points", DType::Float32, taps.count * algorithm.filter.planes() * plane);
  call.require(taps.planes == algorithm.filter.extent().area(), "the strips must have a plane for each tap");
  return [=](const Frame& frame) {
    parallel_for(taps.count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) {
        const float* planes[kMaxTaps * kMaxTaps];
        for (int tap = 0; tap < taps.planes; ++tap)
          planes[tap] = frame.data<float>(taps.operand) + (strip * taps.planes + tap) * plane;
        algorithm.filter.expand(planes, 0, plane, frame.data<float>(points) + strip * algorithm.filter.planes() * plane,
                                plane);
      }
    });
  };
}

}  // namespace

PYCONV_KERNEL(winograd_forward_strips, prepare_forward);
PYCONV_KERNEL(winograd_transform_strips, prepare_transform);

}  // namespace pyconv::PYCONV_TARGET::strips
