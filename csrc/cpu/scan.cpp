// `scan` for sums along rows of floats. The totals within a vector of doubles take a few shuffles, so that only one
// addition for each vector waits for the one before.
#include "cpu/sweep.h"
#include "math/layer_checks.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int kDoubles = kLanes / 2;
typedef double Doubles __attribute__((vector_size(sizeof(Vec))));
typedef float Floats __attribute__((vector_size(sizeof(Vec) / 2), aligned(4)));

// Sources for `shuffle`, which sees each double as two lanes.
template <int distance>
constexpr int moved_up(int lane) {
  return kLanes + lane - 2 * distance;
}
constexpr int last_double(int lane) { return kLanes - 2 + lane % 2; }

template <int distance = 1>
PYCONV_INLINE Doubles running_sums(Doubles v) {
  if constexpr (distance == kDoubles) {
    return v;
  } else {
    return running_sums<2 * distance>(v + Doubles(shuffle<moved_up<distance>>(Vec{}, Vec(v))));
  }
}

void scan_row(const float* x, float* y, int64_t length) {
  Doubles before{};
  int64_t i = 0;
  for (; i + kDoubles <= length; i += kDoubles) {
    const Doubles sums = running_sums(__builtin_convertvector(*reinterpret_cast<const Floats*>(x + i), Doubles));
    *reinterpret_cast<Floats*>(y + i) = __builtin_convertvector(before + sums, Floats);
    before += Doubles(shuffle<last_double>(Vec(sums), Vec(sums)));
  }
  for (double total = before[0]; i < length; ++i) y[i] = float(total += x[i]);
}

Launch prepare_scan(Call& call) {
  const Operand x = dense_tensor(call, "x", 3), y = sized_tensor(call, "y", x.dtype, x.size());
  if (x.dtype != DType::Float32 || x.shape[2] > 1 || call.text("op") != "sum") return {};
  const int64_t length = x.shape[1];
  call.keep_denormals = true;
  return [=](const Frame& frame) {
    parallel_sweep(x.shape[0], 8192 / length, length * sizeof(float), [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * length; at < end * length; at += length)
        scan_row(frame.data<float>(x) + at, frame.data<float>(y) + at, length);
    });
  };
}

}  // namespace

PYCONV_KERNEL(scan, prepare_scan);

}  // namespace pyconv::PYCONV_TARGET
