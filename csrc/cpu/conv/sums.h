// A weight gradient is a sum over all pixels. Parts of the pixels are summed apart, then added in a fixed order.
#pragma once

#include "cpu/pack.h"
#include "cpu/tasks.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

// Into how many parts to cut `chunks` chunks, when the gradient has `floats` floats in `blocks` independent blocks.
inline int64_t count_parts(int64_t chunks, int64_t blocks, int64_t floats, int threads) {
  constexpr int64_t kSmall = 8 << 10;  // such sums are so cheap that spare tasks can even out the threads
  constexpr int64_t kMostCopied = 1 << 20;

  const auto rounds = [&](int64_t parts) { return ceil_div(blocks * parts, threads) * ceil_div(chunks, parts); };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= std::min<int64_t>(chunks, threads); ++parts)
    if (rounds(parts) < 0.9 * rounds(best)) best = parts;
  // Blocks may differ in size, and a copy costs no more than a chunk.
  if (chunks >= 8 * threads && floats * threads <= kMostCopied) best = threads;
  if (floats <= kSmall && threads > 1 && chunks >= 16 * best) best *= 4;
  return best * ceil_div(chunks, best * kLongestSum);
}

// total += each of `count` arrays of `floats` floats, which are `stride` apart.
inline void add_parts(float* total, const float* parts, int64_t count, int64_t stride, int64_t floats) {
  constexpr int64_t kPiece = 1024;
  if (count == 0) return;
  parallel_for(ceil_div(floats, kPiece), 1 + 16 / count, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * kPiece; at < end * kPiece; at += kPiece)
      for (int64_t i = 0; i < count; ++i)
        add_floats(parts + i * stride + at, total + at, std::min(kPiece, floats - at));
  });
}

// sums (columns) += the rows of a matrix.
inline void add_rows(const float* matrix, int64_t rows, int64_t columns, int64_t stride, float* sums) {
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int lanes = std::min<int64_t>(kLanes, columns - j);
    Vec even = {}, odd = {};
    for (int64_t i = 0; i + 1 < rows; i += 2)
      even += load(matrix + i * stride + j, lanes), odd += load(matrix + (i + 1) * stride + j, lanes);
    if (rows % 2) even += load(matrix + (rows - 1) * stride + j, lanes);
    store(sums + j, load(sums + j, lanes) + (even + odd), lanes);
  }
}

// The whole scheme, for a gradient so small that each part holds all of it.
class SmallSums {
 public:
  SmallSums(const ConvCall& op, int64_t chunks, int threads)
      : dw_(op.filter),
        dbias_(op.bias),
        filter_floats_(op.filter.size()),
        outputs_(op.shape.K),
        chunks_(chunks),
        parts_(count_parts(chunks, 1, filter_floats_, threads)),
        threads_(threads) {}

  int64_t scratch_floats(int64_t thread_floats) const { return parts_ * part_floats() + threads_ * thread_floats; }

  // add(chunk, dw, dbias, space) adds a chunk's share, with `thread_floats` floats of scratch. `dbias` may be null.
  template <class Add>
  void run(const Frame& frame, int64_t thread_floats, const Add& add) const {
    float* const sums = static_cast<float*>(frame.scratch);
    for_each_task(parts_, threads_, [&](int64_t part, int thread) {
      float *own = sums + part * part_floats(), *space = sums + parts_ * part_floats() + thread * thread_floats;
      zero_floats(own, filter_floats_ + outputs_);
      for (int64_t i = split_at(chunks_, part, parts_), end = split_at(chunks_, part + 1, parts_); i < end; ++i)
        add(i, own, dbias_ ? own + filter_floats_ : nullptr, space);
    });
    add_parts(sums, sums + part_floats(), parts_ - 1, part_floats(), filter_floats_ + outputs_);
    copy_floats(sums, frame.data<float>(dw_), filter_floats_);
    if (dbias_) copy_floats(sums + filter_floats_, frame.data<float>(dbias_), outputs_);
  }

 private:
  int64_t part_floats() const { return spaced(whole_lines(filter_floats_ + outputs_)); }

  Operand dw_, dbias_;
  int64_t filter_floats_, outputs_, chunks_, parts_;
  int threads_;
};

}  // namespace pyconv::PYCONV_TARGET
