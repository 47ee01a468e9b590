// `resample`, one output row at a time: the input rows are blended into a line that stays in cache, and the line's
// pixels into the output. Vectors run along the channels or, where those are few, along the row. Memory is the limit.
#include "cpu/vectors.h"
#include "math/resample_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using Taps = TapTable<float>;

// Slice `output` of the result, from slices of `size` floats. A constant `count` keeps the taps in registers.
PYCONV_INLINE void blend_taps(const Taps& taps, int64_t output, int64_t count, const float* __restrict from,
                              int64_t size, float* __restrict to) {
  for_vectors(0, size, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    Vec sum = count ? load(from + taps.source(output, 0) * size + i, lanes) * taps.weight(output, 0) : Vec{};
    for (int64_t t = 1; t < count; ++t)
      sum += load(from + taps.source(output, t) * size + i, lanes) * taps.weight(output, t);
    store(to + i, sum, lanes);
  });
}

PYCONV_INLINE void blend(const Taps& taps, int64_t output, const float* from, int64_t size, float* to) {
  switch (const int64_t count = taps.count(output)) {
    case 1:
      return blend_taps(taps, output, 1, from, size, to);
    case 2:
      return blend_taps(taps, output, 2, from, size, to);
    case 4:
      return blend_taps(taps, output, 4, from, size, to);
    default:
      return blend_taps(taps, output, count, from, size, to);
  }
}

// One tap of one vector of an output row.
struct LaneTaps {
  IVec offsets;  // from `first`; negative in a lane that has no such tap
  Vec weights;
  int32_t first, span;

  PYCONV_INLINE Vec pick(const float* line) const {
#ifdef __AVX512F__
    if (span == kLanes) return _mm512_maskz_permutexvar_ps(0xffff, __m512i(offsets), load(line + first));
    if (span < kLanes) return _mm512_maskz_permutexvar_ps(0xffff, __m512i(offsets), load(line + first, span));
    if (span <= 2 * kLanes) {
      return _mm512_permutex2var_ps(load(line + first), __m512i(offsets), load(line + first + kLanes, span - kLanes));
    }
#endif
    Vec picked;
    for (int lane = 0; lane < kLanes; ++lane) picked[lane] = line[first + std::max(offsets[lane], 0)];
    return picked;
  }
};

void spread_over_lanes(const Taps& columns, int64_t Q, int64_t C, LaneTaps* table) {
  for (int64_t start = 0; start < Q * C; start += kLanes, table += columns.width) {
    std::fill_n(table, columns.width, LaneTaps{IVec{} - 1, Vec{}, INT32_MAX, 0});
    for (int lane = 0; lane < std::min<int64_t>(kLanes, Q * C - start); ++lane) {
      const int64_t q = (start + lane) / C, c = (start + lane) % C, count = columns.count(q);
      for (int64_t t = 0; t < count; ++t) {
        const int32_t offset = int32_t(columns.source(q, t) * C + c);
        table[t].offsets[lane] = offset;
        table[t].weights[lane] = columns.weight(q, t);
        table[t].first = std::min(table[t].first, offset);
        table[t].span = std::max(table[t].span, offset + 1);
      }
    }
    for (LaneTaps* tap = table; tap < table + columns.width; ++tap) {
      tap->first = std::min(tap->first, tap->span);
      tap->span -= tap->first;
      tap->offsets -= tap->first;
    }
  }
}

PYCONV_INLINE void blend_lanes(const LaneTaps* table, int64_t width, const float* line, int64_t size, float* to) {
  for_vectors(0, size, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    Vec sum = table->offsets < 0 ? Vec{} : table->pick(line) * table->weights;
    for (int64_t t = 1; t < width; ++t) sum = table[t].offsets < 0 ? sum : sum + table[t].pick(line) * table[t].weights;
    store(to + i, sum, lanes);
    table += width;
  });
}

Launch prepare_resample(Call& call) {
  const ResampleCall shape(call);
  const int64_t W = shape.W, C = shape.C, Q = shape.Q, line_floats = round_up(W * C, 16);
  if (shape.x.dtype != DType::Float32 || W * C > INT32_MAX) return {};
  const bool few_channels = C <= kLanes / 2;
  const int threads = streaming_threads(std::max(shape.x.size(), shape.y.size()), call.threads);
  const int64_t lane_taps = few_channels ? ceil_div(Q * C, kLanes) * shape.sources[1].shape[1] : 0;
  call.scratch_bytes = threads * line_floats * sizeof(float) + lane_taps * sizeof(LaneTaps);
  call.keep_denormals = true;  // padding and flipping must copy exactly
  return [=](const Frame& frame) {
    const Taps rows = shape.table<float>(frame, 0), columns = shape.table<float>(frame, 1);
    float* lines = static_cast<float*>(frame.scratch);
    LaneTaps* table = reinterpret_cast<LaneTaps*>(lines + threads * line_floats);
    if (few_channels) spread_over_lanes(columns, Q, C, table);
    parallel(threads, [=](int thread, int count) {
      const Range range = share(shape.N * shape.P, thread, count);
      const float* image = frame.data<float>(shape.x) + range.begin / shape.P * shape.H * W * C;
      float *blended = lines + thread * line_floats, *y = frame.data<float>(shape.y) + range.begin * Q * C;
      for (int64_t row = range.begin, p = row % shape.P; row < range.end; ++row, y += Q * C) {
        const bool copies = rows.count(p) == 1 && rows.weight(p, 0) == 1;
        if (!copies) blend(rows, p, image, W * C, blended);
        const float* line = copies ? image + rows.source(p, 0) * W * C : blended;
        if (few_channels && columns.width == 1) {  // a constant width leaves no inner loop
          blend_lanes(table, 1, line, Q * C, y);
        } else if (few_channels) {
          blend_lanes(table, columns.width, line, Q * C, y);
        } else {
          for (int64_t q = 0; q < Q; ++q) blend(columns, q, line, C, y + q * C);
        }
        if (++p == shape.P) p = 0, image += shape.H * W * C;
      }
    });
  };
}

}  // namespace

PYCONV_KERNEL(resample, prepare_resample);

}  // namespace pyconv::PYCONV_TARGET
