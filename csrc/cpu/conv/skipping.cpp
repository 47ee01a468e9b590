// Half of what a ReLU leaves is zeros, and a layer that writes many channels gains by skipping them one by one. Each
// pass packs one slab of its dense operand at a time and takes a few hundred rows of the sparse one past it (see
// slab.h), so no filter is ever packed whole. Slabs' sums are added in a fixed order.
#include "cpu/conv/skipping.h"

#include "cpu/conv/panels.h"
#include "cpu/conv/slab.h"
#include "cpu/conv/sums.h"
#include "cpu/conv/widening.h"
#include "cpu/epilogue.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kBlockPixels = 320;
constexpr int64_t kBlockSums = 100 << 10;  // floats of a weight gradient that a task keeps in its cache

bool suits(const Call& call, const ConvShape& shape) {
  const bool short_sums = shape.R * shape.S * ceil_div(std::max(shape.C, shape.K), kLeastSlabDepth) <= kLongestSum;
  return call.has("skip_zeros") && call.integer("skip_zeros") && shape.groups == 1 && shape.pool == FusedPool::None &&
         short_sums;
}

uint64_t all_bits(int64_t count) { return ~uint64_t(0) >> (64 - count); }

// A source map as one pass reads it.
struct Source {
  Reading rows, columns;
  int64_t height, width, channels;

  // The targets of one phase of a strided gradient, which all use the same taps. Other passes have a single phase.
  struct Phase {
    int64_t top, left, rows, columns;
  };

  Phase phase(int64_t index) const {
    const int64_t top = index / columns.divisor, left = index % columns.divisor;
    return {top, left, ceil_div(rows.targets - top, rows.divisor), ceil_div(columns.targets - left, columns.divisor)};
  }

  bool uses(const Phase& phase, int64_t tap) const {
    return rows.numerator(phase.top, tap / columns.taps) % rows.divisor == 0 &&
           columns.numerator(phase.left, tap % columns.taps) % columns.divisor == 0;
  }

  // Calls body(i, image, row, column) for the `count` pixels of a phase from `first` on.
  template <class Body>
  static void for_each_pixel(const Phase& phase, int64_t first, int64_t count, const Body& body) {
    int64_t column = first % phase.columns, row = first / phase.columns % phase.rows,
            image = first / phase.columns / phase.rows;
    for (int64_t i = 0; i < count; ++i) {
      body(i, image, row, column);
      if (++column < phase.columns) continue;
      column = 0;
      if (++row == phase.rows) row = 0, ++image;
    }
  }

  // Where those pixels read with a tap that they use, or -1 in the padding.
  void list(const Phase& phase, int64_t first, int64_t count, int64_t tap, int64_t* __restrict offsets) const {
    const int64_t top = rows.numerator(phase.top, tap / columns.taps) / rows.divisor;
    const int64_t left = columns.numerator(phase.left, tap % columns.taps) / columns.divisor;
    for_each_pixel(phase, first, count, [&](int64_t i, int64_t image, int64_t row, int64_t column) {
      const int64_t h = top + row * rows.multiplier, w = left + column * columns.multiplier;
      const bool inside = uint64_t(h) < uint64_t(height) && uint64_t(w) < uint64_t(width);
      offsets[i] = inside ? ((image * height + h) * width + w) * channels : -1;
    });
  }
};

Source source_of(const ConvShape& s, bool backward) {
  if (backward) return {Reading::backward(s.H, s.R, s.rows), Reading::backward(s.W, s.S, s.columns), s.P, s.Q, s.K};
  return {Reading::forward(s.P, s.R, s.rows), Reading::forward(s.Q, s.S, s.columns), s.H, s.W, s.C};
}

// One run's tensors, in the forward pass or the input gradient.
struct Data {
  const float *source, *filter, *scale, *bias, *addend;
  float* target;
};

// Rows are target pixels, and a slab is some channels of one tap. A task is one panel of one block of pixels.
class Convolution {
 public:
  Convolution(const ConvShape& shape, bool backward, const Activation& activation, int threads)
      : source_(source_of(shape, backward)),
        backward_(backward),
        epilogue_(activation),
        writes_(backward ? shape.C : shape.K),
        panels_(split_panels(shape, source_.channels, writes_, kSlabVectors)),
        threads_(threads) {
    for (int64_t index = 0; index < source_.rows.divisor * source_.columns.divisor; ++index) {
      const Source::Phase phase = source_.phase(index);
      const int64_t pixels = shape.N * phase.rows * phase.columns;
      int64_t count = ceil_div(pixels, kBlockPixels);
      while (count * panels_.size() % threads && pixels >= 48 * (count + 1)) ++count;
      for (int64_t i = 0; i < count; ++i)
        blocks_.push_back({phase, split_at(pixels, i, count), split_at(pixels, i + 1, count), double(i) / count});
    }
    // Phases read the same source and write the same lines, so they take turns.
    std::stable_sort(blocks_.begin(), blocks_.end(), [](const Block& a, const Block& b) { return a.place < b.place; });
  }

  int64_t scratch_floats() const { return threads_ * kThreadFloats; }

  void run(const Data& data, float* scratch) const {
    for_each_task(blocks_.size() * panels_.size(), threads_, [&](int64_t task, int thread) {
      run_task(data, blocks_[task / panels_.size()], task % panels_.size(), scratch + thread * kThreadFloats);
    });
  }

 private:
  static constexpr int64_t kThreadFloats = spaced(kSlabFloats + kBlockPixels * kSlabVectors * kLanes);

  struct Block {
    Source::Phase phase;
    int64_t begin, end;
    double place;
  };

  int64_t taps() const { return source_.rows.taps * source_.columns.taps; }

  // The gradient's filter is transposed and turned half a circle.
  const float* weights(const float* filter, int64_t tap, int64_t channel, const Panel& panel) const {
    if (backward_) return filter + ((taps() - 1 - tap) * writes_ + panel.column) * source_.channels + channel;
    return filter + (tap * source_.channels + channel) * writes_ + panel.column;
  }

  void run_task(const Data& data, const Block& block, int64_t panel_index, float* scratch) const {
    const Panel& panel = panels_[panel_index];
    const int64_t pixels = block.end - block.begin, reads = source_.channels, width = panel.width();
    const int64_t slices = ceil_div(reads, slab_depth(width));
    float *const packed = scratch, *const sums = scratch + kSlabFloats;
    int64_t targets[kBlockPixels + kTargetLead], sources[kBlockPixels + kSlabRows];
    Source::for_each_pixel(
        block.phase, block.begin, pixels + kTargetLead, [&](int64_t i, int64_t image, int64_t row, int64_t column) {
          const int64_t h = block.phase.top + row * source_.rows.divisor,
                        w = block.phase.left + column * source_.columns.divisor;
          targets[i] = ((image * source_.rows.targets + h) * source_.columns.targets + w) * writes_ + panel.column;
        });
    const auto next_tap = [&](int64_t tap) {
      while (tap < taps() && !source_.uses(block.phase, tap)) ++tap;
      return tap;
    };

    Slab slab;
    slab.columns = panel.columns, slab.interleaved = false, slab.b = packed, slab.first = true,
    slab.addend = data.addend;
    if (data.scale) slab.scale = data.scale + panel.column;
    if (data.bias) slab.bias = data.bias + panel.column;
    epilogue_.set_clamp(slab);
    const auto pass = [&](int64_t channel, int depth, bool skips) {
      const float* const source = data.source + channel;
      for (int64_t first = 0; first < pixels; first += kSlabRows) {
        slab.rows = std::min<int64_t>(kSlabRows, pixels - first);
        for (int i = 0; i < slab.rows; ++i) {
          const int64_t at = sources[first + i], next = sources[first + i + slab.rows];
          slab.a[i] = source + std::max<int64_t>(at, 0);
          slab.masks[i] = at < 0 ? 0 : skips ? nonzero_bits(slab.a[i], depth) : all_bits(depth);
          PYCONV_EACH(j, kSlabFetches)
          slab.fetches[i * kSlabFetches + j] = uintptr_t(source) + (next + (j + 1) * kLanes - 1) * sizeof(float);
        }
        slab.sums = sums + first * width, slab.target_rows = targets + first;
        multiply_nonzeros(slab);
      }
      slab.first = false;
    };

    if (next_tap(0) == taps()) {
      if (data.addend == data.target) return;
      std::fill_n(sources, pixels + kSlabRows, -1);
      slab.target = data.target;
      return pass(0, 1, true);
    }
    for (int64_t tap = next_tap(0), after; tap < taps(); tap = after) {
      after = next_tap(tap + 1);
      source_.list(block.phase, block.begin, pixels, tap, sources);
      for (int64_t slice = 0; slice < slices; ++slice) {
        const int64_t channel = split_at(reads, slice, slices), depth = split_at(reads, slice + 1, slices) - channel;
        const float* const from = weights(data.filter, tap, channel, panel);
        if (backward_) pack_panel(from, 1, reads, depth, panel.columns, packed);
        const bool finite =
            pack_slab(backward_ ? packed : from, backward_ ? width : writes_, depth, panel.columns, packed);
        const bool more = slice + 1 < slices, last = !more && after == taps();
        const Panel& coming = last ? panels_[(panel_index + 1) % panels_.size()] : panel;
        const float* next = weights(data.filter, more ? tap : last ? 0 : after, more ? channel + depth : 0, coming);
        slab.ahead = backward_ ? Prefetcher(next, coming.columns, depth, reads, ceil_div(pixels, kRowsInAStep))
                               : Prefetcher(next, depth, coming.columns, writes_, ceil_div(pixels, kRowsInAStep));
        for (int i = 0; i < kSlabRows; ++i) sources[pixels + i] = sources[i % pixels] + (more ? depth : -channel);
        if (last) slab.target = data.target;
        pass(channel, depth, finite);
      }
    }
    epilogue_.activate(data.target + targets[0], pixels, panel.columns, writes_);
  }

  Source source_;
  bool backward_;
  Epilogue epilogue_;
  int64_t writes_;  // channels
  std::vector<Panel> panels_;
  std::vector<Block> blocks_;
  int threads_;
};

// Rows are the taps of some input channels, and a slab is some pixels of dy. A task is one panel of those rows, over
// one part of the pixels.
class Correlation {
 public:
  Correlation(const ConvShape& shape, int threads)
      : shape_(shape),
        source_(source_of(shape, false)),
        taps_(shape.R * shape.S),
        pixels_(shape.N * shape.P * shape.Q),
        filter_floats_(taps_ * shape.C * shape.K),
        panels_(split_panels(shape, shape.C, shape.K, kSlabVectors)),
        width_(vectors_for(ceil_div(shape.K, panels_.size())) * kLanes),
        slabs_(ceil_div(pixels_, slab_depth(width_))),
        slices_(ceil_div(vectors_for(shape.C), std::max<int64_t>(1, kBlockSums / (taps_ * kLanes * width_)))),
        parts_(count_parts(slabs_, slices_ * panels_.size(), filter_floats_, threads)),
        threads_(threads) {}

  int64_t scratch_floats() const { return (parts_ - 1) * part_floats() + threads_ * thread_floats(); }

  void run(const float* x, const float* dy, float* dw, float* dbias, float* scratch) const {
    const int64_t blocks = slices_ * panels_.size();
    for_each_task(parts_ * blocks, threads_, [&](int64_t task, int thread) {
      const int64_t part = task / blocks, slice = task % slices_;
      float* const own = part ? scratch + (part - 1) * part_floats() : dw;
      float* const own_bias = !dbias || slice ? nullptr : part ? own + filter_floats_ : dbias;
      run_task(x, dy, own, own_bias, part, slice, panels_[task % blocks / slices_],
               scratch + (parts_ - 1) * part_floats() + thread * thread_floats());
    });
    add_parts(dw, scratch, parts_ - 1, part_floats(), filter_floats_);
    if (dbias) add_parts(dbias, scratch + filter_floats_, parts_ - 1, part_floats(), shape_.K);
  }

 private:
  int64_t part_floats() const { return spaced(whole_lines(filter_floats_ + shape_.K)); }
  int64_t thread_floats() const {
    return spaced(kSlabFloats + whole_lines(taps_ * ceil_div(vectors_for(shape_.C), slices_) * kLanes * width_));
  }

  // Copies a vector of channels of each pixel to `copies`, and gives each channel the mask of its nonzero pixels.
  static void gather(const float* x, const int64_t* offsets, int depth, float* copies, Slab& slab) {
    const int lanes = slab.rows;
    IVec halves[2];
    PYCONV_EACH(half, 2) {
      typedef uint32_t Bits __attribute__((vector_size(sizeof(IVec))));
      Bits bits = {}, bit = Bits{} + 1;
      for (int k = 32 * half; k < std::min(depth, 32 * half + 32); ++k, bit += bit) {
        const Vec v = offsets[k] < 0 ? Vec{} : load(x + offsets[k], lanes);
        store(copies + k * kLanes, v);
        bits = v != 0 ? bits | bit : bits;
      }
      halves[half] = IVec(bits);
    }
    for (int i = 0; i < kLanes; ++i) slab.masks[i] = uint32_t(halves[0][i]) | uint64_t(halves[1][i]) << 32;
  }

  void run_task(const float* x, const float* dy, float* dw, float* dbias, int64_t part, int64_t slice,
                const Panel& panel, float* scratch) const {
    const int64_t C = shape_.C, K = shape_.K, width = panel.width();
    const int64_t first_channel = split_at(vectors_for(C), slice, slices_) * kLanes;
    const int64_t end_channel = std::min(C, split_at(vectors_for(C), slice + 1, slices_) * kLanes);
    const int64_t begin = split_at(slabs_, part, parts_), end = split_at(slabs_, part + 1, parts_);
    float *const packed = scratch, *const sums = scratch + kSlabFloats;
    alignas(64) float copies[kSlabDepth * kLanes];
    int64_t lists[2][kSlabDepth] = {}, *offsets = lists[0], *coming = lists[1], targets[kSlabRows + kTargetLead];
    for (int i = 0; i < kSlabRows + kTargetLead; ++i) targets[i] = i * K;
    const auto start = [&](int64_t index) { return split_at(pixels_, std::min(index, slabs_), slabs_); };
    const auto list = [&](int64_t index, int64_t tap, int64_t* to) {
      source_.list(source_.phase(0), start(index), start(index + 1) - start(index), tap, to);
    };

    Slab slab;
    slab.columns = panel.columns, slab.interleaved = true, slab.b = packed, slab.target_rows = targets;
    for (int i = 0; i < kSlabRows; ++i) slab.a[i] = copies + i;
    if (dbias) zero_floats(dbias + panel.column, panel.columns);
    list(begin, 0, coming);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t depth = start(index + 1) - start(index);
      const float* const gradient = dy + start(index) * K + panel.column;
      const bool skips = pack_slab(gradient, K, depth, panel.columns, packed, dbias ? dbias + panel.column : nullptr);
      slab.ahead = {gradient + depth * K, start(index + 2) - start(index + 1), panel.columns, K,
                    taps_ * ceil_div(end_channel - first_channel, kRowsInAStep)};
      slab.first = index == begin, slab.sums = sums;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        std::swap(offsets, coming);
        list(index + (tap + 1) / taps_, (tap + 1) % taps_, coming);
        for (int64_t channel = first_channel; channel < end_channel; channel += kLanes, slab.sums += kLanes * width) {
          slab.rows = std::min<int64_t>(kLanes, end_channel - channel);
          gather(x + channel, offsets, depth, copies, slab);
          if (!skips) std::fill_n(slab.masks, kSlabRows, all_bits(depth));
          const bool more = channel + kLanes < end_channel;
          const int64_t *const next = more ? offsets : coming,
                               last = (more ? channel + kLanes : first_channel) + kLanes - 1;
          for (int k = 0; k < kSlabDepth; ++k) slab.fetches[k] = uintptr_t(x) + (next[k] + last) * sizeof(float);
          if (index + 1 == end) slab.target = dw + (tap * C + channel) * K + panel.column;
          multiply_nonzeros(slab);
        }
      }
    }
  }

  ConvShape shape_;
  Source source_;
  int64_t taps_, pixels_, filter_floats_;
  std::vector<Panel> panels_;
  int64_t width_, slabs_, slices_, parts_;
  int threads_;
};

Launch launch(Call& call, const ConvCall& op, bool backward, const Activation& activation) {
  if (!suits(call, op.shape)) return {};
  const Convolution pass(op.shape, backward, activation, threads_for(call, op.shape));
  call.scratch_bytes = pass.scratch_floats() * sizeof(float);
  return [=](const Frame& frame) {
    pass.run(
        {frame.data<float>(backward ? op.output : op.input), frame.data<float>(op.filter), frame.data<float>(op.scale),
         frame.data<float>(op.bias), frame.data<float>(op.addend), frame.data<float>(backward ? op.input : op.output)},
        static_cast<float*>(frame.scratch));
  };
}

}  // namespace

Launch prepare_skipping_forward(Call& call, const ConvCall& op, const Activation& activation) {
  return launch(call, op, false, activation);
}

Launch prepare_skipping_input_grad(Call& call, const ConvCall& op) {
  if (op.shape.rows.stride > op.shape.H || op.shape.columns.stride > op.shape.W) return {};  // no phase may be empty
  return launch(call, op, true, {});
}

Launch prepare_skipping_weight_grad(Call& call, const ConvCall& op) {
  if (!suits(call, op.shape)) return {};
  const Correlation pass(op.shape, threads_for(call, op.shape));
  call.scratch_bytes = pass.scratch_floats() * sizeof(float);
  return [=](const Frame& frame) {
    pass.run(frame.data<float>(op.input), frame.data<float>(op.output), frame.data<float>(op.filter),
             frame.data<float>(op.bias), static_cast<float*>(frame.scratch));
  };
}

}  // namespace pyconv::PYCONV_TARGET
