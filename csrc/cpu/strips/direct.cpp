// Direct convolution with a filter in strips.
//
// A block of pixels passes over a strip tap by tap. Each tap takes only the pixels for which it meets the map, so
// padding is never multiplied, and a tap that meets nothing else is never loaded. The sums wait in the cache; those of
// a 1x1 filter go straight to y. A block that is largely zeros takes the sparse sweep, on two strips at once where it
// can. The limit is the rate of multiply-adds or, with few pixels, memory.
#include <cmath>

#include "cpu/epilogue.h"
#include "cpu/strips/layout.h"

namespace pyconv::PYCONV_TARGET::strips {
namespace {

constexpr int64_t kLeastBlock = 12, kMaxBlock = 208, kEnoughPixels = 48;
constexpr int64_t kFewPixels = 32;  // under these, memory is the limit
constexpr int64_t kDeep = 512;      // the depth of a slab otherwise

// One run's tensors.
struct Data {
  const float *x, *strips, *total, *scale, *bias, *addend;
  float* y;
};

// The pixels of a block that one tap serves.
struct TapRows {
  int64_t tap, count;
  int64_t sources[kMaxBlock], sums[kMaxBlock];
};

// One thread's part of the scratch. A TapRows for each tap follows it.
struct alignas(64) Workspace {
  float sums[kMaxBlock * 2 * kPanel];
  int64_t targets[kMaxBlock];  // in the map before pooling
  int64_t first, pixels, taps;

  TapRows* rows() { return reinterpret_cast<TapRows*>(this + 1); }
};

class Direct {
 public:
  Direct(const ConvShape& s, const Layout& layout, const Activation& activation, const Call& call)
      : shape_(s),
        layout_(layout),
        activation_(activation),
        side_(s.pool == FusedPool::None ? 1 : 2),
        stored_(s.N * s.stored_rows() * s.stored_columns()),
        depth_(ceil_div(s.C, ceil_div(s.C, s.N * s.P * s.Q < kFewPixels ? kShallow : kDeep))),
        pointwise_(s.R * s.S == 1 && side_ == 1 && s.rows.padding == 0 && s.columns.padding == 0 &&
                   s.rows.input(s.P - 1, 0) < s.H && s.columns.input(s.Q - 1, 0) < s.W) {
    const int64_t pixels = stored_ * side_ * side_;
    threads_ = threads_for(call, double(std::max(pixels, kFewPixels)) * layout.operand.size());
    may_skip_ = kSkipsZeros && layout.width == kPanel && s.K % kPanel == 0 && s.C % kWord == 0 && pixels >= kFewPixels;
    span_ = may_skip_ && layout.count % 2 == 0 ? 2 : 1;
    const int64_t spans = layout.count / span_, groups = strip_groups(spans, pixels, kEnoughPixels, threads_);
    blocks_ = count_blocks(pixels, kLeastBlock, kMaxBlock, spans, groups, threads_);
    pieces_ = list_pieces(blocks_, spans, groups);
  }

  size_t scratch_bytes() const { return threads_ * own_bytes(); }

  void run(const Data& data, char* scratch) const {
    Tasks tasks(pieces_.size(), threads_);
    parallel(tasks.threads(), [&](int thread, int) {
      Workspace& space = *reinterpret_cast<Workspace*>(scratch + thread * own_bytes());
      bool sparse = false;
      for (int64_t task, listed = -1; tasks.take(thread, task);) {
        const Piece piece = pieces_[task];
        if (std::exchange(listed, piece.block) != piece.block)
          list_rows(piece.block, space), sparse = is_sparse(data, space);
        const int64_t end = (piece.strip + 1) * span_, after = pieces_[(task + 1) % pieces_.size()].strip * span_;
        for (int64_t strip = end - span_, count = sparse ? span_ : 1; strip < end; strip += count)
          run_strips(data, {strip, strip + count}, strip + count < end ? strip + count : after, sparse, space);
      }
    });
  }

 private:
  int64_t own_bytes() const { return thread_bytes(sizeof(Workspace) + layout_.planes * sizeof(TapRows)); }

  // Whether a sample of the block's inputs has so many zeros that skipping them pays. An infinite weight times
  // zero must still give NaN.
  bool is_sparse(const Data& data, Workspace& space) const {
    if (!may_skip_ || !space.taps || !std::isfinite(*data.total)) return false;
    const TapRows& rows = space.rows()[space.taps / 2];
    constexpr int64_t kSamples = 8;
    int64_t found = 0;
    for (int64_t i = 0; i < kSamples; ++i) {
      const int64_t channel = (shape_.C - kWord) * i / (kSamples - 1);
      found += __builtin_popcountll(nonzeros(data.x + rows.sources[rows.count * i / kSamples] + channel));
    }
    return found < (span_ == 1 ? 0.6 : 0.7) * kSamples * kWord;
  }

  // Under a pool, the pixels of each window are neighbours in the block.
  void list_rows(int64_t block, Workspace& space) const {
    const ConvShape s = shape_;
    const int64_t side = side_, width = span_ * layout_.width, height = s.stored_rows(), length = s.stored_columns();
    const int64_t first = split_at(stored_, block, blocks_), end = split_at(stored_, block + 1, blocks_);
    int64_t tops[kMaxBlock], lefts[kMaxBlock], corners[kMaxBlock], pixels = 0;
    int64_t n = first / length / height, row = first / length % height, column = first % length;
    for (int64_t at = first; at < end; ++at) {
      for (int corner = 0; corner < side * side; ++corner, ++pixels) {
        const int64_t p = row * side + corner / 2, q = column * side + corner % 2;
        tops[pixels] = s.rows.input(p, 0), lefts[pixels] = s.columns.input(q, 0);
        corners[pixels] = ((n * s.H + tops[pixels]) * s.W + lefts[pixels]) * s.C;
        space.targets[pixels] = ((n * s.P + p) * s.Q + q) * s.K;
      }
      if (++column == length && (column = 0, ++row == height)) row = 0, ++n;
    }
    space.first = first, space.pixels = pixels, space.taps = 0;
    for (int64_t tap = 0; tap < s.R * s.S; ++tap) {
      TapRows& rows = space.rows()[space.taps];
      const int64_t down = tap / s.S * s.rows.dilation, across = tap % s.S * s.columns.dilation;
      int64_t count = 0;
      for (int64_t i = 0; i < pixels; ++i) {
        rows.sources[count] = corners[i] + (down * s.W + across) * s.C, rows.sums[count] = i * width;
        count += uint64_t(tops[i] + down) < uint64_t(s.H) && uint64_t(lefts[i] + across) < uint64_t(s.W);
      }
      rows.tap = tap, rows.count = count, space.taps += count > 0;
    }
  }

  void run_strips(const Data& data, Range strips, int64_t next_strip, bool sparse, Workspace& space) const {
    const int64_t strip = strips.begin, depth = sparse ? kWord : depth_;
    const Range columns = {strip * layout_.width, layout_.columns(strips.end - 1, shape_.K).end};
    Prefetcher nothing;  // the processor itself follows the rows of x
    const Epilogue epilogue(activation_);
    Sweep sweep;
    sweep.width = layout_.width, sweep.columns = columns.end - columns.begin;
    sweep.c = pointwise_ ? data.y + columns.begin : space.sums;
    if (!pointwise_) zero_floats(space.sums, space.pixels * span_ * layout_.width);
    const TapRows *const first = space.rows(), *const end = first + space.taps;
    for (const TapRows* rows = first; rows != end; ++rows) {
      sweep.rows = rows->count, sweep.a_rows = rows->sources, sweep.c_rows = pointwise_ ? space.targets : rows->sums;
      for (int64_t channel = 0; channel < shape_.C; channel += depth) {
        const bool last = channel + depth >= shape_.C;
        sweep.a = data.x + channel, sweep.b = layout_.slab(data.strips, strip, rows->tap, channel, depth);
        sweep.next = !last             ? layout_.slab(data.strips, strip, rows->tap, channel + depth, depth)
                     : rows + 1 != end ? layout_.slab(data.strips, strip, rows[1].tap, 0, depth)
                                       : layout_.slab(data.strips, next_strip, first->tap, 0, depth);
        sweep.accumulate = !pointwise_ || channel;
        if (pointwise_ && last) {
          if (data.scale) sweep.scale = data.scale + columns.begin;
          if (data.bias) sweep.bias = data.bias + columns.begin;
          if (data.addend) sweep.addend = data.addend + columns.begin;
          epilogue.set_clamp(sweep);
        }
        sparse ? sweep.run_sparse(layout_.planes * shape_.C * kPanel) : sweep.run(nothing);
      }
    }
    if (!pointwise_) return finish(data, columns, space);
    epilogue.activate(sweep.c + space.targets[0], space.pixels, sweep.columns, shape_.K);
  }

  // Takes the sums through the epilogue to y.
  void finish(const Data& data, Range columns, Workspace& space) const {
    const int64_t width = span_ * layout_.width, count = columns.end - columns.begin, pixels = space.pixels,
                  K = shape_.K;
    float* const sums = space.sums;
    for_vectors(0, count, [&](int64_t j, int lanes) {
      const Vec scale = data.scale ? load(data.scale + columns.begin + j, lanes) : splat(1);
      const Vec bias = data.bias ? load(data.bias + columns.begin + j, lanes) : Vec{};
      for (int64_t i = 0; i < pixels; ++i) {
        Vec value = fma(load(sums + i * width + j), scale, bias);
        if (data.addend) value += load(data.addend + space.targets[i] + columns.begin + j, lanes);
        store(sums + i * width + j, value);
      }
    });
    activate_rows(activation_, sums, pixels, count, width);
    float* const y = data.y + space.first * K + columns.begin;
    if (side_ == 1) return copy_rows(sums, width, y, K, pixels, count);
    for (int64_t i = 0; i < pixels / 4; ++i)
      pool_rows(shape_.pool, sums + 4 * i * width, 2, count, width, y + i * K, nullptr);
  }

  ConvShape shape_;
  Layout layout_;
  Activation activation_;
  int64_t side_, stored_;  // of the pool's window; pixels of y
  int64_t depth_;          // of a slab
  bool pointwise_;         // each pixel of y is one pixel of x times the filter
  int threads_;
  bool may_skip_;  // zeros of x
  int64_t span_;   // strips in a piece
  int64_t blocks_;
  std::vector<Piece> pieces_;
};

Launch prepare_forward(Call& call) {
  const Layout layout(call);
  const ConvCall conv = layout.convolution(call);
  call.require(layout.planes == conv.shape.R * conv.shape.S, "the strips must have a plane for each tap");
  const Operand total = sized_tensor(call, "total", DType::Float32, 1);
  const Direct direct(conv.shape, layout, parse_activation(call), call);
  call.scratch_bytes = direct.scratch_bytes();
  return [=](const Frame& frame) {
    direct.run({frame.data<float>(conv.input), frame.data<float>(layout.operand), frame.data<float>(total),
                frame.data<float>(conv.scale), frame.data<float>(conv.bias), frame.data<float>(conv.addend),
                frame.data<float>(conv.output)},
               static_cast<char*>(frame.scratch));
  };
}

}  // namespace

PYCONV_KERNEL(conv_forward_strips, prepare_forward);

}  // namespace pyconv::PYCONV_TARGET::strips
