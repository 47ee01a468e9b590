// Behind a max pool three quarters of a convolution's output gradient are zeros, and more behind a ReLU. These kernels
// multiply only the rest.
//
// For a chunk of pixels, each output channel gets a list of its nonzero gradients and their places. An entry then meets
// a window of the input: all taps by a slice of channels, whose patch fits the L1 cache. One output channel's window of
// the filter stays in registers for its whole list. The weight gradient needs one load for each multiply-add, and runs
// near their peak rate; the input gradient needs a store too, which is its limit.
#include "cpu/conv/sparse.h"

#include "cpu/conv/chunks.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/sums.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kPatchFloats = 8 << 10;

// An entry is a nonzero gradient, and the place in the patch of its winner's window.
struct Lists {
  float* gradients;
  int32_t *places, *lengths;
  int64_t capacity;  // of each output channel's list

  // Appends the lanes whose gradient is not zero. It may write a whole vector past the list's end.
  PYCONV_INLINE void append(int64_t list, Vec gradient, IVec place) const {
    int64_t end = list * capacity + lengths[list];
#if defined(__AVX512F__)
    const __mmask16 kept = _mm512_cmpneq_ps_mask(gradient, Vec{});
    store(gradients + end, _mm512_maskz_compress_ps(kept, gradient));
    _mm512_storeu_si512(places + end, _mm512_maskz_compress_epi32(kept, __m512i(place)));
    end += __builtin_popcount(kept);
#else
    for (int lane = 0; lane < kLanes; ++lane) {
      gradients[end] = gradient[lane], places[end] = place[lane];
      end += gradient[lane] != 0;
    }
#endif
    lengths[list] = end - list * capacity;
  }
};

// One pass over all lists, for some rows of the window.
struct Sweep {
  Lists lists;
  float* patch;
  int64_t patch_row;
  float* filter;  // (outputs, window)
  int64_t window_floats;
  Range outputs = {};
};

template <int Rows, int Vectors, bool ToInput>
void sweep(const Sweep& job) {
  float* rows[Rows];
  PYCONV_EACH(r, Rows) rows[r] = job.patch + r * job.patch_row;
  const Lists lists = job.lists;
  float* filter = job.filter + job.outputs.begin * job.window_floats;
  for (int64_t k = job.outputs.begin; k < job.outputs.end; ++k, filter += job.window_floats) {
    int64_t entry = k * lists.capacity;
    const int64_t end = entry + lists.lengths[k];
    if (entry == end) continue;
    Vec window[Rows][Vectors];
    PYCONV_EACH(r, Rows)
    PYCONV_EACH(j, Vectors) window[r][j] = ToInput ? load(filter + (r * Vectors + j) * kLanes) : Vec{};
    do {
      const int64_t place = lists.places[entry];
      const Vec gradient = splat(lists.gradients[entry]);
      PYCONV_EACH(r, Rows) PYCONV_EACH(j, Vectors) {
        float* const at = rows[r] + place + j * kLanes;
        if constexpr (ToInput) {
          store(at, fma(window[r][j], gradient, load(at)));
        } else {
          window[r][j] = fma(load(at), gradient, window[r][j]);
        }
      }
    } while (++entry != end);
    if constexpr (!ToInput) PYCONV_EACH(r, Rows) PYCONV_EACH(j, Vectors) {
        float* const at = filter + (r * Vectors + j) * kLanes;
        store(at, load(at) + window[r][j]);
      }
  }
}

// How a square filter's window is held in registers: as many rows at a time as fit, and then the rest.
struct Window {
  int vectors = 0;  // in a slice of channels
  int rows = 0;
  void (*full)(const Sweep&) = nullptr;
  void (*rest)(const Sweep&) = nullptr;

  template <int Side, int Vectors, bool ToInput>
  static Window of() {
    constexpr int rows = std::min(Side, (kRegisters - 1 - ToInput) / (Side * Vectors));
    Window window = {Vectors, rows, sweep<rows, Side * Vectors, ToInput>};
    if constexpr (Side % rows) window.rest = sweep<Side % rows, Side * Vectors, ToInput>;
    return window;
  }
};

template <bool ToInput>
Window choose_window(const ConvShape& shape) {
  if (shape.pool != FusedPool::Max || shape.groups != 1 || shape.R != shape.S || 8 * shape.C < 3 * kLanes) return {};
  if (shape.rows.dilation != 1 || shape.columns.dilation != 1 || shape.rows.stride * shape.columns.stride > 4)
    return {};
  const bool pairs = vectors_for(shape.C) % 2 == 0;
  if (shape.R == 2) return Window::of<2, 2, ToInput>();
  if (shape.R == 3) return pairs && kRegisters == 32 ? Window::of<3, 2, ToInput>() : Window::of<3, 1, ToInput>();
  return shape.R == 5 ? Window::of<5, 1, ToInput>() : Window{};
}

// What both gradients share. They hold the filter as (slices, K, taps, slice), padded with zeros.
class Sparse {
 public:
  Sparse(const ConvShape& shape, const Window& window)
      : shape(shape),
        window(window),
        slice(window.vectors * kLanes),
        slices(ceil_div(shape.C, slice)),
        window_floats(shape.R * shape.S * slice),
        chunks(shape, chunk_pixels()),
        patch(shape, chunks.largest(), slice) {}

  int64_t filter_floats() const { return whole_lines(slices * shape.K * window_floats); }
  int64_t channels_in(int64_t index) const { return std::min(slice, shape.C - index * slice); }

  // A thread's scratch is the patch, the lists and the windows' places.
  int64_t thread_floats() const {
    return spaced(patch.floats() + whole_lines((2 * capacity() + 1) * shape.K + capacity()));
  }

  Sweep list_entries(const float* dy, const uint8_t* winners, const Chunk& chunk, float* space) const {
    const int64_t K = shape.K, entries = K * capacity();
    int32_t *const integers = reinterpret_cast<int32_t*>(space + patch.floats() + entries), *const origins =
                                                                                                integers + entries + K;
    const Lists lists = {space + patch.floats(), integers, integers + entries, capacity()};
    std::fill_n(lists.lengths, K, 0);
    const int64_t windows = patch.list_windows(chunk, origins);
    const int32_t down = patch.pixel(0, 1, 0), across = patch.pixel(0, 0, 1);
    dy += chunks.stored_offset(chunk), winners += chunks.stored_offset(chunk);
    for (int64_t first = 0; first < windows; first += kLanes) {
      for (int64_t k = 0; k < K; k += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, K - k);
        Vec gradients[kLanes], places[kLanes];
        PYCONV_EACH(i, kLanes) {
          const int64_t window = std::min(first + i, windows - 1);
          const IVec winner = load_bytes(winners + window * K + k, lanes);
          gradients[i] = window == first + i ? load(dy + window * K + k, lanes) : Vec{};
          places[i] = Vec(origins[window] + ((winner & 1) != 0 ? across : 0) + ((winner & 2) != 0 ? down : 0));
        }
        transpose(gradients), transpose(places);
        for (int i = 0; i < lanes; ++i) lists.append(k + i, gradients[i], IVec(places[i]));
      }
    }
    return {lists, space, patch.tap(1, 0), nullptr, window_floats};
  }

  void sweep_slice(Sweep job, float* filter, int64_t index, Range outputs) const {
    job.outputs = outputs;
    job.filter = filter + index * shape.K * window_floats;
    for (int64_t done = 0; done + window.rows <= shape.R; done += window.rows) {
      window.full(job);
      job.patch += window.rows * job.patch_row, job.filter += window.rows * shape.S * slice;
    }
    if (window.rest) window.rest(job);
  }

  // Calls body(ours, theirs, channels) for each tap of each slice, with its place in our filter and in w.
  template <class Body>
  void for_each_tap(const Body& body) const {
    const int64_t taps = shape.R * shape.S;
    parallel_for(slices * taps, 1 + 8192 / (slice * shape.K), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t index = i / taps, tap = i % taps;
        body(index * shape.K * window_floats + tap * slice, (tap * shape.C + index * slice) * shape.K,
             channels_in(index));
      }
    });
  }

  ConvShape shape;
  Window window;
  int64_t slice, slices, window_floats;
  Chunks chunks;
  Patch patch;

 private:
  int64_t capacity() const { return whole_vectors(chunks.largest().pixels() / 4); }

  int64_t chunk_pixels() const {
    const int64_t image = shape.stored_rows() * shape.stored_columns() * 4;
    const Patch one(shape, {0, 0, 0, 1, shape.stored_rows() * 2, shape.stored_columns() * 2}, slice);
    return std::max(16.0, image * (kPatchFloats / slice / one.pixels()));
  }
};

}  // namespace

Launch prepare_sparse_input_grad(Call& call, const ConvCall& op) {
  const Window window = choose_window<true>(op.shape);
  if (!window.full) return {};
  const Sparse sparse(op.shape, window);
  const int threads = threads_for(call, op.shape);
  // Patches of one image overlap, so a task owns whole images, and of them some slices.
  const int64_t groups = sparse.chunks.count() / sparse.chunks.per_group();
  const int64_t parts = std::min(sparse.slices, ceil_div(threads, groups));
  if (2 * groups * parts <= threads) return {};
  call.scratch_bytes = (spaced(sparse.filter_floats()) + threads * sparse.thread_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    const ConvShape& shape = sparse.shape;
    const float *dy = frame.data<float>(op.output), *w = frame.data<float>(op.filter);
    const float* addend = frame.data<float>(op.addend);
    float *dx = frame.data<float>(op.input), *filter = static_cast<float*>(frame.scratch);
    sparse.for_each_tap([&](int64_t ours, int64_t theirs, int64_t channels) {
      for (int64_t k = 0; channels < sparse.slice && k < shape.K; ++k)
        std::fill_n(filter + ours + k * sparse.window_floats, sparse.slice, 0.0f);
      transpose_matrix(w + theirs, shape.K, filter + ours, sparse.window_floats, shape.K, channels, true);
    });
    for_each_task(groups * parts, threads, [&](int64_t task, int thread) {
      float* space = filter + spaced(sparse.filter_floats()) + thread * sparse.thread_floats();
      const int64_t first = task / parts * sparse.chunks.per_group(), image = shape.H * shape.W;
      const Range slices = share(sparse.slices, task % parts, parts);
      const int64_t channel = slices.begin * sparse.slice,
                    channels = std::min(shape.C, slices.end * sparse.slice) - channel;
      const Chunk images = sparse.chunks[first];
      for (int64_t pixel = images.n * image; pixel < (images.n + images.images) * image; ++pixel) {
        const int64_t at = pixel * shape.C + channel;
        addend ? copy_floats(addend + at, dx + at, channels) : zero_floats(dx + at, channels);
      }
      for (int64_t i = first; i < first + sparse.chunks.per_group(); ++i) {
        const Chunk chunk = sparse.chunks[i];
        const Sweep job = sparse.list_entries(dy, frame.data<uint8_t>(op.winners), chunk, space);
        for (int64_t index = slices.begin; index < slices.end; ++index) {
          // The patch takes only so many output channels at a time that its sums stay short.
          const int64_t most = kLongestSum / (ceil_div(shape.R, 2) * ceil_div(shape.S, 2));
          for (int64_t k = 0; k < shape.K; k += most) {
            zero_floats(job.patch, sparse.patch.floats());
            sparse.sweep_slice(job, filter, index, {k, std::min(shape.K, k + most)});
            sparse.patch.add_to(dx + index * sparse.slice, chunk, sparse.channels_in(index), job.patch);
          }
        }
      }
    });
  };
}

Launch prepare_sparse_weight_grad(Call& call, const ConvCall& op) {
  const Window window = choose_window<false>(op.shape);
  if (!window.full) return {};
  const Sparse sparse(op.shape, window);
  const int threads = threads_for(call, op.shape);
  // A block is some slices. Each makes the lists anew, so only a large filter is cut up.
  const int64_t blocks = std::min<int64_t>({sparse.slices, threads, ceil_div(sparse.filter_floats(), 128 << 10)});
  const int64_t parts = count_parts(sparse.chunks.count(), blocks, sparse.filter_floats(), threads);
  const int64_t part_floats = spaced(sparse.filter_floats() + whole_lines(op.shape.K));
  call.scratch_bytes = (parts * part_floats + threads * sparse.thread_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    const int64_t K = sparse.shape.K, slice_floats = K * sparse.window_floats;
    const float *x = frame.data<float>(op.input), *dy = frame.data<float>(op.output);
    float *dw = frame.data<float>(op.filter), *dbias = frame.data<float>(op.bias);
    float* sums = static_cast<float*>(frame.scratch);
    for_each_task(parts * blocks, threads, [&](int64_t task, int thread) {
      float* space = sums + parts * part_floats + thread * sparse.thread_floats();
      float *filter = sums + task / blocks * part_floats, *bias = filter + sparse.filter_floats();
      const Range slices = share(sparse.slices, task % blocks, blocks);
      const Range chunks = share(sparse.chunks.count(), task / blocks, parts);
      zero_floats(filter + slices.begin * slice_floats, (slices.end - slices.begin) * slice_floats);
      if (slices.begin == 0) zero_floats(bias, K);
      for (int64_t i = chunks.begin; i < chunks.end; ++i) {
        const Chunk chunk = sparse.chunks[i];
        if (slices.begin == 0) add_rows(dy + sparse.chunks.stored_offset(chunk), chunk.pixels() / 4, K, K, bias);
        const Sweep job = sparse.list_entries(dy, frame.data<uint8_t>(op.winners), chunk, space);
        for (int64_t index = slices.begin; index < slices.end; ++index) {
          sparse.patch.fill(x + index * sparse.slice, chunk, sparse.channels_in(index), job.patch);
          sparse.sweep_slice(job, filter, index, {0, K});
        }
      }
    });
    add_parts(sums, sums + part_floats, parts - 1, part_floats, sparse.filter_floats() + K);
    sparse.for_each_tap([&](int64_t ours, int64_t theirs, int64_t channels) {
      transpose_matrix(sums + ours, sparse.window_floats, dw + theirs, K, channels, K, false);
    });
    if (dbias) copy_floats(sums + sparse.filter_floats(), dbias, K);
  };
}

}  // namespace pyconv::PYCONV_TARGET
