// Vectors run across the groups. A span of up to eight neighbouring pixels stays in registers while rows of the filter
// slide over it, so that a load feeds several multiply-adds. Where a group has several channels, a shuffle hands each
// of them in turn to all lanes of its group. Both maps are read in place. The limit is memory for 3×3 depthwise layers,
// and otherwise the rate of multiply-adds.
#include "cpu/conv/depthwise.h"

#include "cpu/conv/panels.h"
#include "cpu/conv/slides.h"
#include "cpu/conv/sums.h"
#include "cpu/conv/unpooled.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kCachedFloats = 128 << 10;  // smaller maps are probably in a thread's cache already

bool suits(const ConvShape& shape) {
  const bool narrow = shape.groups > 1 && 2 * std::max(shape.group_inputs(), shape.group_outputs()) <= kLanes;
  return narrow && shape.R * std::min<int64_t>(shape.S, kLongestSlide) <= kLongestSum;
}

PYCONV_INLINE Vec permute(Vec v, IVec lanes) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(lanes), v);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(v, __m256i(lanes));
#else
  return Vec{v[lanes[0]], v[lanes[1]], v[lanes[2]], v[lanes[3]]};
#endif
}

// How the groups lie in vectors. A packed filter is (vectors, reads, taps, lanes).
struct Groups {
  int64_t count, reads, writes, taps;  // the channels are those of one group
  int64_t together = kLanes / std::max(reads, writes), vectors = ceil_div(count, together);

  bool shuffles() const { return reads * writes > 1; }
  int64_t sources() const { return count * reads; }
  int64_t targets() const { return count * writes; }
  int64_t filter_floats() const { return vectors * reads * taps * kLanes; }
  int64_t first_target(int64_t vector) const { return vector * together * writes; }
  int lanes(int64_t vector) const { return std::min(together, count - vector * together) * writes; }

  // For each lane, that of its group's first source channel.
  IVec first_lanes() const {
    IVec first{};
    for (int lane = 0; lane < together * writes; ++lane) first[lane] = lane / writes * reads;
    return first;
  }

  // Calls body(packed, tap, channel read, first target, lanes) with the offset of each vector of a packed filter.
  template <class Body>
  void for_each_weight(const Body& body) const {
    for (int64_t vector = 0, packed = 0; vector < vectors; ++vector)
      for (int64_t read = 0; read < reads; ++read)
        for (int64_t tap = 0; tap < taps; ++tap, packed += kLanes)
          body(packed, tap, read, first_target(vector), lanes(vector));
  }
};

// Memory that is fetched in small portions, between the vectors of a line.
struct Fetch {
  uintptr_t at = 0, step = 0;
  int64_t rounds = 0;

  Fetch() = default;
  Fetch(const float* first, int64_t floats, int64_t portions, int span) : at(uintptr_t(first)) {
    if (floats <= 0) return;
    rounds = ceil_div(floats, 16 * portions * span);
    step = floats * sizeof(float) / (rounds * portions * span);
  }

  template <int Targets>
  PYCONV_INLINE void portion() {
    for (int64_t round = 0; round < rounds; ++round)
      PYCONV_EACH(i, Targets) __builtin_prefetch(reinterpret_cast<const void*>(at += step), 0, 2);
  }
};

// One span, with all its channels. Distances in the packed filter count floats.
struct Span {
  const Groups& groups;
  IVec first_lanes;
  const uintptr_t* pixels;
  const Slide *slides, *slides_end;
  int64_t rows, entries;
  float* filter;  // at the first of those rows
  int64_t row_floats, tap_floats;
  Fetch source_ahead, other_ahead;

  // Calls body(taps) with the slide's number of taps as a constant.
  template <int Taps = kLongestSlide, class Body>
  PYCONV_INLINE static void with_taps(const Slide& slide, const Body& body) {
    if constexpr (Taps > 1)
      if (slide.taps < Taps) return with_taps<Taps - 1>(slide, body);
    body(std::integral_constant<int, Taps>());
  }

  // Calls meet(target, tap, source) for each product of a slide along one row.
  template <int Targets, int Taps, bool Shuffles, class Meet>
  PYCONV_INLINE static void run(const uintptr_t* pixels, int64_t channel, IVec lanes, const Meet& meet) {
    PYCONV_EACH(i, Targets + Taps - 1) {
      Vec source = load(reinterpret_cast<const float*>(pixels[i]) + channel);
      if (Shuffles) source = permute(source, lanes);
      PYCONV_EACH(tap, Taps) if (i - tap >= 0 && i - tap < Targets) meet(i - tap, tap, source);
    }
  }
};

// Where a span's results go: target = clamp(sum * scale + bias + addend).
struct Results {
  float* target;
  const float *addend, *scale, *bias;
  int64_t step, count;  // floats between the pixels, and how many are on the map
  bool clamp;
  float ceiling;
};

template <int Targets>
PYCONV_INLINE void deliver(const Results& to, Vec (&sums)[Targets], int64_t first, int lanes) {
  const int64_t step = to.step, count = to.count;
  if (to.scale) PYCONV_EACH(i, Targets) sums[i] *= load(to.scale + first, lanes);
  if (to.bias) PYCONV_EACH(i, Targets) sums[i] += load(to.bias + first, lanes);
  if (to.addend) PYCONV_EACH(i, Targets) if (i < count) sums[i] += load(to.addend + first + i * step, lanes);
  if (to.clamp) PYCONV_EACH(i, Targets) sums[i] = clamped(sums[i], splat(to.ceiling));
  float* const target = to.target + first;
  PYCONV_EACH(i, Targets) if (i < count) store(target + i * step, sums[i], lanes);
}

template <int Targets, bool Shuffles>
void convolve(Span& span, const Results& results) {
  const Groups groups = span.groups;
  const int64_t rows = span.rows, entries = span.entries, row_floats = span.row_floats, tap_floats = span.tap_floats;
  const bool is_long = groups.reads * groups.taps > kLongestSum;
  const float* filter = span.filter;
  for (int64_t vector = 0; vector < groups.vectors; ++vector) {
    span.source_ahead.portion<Targets>(), span.other_ahead.portion<Targets>();
    const int64_t channel = vector * groups.together * groups.reads;
    Vec sums[Targets] = {};
    volatile Vec totals[Targets];  // rarely needed, so kept out of the registers
    if (is_long) PYCONV_EACH(i, Targets) totals[i] = Vec{};
    for (int read = 0; read < (Shuffles ? groups.reads : 1); ++read, filter += groups.taps * kLanes) {
      const IVec lanes = span.first_lanes + read;
      for (const Slide* slide = span.slides; slide != span.slides_end; ++slide) {
        Span::with_taps(*slide, [&](auto constant) PYCONV_LOOP_BODY {
          constexpr int taps = decltype(constant)::value;
          const uintptr_t* pixels = span.pixels + slide->first_entry;
          const float* from = filter + slide->first_tap * kLanes;
          for (int64_t row = 0; row < rows; ++row, pixels += entries, from += row_floats) {
            Vec weights[taps];
            PYCONV_EACH(tap, taps) weights[tap] = load(from + tap * tap_floats);
            Span::run<Targets, taps, Shuffles>(pixels, channel, lanes,
                                               [&](int i, int tap, Vec source)
                                                   PYCONV_LOOP_BODY { sums[i] += source * weights[tap]; });
          }
        });
        if (is_long) PYCONV_EACH(i, Targets) totals[i] = totals[i] + sums[i], sums[i] = Vec{};
      }
    }
    if (is_long) PYCONV_EACH(i, Targets) sums[i] = totals[i];
    deliver(results, sums, groups.first_target(vector), groups.lanes(vector));
  }
}

// Adds the span's share to the packed gradient of the filter, and to that of the bias, which has a vector for each.
template <int Targets, bool Shuffles>
void correlate(Span& span, const uintptr_t* gradients, float* dbias) {
  const Groups groups = span.groups;
  const int64_t rows = span.rows, entries = span.entries, row_floats = span.row_floats, tap_floats = span.tap_floats;
  float* filter = span.filter;
  for (int64_t vector = 0; vector < groups.vectors; ++vector, dbias += kLanes) {
    span.source_ahead.portion<Targets>(), span.other_ahead.portion<Targets>();
    const int64_t channel = vector * groups.together * groups.reads;
    Vec dy[Targets], total = {};
    PYCONV_EACH(i, Targets)
    total += dy[i] = load(reinterpret_cast<const float*>(gradients[i]) + groups.first_target(vector));
    store(dbias, load(dbias) + total);
    for (int read = 0; read < (Shuffles ? groups.reads : 1); ++read, filter += groups.taps * kLanes) {
      const IVec lanes = span.first_lanes + read;
      for (const Slide* slide = span.slides; slide != span.slides_end; ++slide) {
        Span::with_taps(*slide, [&](auto constant) PYCONV_LOOP_BODY {
          constexpr int taps = decltype(constant)::value;
          const uintptr_t* pixels = span.pixels + slide->first_entry;
          float* to = filter + slide->first_tap * kLanes;
          for (int64_t row = 0; row < rows; ++row, pixels += entries, to += row_floats) {
            Vec sums[taps];
            Span::run<Targets, taps, Shuffles>(pixels, channel, lanes,
                                               [&](int i, int tap, Vec source) PYCONV_LOOP_BODY {
                                                 sums[tap] = i ? sums[tap] + source * dy[i] : source * dy[i];
                                               });
            PYCONV_EACH(tap, taps) store(to + tap * tap_floats, load(to + tap * tap_floats) + sums[tap]);
          }
        });
      }
    }
  }
}

struct Kernels {
  void (*convolve)(Span&, const Results&);
  void (*correlate)(Span&, const uintptr_t*, float*);
};

template <int Targets = kLongestSpan>
Kernels kernels_for(int span, bool shuffles) {
  if constexpr (Targets > kShortestSpan)
    if (span < Targets) return kernels_for<Targets - 1>(span, shuffles);
  if (shuffles) return {convolve<Targets, true>, correlate<Targets, true>};
  return {convolve<Targets, false>, correlate<Targets, false>};
}

// What all three passes share. The weight gradient walks as the forward pass does.
struct Walk {
  Groups groups;
  Slides slides;
  Kernels kernels;
  int64_t lines, line_floats, source_floats, line_spans = 0;
  int threads;

  Walk(const Call& call, const ConvShape& s, bool backward)
      : groups{s.groups, backward ? s.group_outputs() : s.group_inputs(),
               backward ? s.group_inputs() : s.group_outputs(), s.R * s.S},
        slides(backward
                   ? Slides(Reading::backward(s.H, s.R, s.rows), Reading::backward(s.W, s.S, s.columns), s.P, s.Q, s.K)
                   : Slides(Reading::forward(s.P, s.R, s.rows), Reading::forward(s.Q, s.S, s.columns), s.H, s.W, s.C)),
        kernels(kernels_for(slides.span, groups.shuffles())),
        lines(s.N * slides.rows.targets),
        line_floats(slides.columns.targets * groups.targets()),
        source_floats(s.N * (backward ? s.P * s.Q : s.H * s.W) * groups.sources()),
        threads(threads_for(call, 2.0 * s.N * s.P * s.Q * groups.filter_floats())) {
    for (const Sweep& sweep : slides.sweeps) line_spans += ceil_div(sweep.targets, slides.span);
  }

  int64_t table_floats() const { return PaddedMap::scratch_floats(groups.sources()) + slides.scratch_floats(); }

  // Calls visit(span, first column, columns) over one line. `next` is the other map's next line, to fetch meanwhile.
  template <class Visit>
  void for_each_span(const PaddedMap& source, int64_t line, const float* next, float* filter, IVec first_lanes,
                     float* tables, const Visit& visit) const {
    uintptr_t* const pixels = reinterpret_cast<uintptr_t*>(tables);
    const Slides::Rows rows = slides.list_pixels(source, line, pixels);
    const int64_t row_floats = slides.columns.taps * kLanes;
    Span span = {groups,
                 first_lanes,
                 pixels,
                 nullptr,
                 nullptr,
                 rows.count,
                 slides.entries(),
                 filter + rows.first * row_floats,
                 rows.step * row_floats,
                 slides.tap_step * kLanes};
    if (line + 1 < lines && source_floats + lines * line_floats > kCachedFloats * threads) {
      const int64_t from = slides.reach(line), portions = line_spans * groups.vectors;
      span.source_ahead = {reinterpret_cast<const float*>(source.data) + from, slides.reach(line + 1) - from, portions,
                           slides.span};
      if (next) span.other_ahead = {next, line_floats, portions, slides.span};
    }
    for (const Sweep& sweep : slides.sweeps) {
      span.slides = sweep.slides.data(), span.slides_end = span.slides + sweep.slides.size();
      for (int64_t i = 0; i < sweep.targets; i += slides.span) {
        span.pixels = pixels + i;
        visit(span, sweep.first_target + i * slides.target_step, sweep.targets - i);
      }
    }
  }
};

// One run's tensors, in the forward pass or the input gradient.
struct Data {
  const float *source, *filter, *scale, *bias, *addend;
  float* target;
  uint8_t* winners;
};

class Convolution : Walk {
 public:
  Convolution(const Call& call, const ConvShape& shape, bool backward, const Activation& activation)
      : Walk(call, shape, backward), backward_(backward), pool_(shape.pool), epilogue_(activation) {}

  int64_t scratch_floats() const { return threads * thread_floats(); }

  void run(const Data& data, float* scratch) const {
    const int64_t height = slides.rows.targets,
                  stored = pool_ == FusedPool::None ? lines : lines / height * (height / 2);
    const int64_t parts = std::min<int64_t>(stored, threads * std::clamp<int64_t>(lines * line_floats >> 17, 1, 4));
    Tasks tasks(parts, threads);
    parallel(tasks.threads(), [&](int thread, int) {
      float *const filter = scratch + thread * thread_floats(), *const pair =
                                                                    filter + whole_lines(groups.filter_floats());
      float* const tables = pair + pair_floats();
      pack(data.filter, filter);
      const PaddedMap source(data.source, source_floats, groups.sources(), tables + slides.scratch_floats());
      const IVec first_lanes = groups.first_lanes();
      const auto run_line = [&](int64_t line, float* target, const float* next) {
        const int64_t channels = groups.targets();
        Results results = {nullptr, nullptr, data.scale, data.bias, slides.target_step * channels};
        epilogue_.set_clamp(results);
        for_each_span(source, line, next, filter, first_lanes, tables, [&](Span& span, int64_t column, int64_t count) {
          if (data.addend) results.addend = data.addend + line * line_floats + column * channels;
          results.target = target + column * channels, results.count = count;
          kernels.convolve(span, results);
        });
        epilogue_.activate(target, 1, line_floats, line_floats);
      };
      for (int64_t part; tasks.take(thread, part);) {
        for (int64_t i = split_at(stored, part, parts), end = split_at(stored, part + 1, parts); i < end; ++i) {
          if (pool_ == FusedPool::None) {
            run_line(i, data.target + i * line_floats,
                     (data.addend ? data.addend : data.target) + (i + 1) * line_floats);
            continue;
          }
          const int64_t line = i / (height / 2) * height + i % (height / 2) * 2, Q = slides.columns.targets;
          const int64_t at = i * (Q / 2) * groups.targets();
          run_line(line, pair, nullptr), run_line(line + 1, pair + line_floats, nullptr);
          pool_rows(pool_, pair, Q, groups.targets(), groups.targets(), data.target + at,
                    data.winners ? data.winners + at : nullptr);
        }
      }
    });
  }

 private:
  int64_t pair_floats() const { return pool_ == FusedPool::None ? 0 : whole_lines(2 * line_floats); }
  int64_t thread_floats() const { return spaced(whole_lines(groups.filter_floats()) + pair_floats() + table_floats()); }

  // The gradient's filter is turned half a circle, and transposed within each group.
  void pack(const float* filter, float* packed) const {
    const int64_t reads = groups.reads, writes = groups.writes, K = backward_ ? groups.sources() : groups.targets();
    groups.for_each_weight([&](int64_t at, int64_t tap, int64_t read, int64_t first, int lanes) {
      const float* from = filter + (backward_ ? (groups.taps - 1 - tap) * writes : tap * reads + read) * K;
      if (!backward_ || !groups.shuffles()) return store(packed + at, load(from + first, lanes));
      store(packed + at, Vec{});
      from += first / writes * reads + read;
      for (int lane = 0; lane < lanes; from += reads)
        for (int64_t c = 0; c < writes; ++c) packed[at + lane++] = from[c * K];
    });
  }

  bool backward_;
  FusedPool pool_;
  Epilogue epilogue_;
};

// Each part of the lines has sums of its own, and they are added in a fixed order.
class Correlation : Walk {
 public:
  Correlation(const Call& call, const ConvShape& shape)
      : Walk(call, shape, false),
        parts_(std::min(lines, threads * ceil_div(lines * line_spans, threads * kLongestSum))),
        part_floats_(whole_lines(groups.filter_floats() + groups.vectors * kLanes)) {}

  bool sums_are_short() const { return line_spans <= kLongestSum; }
  int64_t scratch_floats() const { return parts_ * spaced(part_floats_) + threads * thread_floats(); }

  void run(const float* x, const float* dy, float* dw, float* dbias, float* scratch) const {
    const int64_t K = groups.targets();
    for_each_task(parts_, threads, [&](int64_t part, int thread) {
      float *const sums = scratch + part * spaced(part_floats_), *const tables = scratch +
                                                                                 parts_ * spaced(part_floats_) +
                                                                                 thread * thread_floats();
      zero_floats(sums, part_floats_);
      const PaddedMap source(x, source_floats, groups.sources(), tables + slides.scratch_floats());
      const PaddedMap gradient(dy, lines * line_floats, K, tables + table_floats());
      const IVec first_lanes = groups.first_lanes();
      for (int64_t line = split_at(lines, part, parts_), end = split_at(lines, part + 1, parts_); line < end; ++line) {
        const float* const row = dy + line * line_floats;
        for_each_span(source, line, row + line_floats, sums, first_lanes, tables,
                      [&](Span& span, int64_t column, int64_t count) {
                        uintptr_t pixels[kLongestSpan];
                        PYCONV_EACH(i, kLongestSpan)
                        pixels[i] = gradient.address(
                            uintptr_t(row), i < count ? (column + i * slides.target_step) * K * sizeof(float) : -1);
                        kernels.correlate(span, pixels, sums + groups.filter_floats());
                      });
      }
    });
    add_parts(scratch, scratch + spaced(part_floats_), parts_ - 1, spaced(part_floats_), part_floats_);
    groups.for_each_weight([&](int64_t at, int64_t tap, int64_t read, int64_t first, int lanes) {
      store(dw + (tap * groups.reads + read) * K + first, load(scratch + at), lanes);
    });
    for (int64_t i = 0; dbias && i < groups.vectors; ++i)
      store(dbias + groups.first_target(i), load(scratch + groups.filter_floats() + i * kLanes), groups.lanes(i));
  }

 private:
  int64_t thread_floats() const { return spaced(table_floats() + PaddedMap::scratch_floats(groups.targets())); }

  int64_t parts_, part_floats_;
};

}  // namespace

Launch prepare_depthwise_forward(Call& call, const ConvCall& op, const Activation& activation) {
  if (!suits(op.shape)) return {};
  const Convolution pass(call, op.shape, false, activation);
  call.scratch_bytes = pass.scratch_floats() * sizeof(float);
  return [=](const Frame& frame) {
    pass.run({frame.data<float>(op.input), frame.data<float>(op.filter), frame.data<float>(op.scale),
              frame.data<float>(op.bias), frame.data<float>(op.addend), frame.data<float>(op.output),
              frame.data<uint8_t>(op.winners)},
             static_cast<float*>(frame.scratch));
  };
}

Launch prepare_depthwise_input_grad(Call& call, const ConvCall& op) {
  if (!suits(op.shape)) return {};
  const Unpooled unpooled(op);
  const Convolution pass(call, unpooled.shape, true, {});
  call.scratch_bytes = (pass.scratch_floats() + unpooled.scratch_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    float* const scratch = static_cast<float*>(frame.scratch);
    pass.run({unpooled.gradient(frame, scratch + pass.scratch_floats()), frame.data<float>(op.filter), nullptr, nullptr,
              frame.data<float>(op.addend), frame.data<float>(op.input), nullptr},
             scratch);
  };
}

Launch prepare_depthwise_weight_grad(Call& call, const ConvCall& op) {
  if (!suits(op.shape)) return {};
  const Unpooled unpooled(op);
  const Correlation pass(call, unpooled.shape);
  if (!pass.sums_are_short()) return {};
  call.scratch_bytes = (pass.scratch_floats() + unpooled.scratch_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    float* const scratch = static_cast<float*>(frame.scratch);
    pass.run(frame.data<float>(op.input), unpooled.gradient(frame, scratch + pass.scratch_floats()),
             frame.data<float>(op.filter), frame.data<float>(op.bias), scratch);
  };
}

}  // namespace pyconv::PYCONV_TARGET
