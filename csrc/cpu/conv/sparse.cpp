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

struct Entry {
  int32_t place;  // of the winner's window in the patch
  float gradient;
};

// One pass over all lists, for some rows of the window.
struct Sweep {
  const Entry* entries;
  const int32_t* starts;  // of each output channel's list, and the end of the last
  int64_t outputs;
  float* patch;
  int64_t patch_row;
  float* filter;  // (outputs, window)
  int64_t window_floats;
};

template <int Rows, int Vectors, bool ToInput>
void sweep(const Sweep& job) {
  float* rows[Rows];
  PYCONV_EACH(r, Rows) rows[r] = job.patch + r * job.patch_row;
  const Entry *entry = job.entries, *const entries = job.entries;
  float* filter = job.filter;
  for (int64_t k = 0; k < job.outputs; ++k, filter += job.window_floats) {
    const Entry* const end = entries + job.starts[k + 1];
    if (entry == end) continue;
    Vec window[Rows][Vectors];
    PYCONV_EACH(r, Rows)
    PYCONV_EACH(j, Vectors) window[r][j] = ToInput ? load(filter + (r * Vectors + j) * kLanes) : Vec{};
    do {
      const int64_t place = entry->place;
      const Vec gradient = splat(entry->gradient);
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

// How a square filter's window is held in registers: in one sweep, or its upper rows in one and the rest in another.
struct Window {
  int vectors = 0;  // in a slice of channels
  int upper_rows = 0;
  void (*upper)(const Sweep&) = nullptr;
  void (*lower)(const Sweep&) = nullptr;

  template <int Side, int Vectors, bool ToInput>
  static Window of() {
    constexpr int rows = std::min(Side, (kRegisters - 1 - ToInput) / (Side * Vectors));
    if constexpr (rows == Side)
      return {Vectors, rows, sweep<Side, Side * Vectors, ToInput>};
    else if constexpr (2 * rows >= Side)
      return {Vectors, rows, sweep<rows, Side * Vectors, ToInput>, sweep<Side - rows, Side * Vectors, ToInput>};
    return {};
  }
};

template <bool ToInput>
Window choose_window(const ConvShape& shape) {
  if (shape.pool != FusedPool::Max || shape.groups != 1 || shape.R != shape.S || shape.C < 3 * kLanes / 4) return {};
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

  // A thread's scratch is the patch, the lists, their starts and the windows' places.
  int64_t thread_floats() const {
    return patch.floats() + whole_lines(2 * most_entries() + shape.K + 1 + most_windows());
  }

  Sweep list_entries(const float* dy, const uint8_t* winners, const Chunk& chunk, float* space) const {
    Entry* const entries = reinterpret_cast<Entry*>(space + patch.floats());
    int32_t *const starts = reinterpret_cast<int32_t*>(entries + most_entries()), *const places = starts + shape.K + 1;
    int64_t windows = 0;
    for (int64_t image = 0; image < chunk.images; ++image)
      for (int64_t row = 0; row < chunk.rows; row += 2)
        for (int64_t column = 0; column < chunk.columns; column += 2)
          places[windows++] = patch.pixel(image, row, column);
    const int32_t down = patch.pixel(0, 1, 0), across = patch.pixel(0, 0, 1);
    const int32_t corners[] = {0, across, down, down + across};
    const int64_t K = shape.K, first = chunks.stored_offset(chunk);
    int64_t count = starts[0] = 0;
    for (int64_t k = 0; k < K; ++k) {
      for (int64_t i = 0, at = first + k; i < windows; ++i, at += K) {
        entries[count] = {places[i] + corners[winners[at] & 3], dy[at]};
        count += dy[at] != 0;
      }
      starts[k + 1] = count;
    }
    return {entries, starts, K, space, patch.tap(1, 0), nullptr, window_floats};
  }

  void sweep_slice(Sweep job, float* filter, int64_t index) const {
    job.filter = filter + index * shape.K * window_floats;
    window.upper(job);
    job.patch += window.upper_rows * job.patch_row, job.filter += window.upper_rows * shape.S * slice;
    if (window.lower) window.lower(job);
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
  int64_t most_windows() const { return chunks.largest().pixels() / 4; }
  int64_t most_entries() const { return most_windows() * shape.K; }

  int64_t chunk_pixels() const {
    const int64_t image = shape.stored_rows() * shape.stored_columns() * 4;
    const Patch one(shape, {0, 0, 0, 1, shape.stored_rows() * 2, shape.stored_columns() * 2}, slice);
    return std::max(16.0, image * (kPatchFloats / slice / one.pixels()));
  }
};

}  // namespace

Launch prepare_sparse_input_grad(Call& call, const ConvCall& op) {
  const Window window = choose_window<true>(op.shape);
  if (!window.upper) return {};
  const Sparse sparse(op.shape, window);
  const int threads = threads_for(call, op.shape);
  // Patches of one image overlap, so a task owns whole images, and of them some slices.
  const int64_t groups = sparse.chunks.count() / sparse.chunks.per_group();
  const int64_t parts = std::min(sparse.slices, ceil_div(threads, groups));
  if (2 * groups * parts <= threads) return {};
  call.scratch_bytes = (sparse.filter_floats() + threads * sparse.thread_floats()) * sizeof(float);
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
      float* space = filter + sparse.filter_floats() + thread * sparse.thread_floats();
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
          zero_floats(job.patch, sparse.patch.floats());
          sparse.sweep_slice(job, filter, index);
          sparse.patch.add_to(dx + index * sparse.slice, chunk, sparse.channels_in(index), job.patch);
        }
      }
    });
  };
}

Launch prepare_sparse_weight_grad(Call& call, const ConvCall& op) {
  const Window window = choose_window<false>(op.shape);
  if (!window.upper) return {};
  const Sparse sparse(op.shape, window);
  const int threads = threads_for(call, op.shape);
  // A block is some slices. Each makes the lists anew, so only a large filter is cut up.
  const int64_t blocks = std::min<int64_t>({sparse.slices, threads, ceil_div(sparse.filter_floats(), 128 << 10)});
  const int64_t parts = count_parts(sparse.chunks.count(), blocks, sparse.filter_floats(), threads);
  const int64_t part_floats = sparse.filter_floats() + whole_lines(op.shape.K);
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
          sparse.sweep_slice(job, filter, index);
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
