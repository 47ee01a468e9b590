// A layer on one or three channels has such short sums that storing and pooling its large map would take longer than
// computing it. Here that map exists only in registers, in both directions.
//
// Vectors run along the output channels. The forward pass holds all four pixels of a pooling window, and stores their
// maximum. The weight gradient loads a tap's four candidate inputs, and a permutation gives each channel its winner's:
// one multiply-add where the dense gradient has four. The limit is the rate of vector instructions of all kinds.
#include "cpu/conv/thin.h"

#include <vector>

#include "cpu/conv/chunks.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/sums.h"
#include "cpu/epilogue.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kMostTaps = 80;
constexpr int64_t kChunkPixels = 1024;
constexpr int kPair = 2 * kLanes;  // channels that a pass over the windows serves

bool is_thin(const ConvShape& shape) {
  return shape.pool == FusedPool::Max && shape.groups == 1 && shape.R * shape.S * shape.C <= kMostTaps &&
         shape.rows.stride * shape.columns.stride == 1 && shape.rows.dilation * shape.columns.dilation == 1;
}

// A chunk's pooling windows in its patch. Here each input channel counts as a tap of its own.
struct Windows {
  const float* patch;
  const int32_t* origins;
  int64_t count, across, down;
};

class Thin {
 public:
  explicit Thin(const ConvShape& shape)
      : shape(shape), chunks(shape, kChunkPixels), patch(shape, chunks.largest(), shape.C) {
    for (int64_t r = 0; r < shape.R; ++r)
      for (int64_t i = 0; i < shape.S * shape.C; ++i) taps.push_back(patch.tap(r, 0) + i);
  }

  // A line lies between the patch and the origins, since the candidates are read four floats at a time.
  int64_t thread_floats() const { return spaced(patch.floats() + 16 + whole_lines(chunks.largest().pixels() / 4)); }

  Windows load_chunk(const float* x, const Chunk& chunk, float* space) const {
    int32_t* origins = reinterpret_cast<int32_t*>(space + patch.floats() + 16);
    patch.fill(x, chunk, shape.C, space);
    return {space, origins, patch.list_windows(chunk, origins), patch.pixel(0, 0, 1), patch.pixel(0, 1, 0)};
  }

  ConvShape shape;
  Chunks chunks;
  Patch patch;
  std::vector<int64_t> taps;
};

// `filter` is (taps + 1, kPair), with the bias in its last row.
template <int Vectors>
void convolve_and_pool(const Thin& thin, const Windows windows, const float* filter, int channels, bool relu, float* y,
                       uint8_t* winners) {
  constexpr int kWindows = kRegisters / 16;
  const int64_t *const taps = thin.taps.data(), tap_count = thin.taps.size(), K = thin.shape.K;
  for (int64_t first = 0; first < windows.count; first += kWindows) {
    Vec sums[kWindows][Vectors][4];
    const float* pixels[kWindows][4];
    PYCONV_EACH(i, kWindows) PYCONV_EACH(corner, 4) {
      pixels[i][corner] = windows.patch + windows.origins[std::min(first + i, windows.count - 1)] +
                          corner / 2 * windows.down + corner % 2 * windows.across;
      PYCONV_EACH(j, Vectors) sums[i][j][corner] = load(filter + tap_count * kPair + j * kLanes);
    }
    int64_t tap = 0;
    do {
      PYCONV_EACH(i, kWindows)
      PYCONV_EACH(corner, 4)
      PYCONV_EACH(j, Vectors)
      sums[i][j][corner] += pixels[i][corner][taps[tap]] * load(filter + tap * kPair + j * kLanes);
    } while (++tap < tap_count);
    PYCONV_EACH(i, kWindows) PYCONV_EACH(j, Vectors) {
      const int lanes = j + 1 < Vectors ? kLanes : channels - j * kLanes;
      const int64_t at = std::min(first + i, windows.count - 1) * K + j * kLanes;
      IVec winner = {};
      Vec best = pool_window(FusedPool::Max, sums[i][j], winner);
      if (relu) winner = best <= 0 ? 0 : winner, best = max(Vec{}, best);
      store(y + at, best, lanes);
      if (winners) store_bytes(winners + at, winner, lanes);
    }
  }
}

#if defined(__AVX2__)

// Lane i of the result is lane `index[i]` of four floats at `upper` followed by four at `lower`.
PYCONV_INLINE Vec pick(const float* upper, const float* lower, IVec index) {
  const __m256 candidates = _mm256_loadu2_m128(lower, upper);
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(index), _mm512_castps256_ps512(candidates));
#else
  return _mm256_permutevar8x32_ps(candidates, __m256i(index));
#endif
}

// Adds to the rows of `dw` from tap `first` on. Taps past the last repeat it, and are dropped.
template <int Taps, int Vectors>
void add_winners(const Thin& thin, const Windows windows, int64_t first, const float* dy, const uint8_t* winners,
                 int channels, float* dw) {
  const int64_t K = thin.shape.K, count = std::min<int64_t>(Taps, thin.taps.size() - first);
  const int32_t across = windows.across;
  int64_t taps[Taps];
  int lanes[Vectors];
  Vec sums[Taps][Vectors] = {};
  for (int t = 0; t < Taps; ++t) taps[t] = thin.taps[first + std::min<int64_t>(t, count - 1)];
  PYCONV_EACH(j, Vectors) lanes[j] = j + 1 < Vectors ? kLanes : channels - j * kLanes;
  for (int64_t i = 0; i < windows.count; ++i) {
    const float *upper = windows.patch + windows.origins[i], *lower = upper + windows.down;
    Vec gradient[Vectors];
    IVec index[Vectors];
    PYCONV_EACH(j, Vectors) {
      const IVec winner = load_bytes(winners + i * K + j * kLanes, lanes[j]);
      gradient[j] = load(dy + i * K + j * kLanes, lanes[j]);
      index[j] = (winner & 2) * 2 + ((winner & 1) != 0 ? across : 0);
    }
    PYCONV_EACH(t, Taps)
    PYCONV_EACH(j, Vectors) sums[t][j] += pick(upper + taps[t], lower + taps[t], index[j]) * gradient[j];
  }
  PYCONV_EACH(t, Taps) PYCONV_EACH(j, Vectors) {
    float* at = dw + (first + t) * K + j * kLanes;
    if (t < count) store(at, load(at, lanes[j]) + sums[t][j], lanes[j]);
  }
}

template <int Taps>
void add_chunk(const Thin& thin, const Windows& windows, const float* dy, const uint8_t* winners, float* dw) {
  for (int64_t k = 0; k < thin.shape.K; k += kPair) {
    const int channels = std::min<int64_t>(kPair, thin.shape.K - k);
    for (size_t first = 0; first < thin.taps.size(); first += Taps)
      (channels > kLanes ? add_winners<Taps, 2> : add_winners<Taps, 1>)(thin, windows, first, dy + k, winners + k,
                                                                        channels, dw + k);
  }
}

#endif

}  // namespace

Launch prepare_thin_forward(Call& call, const ConvCall& op, const Activation& activation) {
  const bool relu = activation.kind == Activation::kRelu;
  if (!is_thin(op.shape) || op.addend || !(relu || activation.kind == Activation::kNone)) return {};
  const Thin thin(op.shape);
  const int threads = threads_for(call, op.shape);
  const int64_t K = op.shape.K, taps = thin.taps.size(),
                filter_floats = spaced(whole_lines((taps + 1) * round_up(K, kPair)));
  call.scratch_bytes = (filter_floats + threads * thin.thread_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    const float *w = frame.data<float>(op.filter), *scale = frame.data<float>(op.scale),
                *bias = frame.data<float>(op.bias);
    float *filter = static_cast<float*>(frame.scratch), *y = frame.data<float>(op.output);
    uint8_t* winners = frame.data<uint8_t>(op.winners);
    for_vectors(0, K, [&](int64_t k, int lanes) {
      float* to = filter + k / kPair * kPair * (taps + 1) + k % kPair;
      const Vec factor = scale ? load(scale + k, lanes) : splat(1);
      for (int64_t tap = 0; tap < taps; ++tap) store(to + tap * kPair, load(w + tap * K + k, lanes) * factor);
      store(to + taps * kPair, bias ? load(bias + k, lanes) : Vec{});
    });
    for_each_task(thin.chunks.count(), threads, [&](int64_t task, int thread) {
      const Chunk chunk = thin.chunks[task];
      const Windows windows =
          thin.load_chunk(frame.data<float>(op.input), chunk, filter + filter_floats + thread * thin.thread_floats());
      for (int64_t k = 0; k < K; k += kPair) {
        const int64_t at = thin.chunks.stored_offset(chunk) + k, channels = std::min<int64_t>(kPair, K - k);
        (channels > kLanes ? convolve_and_pool<2> : convolve_and_pool<1>)(thin, windows, filter + k * (taps + 1),
                                                                          channels, relu, y + at,
                                                                          winners ? winners + at : nullptr);
      }
    });
  };
}

#if defined(__AVX2__)
Launch prepare_thin_weight_grad(Call& call, const ConvCall& op) {
  if (!is_thin(op.shape) || op.shape.C > 3) return {};
  const Thin thin(op.shape);
  const SmallSums sums(op, thin.chunks.count(), threads_for(call, op.shape));
  const auto add = thin.taps.size() <= 4 ? add_chunk<4> : add_chunk < kRegisters == 32 ? 9 : 5 > ;
  call.scratch_bytes = sums.scratch_floats(thin.thread_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    sums.run(frame, thin.thread_floats(), [&](int64_t index, float* dw, float* dbias, float* space) {
      const Chunk chunk = thin.chunks[index];
      const Windows windows = thin.load_chunk(frame.data<float>(op.input), chunk, space);
      const int64_t at = thin.chunks.stored_offset(chunk);
      const float* dy = frame.data<float>(op.output) + at;
      add(thin, windows, dy, frame.data<uint8_t>(op.winners) + at, dw);
      if (dbias) add_rows(dy, windows.count, op.shape.K, op.shape.K, dbias);
    });
  };
}
#else
// Without a permutation across eight lanes, the dense gradient is faster.
Launch prepare_thin_weight_grad(Call&, const ConvCall&) { return {}; }
#endif

}  // namespace pyconv::PYCONV_TARGET
