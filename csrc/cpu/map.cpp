// Interprets the program a block at a time, so that decoding an instruction is paid once for hundreds of elements and
// the registers stay in the first-level cache. Dense operands are used where they lie; scalars and short broadcasts,
// such as a value for each channel, are spelled out once a run; the rest is gathered. Limited by memory.
#include "cpu/map_loops.h"
#include "cpu/planes.h"
#include "cpu/simd.h"
#include "math/fault.h"
#include "math/map_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using elementwise::Op;

constexpr int64_t kLongestPattern = 4096;  // elements
constexpr int64_t kGrain = 32768;          // elements times instructions

template <class T>
class Interpreter {
 public:
  Interpreter(Call& call, const MapCall& map) : program_(map.program) {
    const auto walk = map.walk();
    size_ = walk.size();
    block_ = (program_.length > 8 ? 2048 : 4096) / sizeof(T);
    for (int t = 0; t < MapProgram::kMaxTensors; ++t) {
      if (!map.tensors[t]) continue;
      sequence_of_[t] = int(tensors_.size());
      tensors_.emplace_back(map.tensors[t], walk.of(t), map.compute);
      if (walk.rank > 1 && walk.strides[walk.rank - 1][t] > 1) block_ = kLongestPattern;  // enough rows to transpose
    }
    block_ = std::min(block_, round_up(size_, 16));
    compile();
    threads_ = int(std::clamp<int64_t>(std::min(size_ * cost_ / kGrain, size_ / 64), 1, call.threads));
    call.scratch_bytes = threads_ * workspace_ * sizeof(T);
    call.keep_denormals = true;
  }

  void operator()(const Frame& frame) const {
    parallel(threads_, [&](int thread, int threads) {
      const Range lines = share(ceil_div(size_, 64), thread, threads);
      run(frame, static_cast<T*>(frame.scratch) + thread * workspace_, lines.begin * 64,
          std::min(size_, lines.end * 64));
    });
  }

 private:
  struct Register {
    MapLoop<T> loop = nullptr;
    int64_t buffer = 0;   // where in the workspace
    int64_t period = 0;   // of a scalar or a broadcast that is spelled out
    int output = -1;      // the loop may write straight to this
    bool copied = false;  // a load that is also a result: an output may overwrite its tensor first
  };

  const Sequence& tensor(int index) const { return tensors_[sequence_of_[index]]; }

  // An odd number of cache lines apart, lest loads wait for stores to the same place in another page.
  int64_t reserve(int64_t count) { return std::exchange(workspace_, workspace_ + round_up(count, 32) + 16); }

  void compile() {
    int last_use[MapProgram::kMaxLength], inputs_done = 0;
    for (int r = 0; r < program_.length; ++r) {
      const auto [op, a, b, c] = program_.code[r];
      last_use[r] = r;
      if (op > Op::scalar) last_use[a] = last_use[b] = last_use[c] = r;
    }
    for (int r = 0; r < program_.length; ++r) {
      if (program_.code[r].op == Op::load) inputs_done = std::max(inputs_done, last_use[r]);
    }
    for (int t = 0; t < program_.outputs; ++t) {
      const int r = program_.results[t];
      last_use[r] = program_.length;
      registers_[r].copied = true;
      if (r >= inputs_done) registers_[r].output = t;  // any earlier, it might overwrite an input
    }
    std::vector<int64_t> unused;
    for (int r = 0; r < program_.length; ++r) {
      const auto [op, a, b, c] = program_.code[r];
      Register& result = registers_[r];
      if (op == Op::scalar) {
        result.period = 1;
      } else if (op != Op::load) {
        result.loop = map_loop<T>(op, registers_[b].period == 1);
        cost_ += elementwise::is_cheap(op) ? 1 : 8;
      } else if (const int64_t period = tensor(a).period(); period <= kLongestPattern && period < size_) {
        result.period = period;
      } else {
        cost_ += tensor(a).plain() ? 1 : 2;
      }
      for (int done = 0; done < r; ++done) {
        if (last_use[done] == r && !registers_[done].period) unused.push_back(registers_[done].buffer);
      }
      if (result.period || unused.empty()) {
        result.buffer = reserve(block_ + result.period);
      } else {
        result.buffer = unused.back();
        unused.pop_back();
      }
    }
  }

  void spell_out_patterns(const Frame& frame, T* workspace) const {
    for (int r = 0; r < program_.length; ++r) {
      const int64_t period = registers_[r].period, length = block_ + period - 1;
      if (!period) continue;
      const auto step = program_.code[r];
      T* pattern = workspace + registers_[r].buffer;
      if (step.op == Op::scalar) {
        pattern[0] = T(frame.scalars[program_.scalars[step.a]]);
      } else {
        tensor(step.a).gather(frame, 0, period, pattern);
      }
      if (period == 1) {
        std::fill_n(pattern, length, T(pattern[0]));
        continue;
      }
      for (int64_t have = period; have < length; have *= 2)
        std::copy_n(pattern, std::min(have, length - have), pattern + have);
    }
  }

  void run(const Frame& frame, T* workspace, int64_t begin, int64_t end) const {
    spell_out_patterns(frame, workspace);
    const T* values[MapProgram::kMaxLength];
    for (int count; begin < end; begin += count) {
      count = int(std::min(block_, end - begin));
      for (const Sequence& each : tensors_) {
        if (each.period() > kLongestPattern) count = int(each.trimmed(begin, count));
      }
      bool written[MapProgram::kMaxOutputs] = {};
      for (int r = 0; r < program_.length; ++r) {
        const auto [op, a, b, c] = program_.code[r];
        const Register& result = registers_[r];
        T* buffer = workspace + result.buffer;
        if (result.loop) {
          if (void* own = result.output < 0 ? nullptr : tensor(result.output).find(frame, begin, count)) {
            buffer = static_cast<T*>(own);
            written[result.output] = true;
          }
          if (std::is_integral_v<T> && divides(op) && std::count(values[b], values[b] + count, 0)) {
            raise_fault(frame, 0, kDivisionByZero);
          }
          result.loop(values[a], values[b], values[c], buffer, count);
          values[r] = buffer;
        } else if (result.period) {
          values[r] = result.period == 1 ? buffer : buffer + begin % result.period;
        } else if (result.copied) {
          tensor(a).gather(frame, begin, count, buffer);
          values[r] = buffer;
        } else {
          values[r] = tensor(a).read(frame, begin, count, buffer);
        }
      }
      for (int t = 0; t < program_.outputs; ++t) {
        if (!written[t]) tensor(t).scatter(frame, begin, count, values[program_.results[t]]);
      }
    }
  }

  MapProgram program_;
  Register registers_[MapProgram::kMaxLength];
  std::vector<Sequence> tensors_;
  int sequence_of_[MapProgram::kMaxTensors] = {};
  int64_t size_, block_;
  int64_t workspace_ = 0;  // elements for each thread
  int64_t cost_ = 1;
  int threads_;
};

Launch prepare_map(Call& call) {
  const MapCall map(call);
  return dispatch_wide(map.compute, [&](auto zero) -> Launch { return Interpreter<decltype(zero)>(call, map); });
}

}  // namespace

PYCONV_KERNEL(map, prepare_map);

}  // namespace pyconv::PYCONV_TARGET
