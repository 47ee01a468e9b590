// Group norm over channels-last maps, a sample at a time, so that the second pass finds the sample in cache. Threads
// take whole samples if there are enough, and else share each. A sample of one pixel, as in layer norm, is summed
// along its row, with no tables. Memory is the limit.
#include <cmath>

#include "cpu/channel_sums.h"
#include "cpu/sweep.h"
#include "math/layer_checks.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using namespace channel_sums;

// The tensors of one run, from some sample on. `result` is y or dx, and may be the memory of x.
struct Sample {
  const float *x, *dy, *weight, *bias;
  float *result, *mean, *variance;

  PYCONV_INLINE Vec weights(int64_t c, int lanes) const { return weight ? load(weight + c, lanes) : splat(1); }
  float weight_of(int64_t c) const { return weight ? weight[c] : 1; }
};

struct Pair {
  double first = 0, second = 0;
};

// The sums of the two vectors that terms(c, lanes, first, second) gives, in float32 for a stretch at a time.
template <class Terms>
PYCONV_INLINE Pair add_up(int64_t begin, int64_t end, const Terms& terms) {
  Pair total;
  for (; begin < end; begin += 64 * kLanes) {
    Vec firsts{}, seconds{};
    for_vectors(begin, std::min(end, begin + 64 * kLanes), [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
      Vec first{}, second{};
      terms(c, lanes, first, second);
      firsts += lane_numbers() < lanes ? first : Vec{};
      seconds += lane_numbers() < lanes ? second : Vec{};
    });
    total.first += sum_lanes(firsts), total.second += sum_lanes(seconds);
  }
  return total;
}

class GroupNorm {
 public:
  GroupNorm(Call& call, bool backward) : x_(dense_tensor(call, "x", 4)), eps_(call.real("eps")) {
    N = x_.shape[0], C = x_.shape[3], pixels_ = x_.shape[1] * x_.shape[2];
    groups_ = dense_tensor(call, "mean", 2).shape[1];
    call.require(x_.dtype == DType::Float32 && C % groups_ == 0, "x must be float32, in whole groups");
    width_ = C / groups_;
    mean_ = sized_tensor(call, "mean", x_.dtype, N * groups_);
    variance_ = sized_tensor(call, "variance", x_.dtype, N * groups_);
    weight_ = sized_optional(call, "weight", x_.dtype, C);
    bias_ = sized_optional(call, "bias", x_.dtype, C);
    result_ = backward ? sized_optional(call, "dx", x_.dtype, x_.size()) : sized_tensor(call, "y", x_.dtype, x_.size());
    parts_ = N;
    if (backward) {
      dy_ = sized_tensor(call, "dy", x_.dtype, x_.size());
      parts_ = dense_tensor(call, "sums", 3).shape[1];
      sums_ = sized_tensor(call, "sums", x_.dtype, 2 * parts_ * C);
    }
    threads_ = streaming_threads(x_.size(), call.threads);
    const int sharers = pixels_ > 1 && N < 4 * threads_ && N % threads_ ? walk(threads_).threads : 1;
    sharers_ = sharers > N ? sharers : 1;
    threads_ = sharers_ > 1 ? 1 : int(std::min<int64_t>(threads_, parts_));
    workspace_ = pixels_ > 1 ? kTables * walk(sharers_).table() + Sums::floats(walk(sharers_)) : 0;
    workspace_ += backward ? 2 * round_up(C, 16) : 0;
    streams_ = overflows_cache(x_.size() * sizeof(float)) && C % kLanes == 0;
    call.scratch_bytes = threads_ * spaced(workspace_) * sizeof(float);
  }

  void operator()(const Frame& frame) const {
    const auto run = [&](int thread, int threads) {
      float* tables = static_cast<float*>(frame.scratch) + thread * spaced(workspace_);
      const Range parts = share(parts_, thread, threads);
      for (int64_t part = parts.begin; part < parts.end; ++part) {
        // Not in `sums` itself, whose rows share cache lines with those of other threads.
        float* dbias = sums_ ? tables + workspace_ - 2 * round_up(C, 16) : nullptr;
        float* dweight = sums_ ? dbias + round_up(C, 16) : nullptr;
        if (dbias) std::fill_n(dbias, 2 * round_up(C, 16), 0.f);
        for (int64_t n = N * part / parts_; n < N * (part + 1) / parts_; ++n) {
          const Sample each = sample(frame, n);
          if (dbias) {
            pixels_ > 1 ? map_grad(each, tables, dbias, dweight) : row_grad(each, dbias, dweight);
          } else {
            pixels_ > 1 ? map_forward(each, tables) : row_forward(each);
          }
        }
        if (!dbias) continue;
        std::copy_n(dbias, C, frame.data<float>(sums_) + part * C);
        std::copy_n(dweight, C, frame.data<float>(sums_) + (parts_ + part) * C);
      }
    };
    sharers_ > 1 ? run(0, 1) : parallel(threads_, run);
  }

 private:
  static constexpr int kTables = 4;

  Walk walk(int threads) const {
    const int64_t shape[] = {1, 1, pixels_, C};
    return Walk(shape, threads, false);
  }

  Sample sample(const Frame& frame, int64_t n) const {
    const auto at = [&](const Operand& tensor, int64_t size) {
      return tensor ? frame.data<float>(tensor) + n * size : nullptr;
    };
    const int64_t size = pixels_ * C;
    return {at(x_, size),      at(dy_, size),      at(weight_, 0),        at(bias_, 0),
            at(result_, size), at(mean_, groups_), at(variance_, groups_)};
  }

  float inverse(const Sample& s, int64_t group) const { return float(1 / std::sqrt(s.variance[group] + eps_)); }

  void row_forward(const Sample s) const {
    for (int64_t group = 0, begin = 0; group < groups_; ++group, begin += width_) {
      const auto about = [&](float center) {
        return add_up(begin, begin + width_, [&](int64_t c, int lanes, Vec& first, Vec& second) PYCONV_LOOP_BODY {
          first = load(s.x + c, lanes) - center, second = first * first;
        });
      };
      const float rough = float(about(0).first / width_);
      const Pair sums = about(rough);
      const double correction = sums.first / width_, variance = sums.second / width_ - correction * correction;
      s.variance[group] = float(variance < 0 ? 0 : variance);
      const float mean = s.mean[group] = float(rough + correction), scale = inverse(s, group);
      for_vectors(begin, begin + width_, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
        const Vec scaled = (load(s.x + c, lanes) - mean) * scale * s.weights(c, lanes);
        store(s.result + c, s.bias ? scaled + load(s.bias + c, lanes) : scaled, lanes);
      });
    }
  }

  void row_grad(const Sample s, float* dbias, float* dweight) const {
    for (int64_t group = 0, begin = 0; group < groups_; ++group, begin += width_) {
      const float mean = s.mean[group], scale = inverse(s, group);
      const Pair sums =
          add_up(begin, begin + width_, [&](int64_t c, int lanes, Vec& first, Vec& second) PYCONV_LOOP_BODY {
            const Vec unit = (load(s.x + c, lanes) - mean) * scale, dy = load(s.dy + c, lanes);
            store(dbias + c, load(dbias + c, lanes) + dy, lanes);
            store(dweight + c, load(dweight + c, lanes) + dy * unit, lanes);
            first = dy * s.weights(c, lanes), second = first * unit;
          });
      if (!s.result) continue;
      const float offset = float(sums.first / width_), tilt = float(sums.second / width_) * scale;
      for_vectors(begin, begin + width_, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
        const Vec grad = load(s.dy + c, lanes) * s.weights(c, lanes);
        store(s.result + c, (grad - offset - (load(s.x + c, lanes) - mean) * tilt) * scale, lanes);
      });
    }
  }

  // Gives each channel of `table` value(group, c).
  template <class Value>
  void fill(const Walk& walk, float* table, const Value& value) const {
    for (int64_t group = 0, c = 0; group < groups_; ++group) {
      for (const int64_t end = c + width_; c < end; ++c) table[c] = value(group, c);
    }
    walk.fill(table, [&](int64_t c) { return table[c]; });
  }

  void map_forward(const Sample s, float* tables) const {
    const Walk walk = this->walk(sharers_);
    float *mean = tables, *scale = mean + walk.table(), *shift = scale + walk.table();
    double center = 0, squares = 0;  // of the group so far, which each channel joins as in Welford's update
    int64_t group = 0, joined = 0;
    measure_channels({walk, tables + kTables * walk.table()}, s.x, mean,
                     [&](int64_t, double own_mean, double own_squares) {
                       const double gap = own_mean - center;
                       center += gap * (1.0 / ++joined);  // a division that need not wait for the last
                       squares += own_squares + pixels_ * gap * (own_mean - center);
                       if (joined < width_) return;
                       s.mean[group] = float(center), s.variance[group++] = float(squares / (pixels_ * width_));
                       center = squares = joined = 0;
                     });
    fill(walk, mean, [&](int64_t group, int64_t) { return s.mean[group]; });
    for (int64_t g = 0; g < groups_; ++g) std::fill_n(scale + g * width_, width_, inverse(s, g));
    walk.fill(scale, [&](int64_t c) { return scale[c] * s.weight_of(c); });
    walk.fill(shift, [&](int64_t c) { return s.bias ? s.bias[c] : 0; });
    const bool streams = streams_ && s.result != s.x && can_stream(s.result);
    parallel(walk.threads, [&](int thread, int) { normalise(s, walk, tables, thread, streams); });
  }

  static void normalise(const Sample s, const Walk walk, const float* mean, int thread, bool streams) {
    const float *scale = mean + walk.table(), *shift = scale + walk.table();
    walk.vectors(share(walk.lines, thread, walk.threads), [&](int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
      const Vec y = fma(load(s.x + at + c, lanes) - load(mean + c), load(scale + c), load(shift + c));
      if (!streams) return store(s.result + at + c, y, lanes);
      prefetch(s.x, walk.size + at + c);  // the next sample
      stream(s.result + at + c, y);
    });
    if (streams) finish_streams();
  }

  void map_grad(const Sample s, float* tables, float* dbias, float* dweight) const {
    const Walk walk = this->walk(sharers_);
    float *mean = tables, *scale = mean + walk.table(), *offset = scale + walk.table(), *tilt = offset + walk.table();
    const Sums sums{walk, tables + kTables * walk.table()};
    fill(walk, mean, [&](int64_t group, int64_t) { return s.mean[group]; });
    parallel(walk.threads, [&](int thread, int) { add_up_grads(s, sums, mean, thread); });
    sums.combine();
    for (int64_t group = 0, begin = 0; group < groups_; ++group, begin += width_) {
      const double unit = inverse(s, group), share = unit / (pixels_ * width_);
      Pair total;
      for (int64_t c = begin; c < begin + width_; ++c) {
        dbias[c] += float(sums.first(c)), dweight[c] += float(sums.second(c) * unit);
        total.first += sums.first(c) * s.weight_of(c), total.second += sums.second(c) * s.weight_of(c);
        scale[c] = float(unit * s.weight_of(c));
      }
      std::fill_n(offset + begin, width_, float(total.first * share));
      std::fill_n(tilt + begin, width_, float(total.second * unit * unit * share));
    }
    if (!s.result) return;
    for (float* table : {scale, offset, tilt}) walk.fill(table, [&](int64_t c) { return table[c]; });
    parallel(walk.threads, [&](int thread, int) { spread_grads(s, walk, tables, thread); });
  }

  static void add_up_grads(const Sample s, const Sums sums, const float* mean, int thread) {
    sums.gather(thread, true, [&](Range block, float* first, float* second) PYCONV_LOOP_BODY {
      sums.walk.vectors(block, [&](int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
        prefetch(s.x, at + c + kAhead), prefetch(s.dy, at + c + kAhead);
        const Vec dy = load(s.dy + at + c, lanes);
        add_to(first + c, dy, lanes);
        add_to(second + c, dy * (load(s.x + at + c, lanes) - load(mean + c)), lanes);
      });
    });
  }

  static void spread_grads(const Sample s, const Walk walk, const float* mean, int thread) {
    const float *scale = mean + walk.table(), *offset = scale + walk.table(), *tilt = offset + walk.table();
    walk.vectors(share(walk.lines, thread, walk.threads), [&](int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
      const Vec through_statistics = fma(load(s.x + at + c, lanes) - load(mean + c), load(tilt + c), load(offset + c));
      store(s.result + at + c, load(s.dy + at + c, lanes) * load(scale + c) - through_statistics, lanes);
    });
  }

  Operand x_, dy_, weight_, bias_, result_, mean_, variance_, sums_;
  double eps_;
  int64_t N, C, pixels_, groups_, width_;
  int64_t parts_;          // of the samples; each has its own sums for the parameters' gradients
  int64_t workspace_;      // floats for each of the threads
  int threads_, sharers_;  // that take whole samples, and that share each; one of the two is 1
  bool streams_;
};

Launch prepare_group_norm(Call& call) { return GroupNorm(call, false); }
Launch prepare_group_norm_grad(Call& call) { return GroupNorm(call, true); }

}  // namespace

PYCONV_KERNEL(group_norm, prepare_group_norm);
PYCONV_KERNEL(group_norm_grad, prepare_group_norm_grad);

}  // namespace pyconv::PYCONV_TARGET
