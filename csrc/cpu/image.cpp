// The image kernels that nearly every loader runs, a row at a time: crop and flip, resize, and bytes to floats.
#include "cpu/vectors.h"
#include "math/image_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kImageGrain = 1 << 16;  // elements; a single small image is not worth waking the pool for

PYCONV_INLINE Vec load_pixels(const float* from, int count) { return load(from, count); }
PYCONV_INLINE Vec load_pixels(const uint8_t* from, int count) { return to_float(load_bytes(from, count)); }
PYCONV_INLINE void store_pixels(float* to, Vec v, int count) { store(to, v, count); }
PYCONV_INLINE void store_pixels(uint8_t* to, Vec v, int count) {
  store_bytes(to, __builtin_convertvector(min(max(v + 0.5f, Vec{}), splat(255)), IVec), count);
}

template <int kBytes>
struct RawPixel {
  uint8_t bytes[kBytes];
};

// The part of each row that lies inside the image is one copy, forwards or backwards.
template <class Pixel>
Launch crop_rows(const BorderCall& image) {
  return [=](const Frame& frame) {
    const Pixel *x = frame.data<Pixel>(image.x), fill = *frame.data<Pixel>(image.fill);
    const int64_t H = image.H, W = image.W, P = image.P, Q = image.Q;
    parallel_for(image.N, kImageGrain / (P * Q * image.C), [&](int64_t first, int64_t last) {
      for (int64_t n = first; n < last; ++n) {
        const double* window = frame.data<double>(image.table) + n * image.table_step;
        const int64_t top = bounded(window[0]), left = bounded(window[1]);
        const int64_t begin = std::clamp<int64_t>(-left, 0, Q), end = std::clamp<int64_t>(W - left, 0, Q);
        const int64_t step = window[3] ? -1 : 1;
        for (int64_t p = 0; p < P; ++p) {
          Pixel* __restrict to = frame.data<Pixel>(image.y) + (n * P + p) * Q;
          const int64_t h = fold(top + (window[2] ? P - 1 - p : p), H, image.border);
          if (h < 0) {
            std::fill(to, to + Q, fill);
            continue;
          }
          const Pixel* from = x + (n * H + h) * W;
          if (step > 0) {
            if (begin < end) memcpy(to + begin, from + left + begin, (end - begin) * sizeof(Pixel));
          } else {
            to += Q - 1;
            for (int64_t q = begin; q < end; ++q) to[-q] = from[left + q];
          }
          const auto beyond = [&](int64_t q) {
            const int64_t w = fold(left + q, W, image.border);
            to[q * step] = w < 0 ? fill : from[w];
          };
          for (int64_t q = 0; q < begin; ++q) beyond(q);
          for (int64_t q = end; q < Q; ++q) beyond(q);
        }
      }
    });
  };
}

Launch prepare_image_crop(Call& call) {
  const BorderCall image(call, 4);
  switch (image.C * itemsize(image.x.dtype)) {
    case 1:
      return crop_rows<uint8_t>(image);
    case 3:
      return crop_rows<RawPixel<3>>(image);
    case 4:
      return crop_rows<RawPixel<4>>(image);
    case 12:
      return crop_rows<RawPixel<12>>(image);
  }
  return {};
}

// One pixel of up to four channels.
typedef float Quad __attribute__((vector_size(16), aligned(4)));

// A thread's working memory for resampling.
struct ResampleScratch {
  SourceTaps* columns;
  float *column_weights, *row_weights, *wide, *narrow;
  int64_t bytes;

  ResampleScratch(const ResizeCall& image, uintptr_t start) {
    uintptr_t next = start;
    const auto take = [&](int64_t floats) { return std::exchange(next, next + round_up(4 * floats, 64)); };
    columns = reinterpret_cast<SourceTaps*>(take(2 * image.Q));
    column_weights = reinterpret_cast<float*>(take(image.Q * image.column_taps));
    row_weights = reinterpret_cast<float*>(take(image.row_taps));
    wide = reinterpret_cast<float*>(take((image.W + image.column_taps) * image.C + kLanes));
    narrow = reinterpret_cast<float*>(take(image.Q * image.C + 4));
    bytes = int64_t(next - start);
  }
};

// The pass along a row, with `kCount` taps for every pixel, or with 0 for each pixel's own number.
template <int kCount>
void narrow_row(const ResampleScratch& scratch, int64_t Q, int64_t C, int64_t most) {
  const auto* columns = scratch.columns;
  const float *weights = scratch.column_weights, *wide = scratch.wide;
  float* to = scratch.narrow;
  for (int64_t q = 0; q < Q; ++q, weights += most, to += C) {
    const float* pixel = wide + columns[q].first * C;
    const int count = kCount ? kCount : columns[q].count;
    Quad sum = weights[0] * *reinterpret_cast<const Quad*>(pixel);
#pragma GCC unroll 6
    for (int s = 1; s < count; ++s) sum += weights[s] * *reinterpret_cast<const Quad*>(pixel + s * C);
    *reinterpret_cast<Quad*>(to) = sum;
  }
}

// Input rows are summed first, in whole vectors, into one `wide` row that stays in L1. That leaves the fewest pixels
// for the pass along the row, which can only take one at a time.
template <class T>
void resample_rows(const ResizeCall& image, const T* x, T* y, const Box& box, Range rows, ResampleScratch scratch) {
  const int64_t C = image.C, Q = image.Q, pitch = image.W * C, most = image.column_taps;
  int32_t longest = 0;
  for (int64_t q = 0; q < Q; ++q) {
    scratch.columns[q] = image.resampler.taps(q, box.width, Q, scratch.column_weights + q * most);
    longest = std::max(longest, scratch.columns[q].count);
  }
  // A fixed count unrolls; but a weight of zero would not hide a float that is NaN.
  constexpr decltype(&narrow_row<0>) kNarrow[] = {narrow_row<0>, narrow_row<1>, narrow_row<2>, narrow_row<3>,
                                                  narrow_row<4>, narrow_row<5>, narrow_row<6>};
  const auto narrow = kNarrow[std::is_same_v<T, uint8_t> && longest <= 6 ? longest : 0];
  std::fill_n(scratch.wide + box.width * C, most * C + kLanes, 0.f);
  for (int64_t p = rows.begin; p < rows.end; ++p) {
    const SourceTaps down = image.resampler.taps(p, box.height, image.P, scratch.row_weights);
    const T* from = x + (box.top + down.first) * pitch + box.left * C;
    for (int r = 0; r < down.count; ++r, from += pitch) {
      const Vec weight = splat(scratch.row_weights[r]);
      for_vectors(0, box.width * C, [=, wide = scratch.wide](int64_t at, int lanes) {
        store(wide + at, fma(weight, load_pixels(from + at, lanes), r ? load(wide + at) : Vec{}));
      });
    }
    narrow(scratch, Q, C, most);
    T* to = y + p * Q * C;
    for_vectors(0, Q * C, [=, row = scratch.narrow](int64_t at, int lanes) {
      store_pixels(to + at, load(row + at, lanes), lanes);
    });
  }
}

template <class T>
Launch resample(Call& call, const ResizeCall& image) {
  const int threads = int(std::clamp<int64_t>(std::max(image.x.size(), image.y.size()) / kImageGrain, 1, call.threads));
  const int64_t bytes = ResampleScratch(image, 0).bytes, P = image.P;
  call.scratch_bytes = threads * bytes;
  return [=](const Frame& frame) {
    parallel(threads, [&](int thread, int count) {
      const ResampleScratch scratch(image, reinterpret_cast<uintptr_t>(frame.scratch) + thread * bytes);
      const Range mine = share(image.N * P, thread, count);
      for (int64_t n = mine.begin / P; n * P < mine.end; ++n) {
        const Box box(frame.data<double>(image.table) + n * image.table_step, image.H, image.W);
        const Range rows{std::max<int64_t>(mine.begin - n * P, 0), std::min(mine.end - n * P, P)};
        resample_rows(image, frame.data<T>(image.x) + n * image.H * image.W * image.C,
                      frame.data<T>(image.y) + n * P * image.Q * image.C, box, rows, scratch);
      }
    });
  };
}

Launch prepare_image_resample(Call& call) {
  const ResizeCall image(call);
  if (image.C > 4 || image.x.dtype == DType::Float64) return {};
  return image.x.dtype == DType::UInt8 ? resample<uint8_t>(call, image) : resample<float>(call, image);
}

// The channels repeat every three vectors. True divisions give the very bits of ToTensor and Normalize.
template <class T>
Launch scale(const ScaleCall& image) {
  return [=](const Frame& frame) {
    const double* table = frame.data<double>(image.table);
    const Vec divisor = splat(float(table[0]));
    Vec mean[3], deviation[3];
    bool normalizes = false;
    for (int at = 0; at < 3 * kLanes; ++at) {
      const double* channel = table + 1 + at % image.C;
      mean[at / kLanes][at % kLanes] = float(channel[0]), deviation[at / kLanes][at % kLanes] = float(channel[image.C]);
      normalizes |= channel[0] != 0 || channel[image.C] != 1;
    }
    const int64_t size = image.x.size(), period = 3 * kLanes;
    parallel_for(ceil_div(size, period), kImageGrain / period, [&](int64_t begin, int64_t end) {
      const T* x = frame.data<T>(image.x) + begin * period;
      float* y = frame.data<float>(image.y) + begin * period;
      int phase = 0;
      for_vectors(0, std::min(end * period, size) - begin * period, [&](int64_t at, int lanes) {
        const Vec unit = load_pixels(x + at, lanes) / divisor;
        store(y + at, normalizes ? (unit - mean[phase]) / deviation[phase] : unit, lanes);
        phase = phase == 2 ? 0 : phase + 1;
      });
    });
  };
}

Launch prepare_image_scale(Call& call) {
  const ScaleCall image(call);
  if (image.C > 4 || image.x.dtype == DType::Float64) return {};
  return image.x.dtype == DType::UInt8 ? scale<uint8_t>(image) : scale<float>(image);
}

}  // namespace

PYCONV_KERNEL(image_crop, prepare_image_crop);
PYCONV_KERNEL(image_resample, prepare_image_resample);
PYCONV_KERNEL(image_scale, prepare_image_scale);

}  // namespace pyconv::PYCONV_TARGET
