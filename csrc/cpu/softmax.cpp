// Softmax and its gradient. Threads share the rows. A long row stays in cache for its passes (maximum, exponentials,
// scaling), and short ones lie side by side in a vector. The exponentials limit softmax, and memory its gradient.
#include "cpu/exponentials.h"
#include "cpu/sweep.h"
#include "math/softmax_call.h"

namespace pyconv::PYCONV_TARGET {
namespace {

PYCONV_INLINE Vec permute(Vec v, IVec sources) {
#ifdef __clang__
  return __builtin_shufflevector(v, sources);
#else
  return __builtin_shuffle(v, sources);
#endif
}

// As many whole rows as fit a vector.
class PackedRows {
 public:
  explicit PackedRows(int columns) : span_(kLanes / columns * columns) {
    const IVec lane = lane_numbers(), column = lane % columns;
    first_ = lane - column;
    for (int distance = 1; distance < columns; distance *= 2, ++steps_) {
      has_partner_[steps_] = column + distance < columns;
      partners_[steps_] = (lane + distance) % kLanes;
    }
  }

  // Calls body(i, lanes) for each vector of `count` floats.
  template <class Body>
  PYCONV_INLINE void for_each(int64_t count, const Body& body) const {
    for (int64_t i = 0; i < count; i += span_) body(i, int(std::min<int64_t>(span_, count - i)));
  }

  // Each lane gets the result of its row.
  template <class Combine>
  PYCONV_INLINE Vec fold(Vec v, const Combine& combine) const {
    for (int step = 0; step < steps_; ++step) v = has_partner_[step] ? combine(v, permute(v, partners_[step])) : v;
    return permute(v, first_);
  }

  PYCONV_INLINE Vec sums(Vec v) const { return fold(v, std::plus<Vec>()); }

 private:
  IVec first_, partners_[4], has_partner_[4];
  int span_, steps_ = 0;
};

// In three loops, since the processor cannot see past one whole chain of dependent steps.
void softmax_of_short_rows(const float* x, float* y, int64_t count, int columns, bool log) {
  const PackedRows rows(columns);
  constexpr int64_t kVectors = 64;
  for (int64_t block; count > 0; count -= block, x += block, y += block) {
    block = std::min(count, kVectors * (kLanes / columns) * columns);
    Vec shifted[kVectors], powers[kVectors];
    int vectors = 0;
    rows.for_each(block, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
      const Vec logits = load(x + i, lanes);
      shifted[vectors++] = logits - rows.fold(logits, [](Vec a, Vec b) { return max(a, b); });
    });
    for (int v = 0; v < vectors; ++v) {
      prefetch(x, block + v * kLanes), prefetch(y, block + v * kLanes);
      powers[v] = exp(shifted[v]);
    }
    vectors = 0;
    rows.for_each(block, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
      const Vec sums = rows.sums(powers[vectors]);
      store(y + i, log ? shifted[vectors] - PYCONV_TARGET::log(sums) : powers[vectors] / sums, lanes);
      ++vectors;
    });
  }
}

void softmax_of_row(const float* x, float* y, int64_t columns, bool log) {
  const RowSum norm = exponentiate(x, columns, log ? nullptr : y);
  const float factor = log ? std::log(norm.sum) : 1 / norm.sum;
  for_vectors(0, columns, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
    store(y + c, log ? load(x + c, lanes) - norm.top - factor : load(y + c, lanes) * factor, lanes);
  });
}

// What a row adds up, and the gradient from that total.
PYCONV_INLINE Vec term(Vec dy, Vec y, bool log) { return log ? dy : dy * y; }
PYCONV_INLINE Vec slope(Vec dy, Vec y, Vec total, bool log) { return log ? dy - exp(y) * total : y * (dy - total); }

void grad_of_short_rows(const float* dy, const float* y, float* dx, int64_t count, int columns, bool log) {
  const PackedRows rows(columns);
  rows.for_each(count, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    prefetch(dy, i + kAhead), prefetch(y, i + kAhead), prefetch(dx, i + kAhead);
    const Vec grad = load(dy + i, lanes), result = load(y + i, lanes);
    store(dx + i, slope(grad, result, rows.sums(term(grad, result, log)), log), lanes);
  });
}

void grad_of_row(const float* dy, const float* y, float* dx, int64_t columns, bool log) {
  double total = 0;
  for (int64_t begin = 0; begin < columns; begin += 64 * kLanes) {
    Vec sums{};
    for_vectors(begin, std::min(columns, begin + 64 * kLanes), [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
      sums += term(load(dy + c, lanes), load(y + c, lanes), log);
    });
    total += sum_lanes(sums);
  }
  for_vectors(0, columns, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
    store(dx + c, slope(load(dy + c, lanes), load(y + c, lanes), splat(float(total)), log), lanes);
  });
}

// Calls body(offset, count) on one long row, or on many short ones, at a time.
template <class Body>
void for_rows(int64_t rows, int64_t columns, const Body& body) {
  const bool packed = columns <= kLanes;
  parallel_sweep(rows, 4096 / (columns + (packed ? 0 : 48)), columns * sizeof(float), [&](int64_t begin, int64_t end) {
    const int64_t count = (packed ? end - begin : 1) * columns;
    for (int64_t at = begin * columns; at < end * columns; at += count) body(at, count);
  });
}

Launch prepare_softmax(Call& call) {
  const SoftmaxCall softmax(call);
  const int64_t columns = softmax.columns;
  if (softmax.x.dtype != DType::Float32 || columns > kLongestSoftmax) return {};
  return [=](const Frame& frame) {
    float *x = frame.data<float>(softmax.x), *y = frame.data<float>(softmax.y);
    for_rows(softmax.rows, columns, [&](int64_t at, int64_t count) {
      columns <= kLanes ? softmax_of_short_rows(x + at, y + at, count, int(columns), softmax.log)
                        : softmax_of_row(x + at, y + at, columns, softmax.log);
    });
  };
}

Launch prepare_softmax_grad(Call& call) {
  const Operand result = dense_tensor(call, "y", 2);
  call.require(result.dtype == DType::Float32, "y must be float32");
  const Operand grad = sized_tensor(call, "dy", result.dtype, result.size());
  const Operand input_grad = sized_tensor(call, "dx", result.dtype, result.size());
  const int64_t columns = result.shape[1];
  const bool log = call.flag("log");
  return [=](const Frame& frame) {
    float *dy = frame.data<float>(grad), *y = frame.data<float>(result), *dx = frame.data<float>(input_grad);
    for_rows(result.shape[0], columns, [&](int64_t at, int64_t count) {
      columns <= kLanes ? grad_of_short_rows(dy + at, y + at, dx + at, count, int(columns), log)
                        : grad_of_row(dy + at, y + at, dx + at, columns, log);
    });
  };
}

}  // namespace

PYCONV_KERNEL(softmax, prepare_softmax);
PYCONV_KERNEL(softmax_grad, prepare_softmax_grad);

}  // namespace pyconv::PYCONV_TARGET
