// Interprets the program a block at a time, so that decoding an instruction is paid once for hundreds of elements and
// the registers stay in the first-level cache. Dense operands are used where they lie; scalars and short broadcasts,
// such as a value for each channel, are spelled out whenever they change; the rest is gathered. Limited by memory.
#include "cpu/map_chains.h"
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
constexpr int64_t kStreamed = 1 << 21;     // elements that overflow the caches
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
    int64_t buffer = 0;            // where in the workspace
    Sequence::Repetition pattern;  // of a scalar or a broadcast that is spelled out
    int previous = -1;             // in its chain
    bool deferred = false;         // computed within the chain of its reader
    int output = -1;               // the loop may write straight to this
    bool copied = false;           // a load that is also a result: an output may overwrite its tensor first
  };

  const Sequence& tensor(int index) const { return tensors_[sequence_of_[index]]; }

  // An odd number of cache lines apart, lest loads wait for stores to the same place in another page.
  int64_t reserve(int64_t count) { return std::exchange(workspace_, workspace_ + round_up(count, 32) + 16); }

  // Where an instruction alone reads a result, the two may run as one chain, at the later one's turn.
  void find_chains() {
    int readers[MapProgram::kMaxLength] = {};
    for (int t = 0; t < program_.outputs; ++t) ++readers[program_.results[t]];
    for (int r = 0; r < program_.length; ++r) {
      const auto [op, a, b, c] = program_.code[r];
      if (op > Op::scalar) readers[a] += 1, readers[b] += b != a, readers[c] += c != a && c != b;
    }
    for (int r = 0; r < program_.length; ++r) {
      const auto [op, a, b, c] = program_.code[r];
      for (const int earlier : {a, b}) {
        if (!can_chain(op) || !can_chain(program_.code[earlier].op) || readers[earlier] > 1) continue;
        registers_[r].previous = earlier;
        registers_[earlier].deferred = true;
        break;
      }
    }
  }

  void compile() {
    if (std::is_same_v<T, float>) find_chains();
    int last_use[MapProgram::kMaxLength], inputs_done = 0;
    for (int r = 0; r < program_.length; ++r) {
      last_use[r] = r;
      for (int link = r; link >= 0; link = registers_[link].previous) {
        const auto [op, a, b, c] = program_.code[link];
        if (op > Op::scalar) last_use[a] = last_use[b] = last_use[c] = r;
      }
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
        result.pattern = {1, size_};
      } else if (op != Op::load) {
        result.loop = map_loop<T>(op, registers_[b].pattern.period == 1);
        cost_ += elementwise::is_cheap(op) ? 1 : 8;
      } else if (const auto found = tensor(a).repetition(kLongestPattern);
                 found.span >= std::min(size_, 4 * block_ + 4 * found.period)) {
        result.pattern = found;
      } else {
        cost_ += tensor(a).plain() ? 1 : 2;
      }
      if (result.deferred) continue;
      passes_ += result.loop != nullptr;
      for (int done = 0; done < r; ++done) {
        const Register& old = registers_[done];
        if (last_use[done] == r && !old.pattern.period && !old.deferred) unused.push_back(old.buffer);
      }
      if (result.pattern.period || unused.empty()) {
        result.buffer = reserve(block_ + result.pattern.period);
      } else {
        result.buffer = unused.back();
        unused.pop_back();
      }
    }
  }

  // For the span that holds `position`.
  void spell_out(const Frame& frame, int r, int64_t position, T* pattern) const {
    const auto [period, span] = registers_[r].pattern;
    const auto step = program_.code[r];
    const int64_t length = block_ + period - 1;
    if (step.op == Op::scalar) {
      pattern[0] = T(frame.scalars[program_.scalars[step.a]]);
    } else {
      tensor(step.a).gather(frame, position - position % span, period, pattern);
    }
    if (period == 1) return void(std::fill_n(pattern, length, T(pattern[0])));
    for (int64_t have = period; have < length; have *= 2)
      std::copy_n(pattern, std::min(have, length - have), pattern + have);
  }

  void compute(int r, const T* const* values, T* result, int count) const {
    if constexpr (std::is_same_v<T, float>) {
      if (registers_[r].previous >= 0) {
        Link links[MapProgram::kMaxLength], *first = std::end(links);
        int start = 0;
        for (int link = r; link >= 0; link = registers_[link].previous) {
          const auto [op, a, b, c] = program_.code[link];
          start = registers_[link].previous < 0 ? a : registers_[link].previous;
          *--first = {op, a == b ? Link::kBoth : start == a ? Link::kLeft : Link::kRight, nullptr};
          if (a != b) first->other = values[start == a ? b : a];
        }
        return run_chain(values[start], first, std::end(links), result, count);
      }
    }
    const auto [op, a, b, c] = program_.code[r];
    registers_[r].loop(values[a], values[b], values[c], result, count);
  }

  // Only the first and the last pass touch memory, so each fetches a share of the next block.
  void prefetch_share(const Frame& frame, int64_t next, int64_t end, int pass) const {
    constexpr int kLine = 64 / sizeof(T);
    const Range lines = share(std::min(block_, end - next) / kLine, pass, passes_);
    for (const Sequence& each : tensors_) {
      if (!each.plain()) continue;
      const T* start = static_cast<const T*>(each.find(frame, next, 0));
      for (int64_t line = lines.begin; line < lines.end; ++line) __builtin_prefetch(start + line * kLine, 0, 2);
    }
  }

  void run(const Frame& frame, T* workspace, int64_t begin, int64_t end) const {
    for (const int64_t first = begin; begin < end;) {
      int64_t stop = end;  // where the next pattern changes
      for (int r = 0; r < program_.length; ++r) {
        const int64_t span = registers_[r].pattern.span;
        if (!span) continue;
        if (begin == first || begin % span == 0) spell_out(frame, r, begin, workspace + registers_[r].buffer);
        stop = std::min(stop, round_up(begin + 1, span));
      }
      run_blocks(frame, workspace, begin, stop);
      begin = stop;
    }
  }

  void run_blocks(const Frame& frame, T* workspace, int64_t begin, int64_t end) const {
    const T* values[MapProgram::kMaxLength];
    for (int count; begin < end; begin += count) {
      count = int(std::min(block_, end - begin));
      for (int t = 0; t < program_.outputs; ++t) count = int(tensor(t).trimmed(begin, count));
      for (int r = 0; r < program_.length; ++r) {
        if (program_.code[r].op == Op::load && !registers_[r].pattern.period)
          count = int(tensor(program_.code[r].a).trimmed(begin, count));
      }
      bool written[MapProgram::kMaxOutputs] = {};
      int pass = 0;
      for (int r = 0; r < program_.length; ++r) {
        const auto [op, a, b, c] = program_.code[r];
        const Register& result = registers_[r];
        T* buffer = workspace + result.buffer;
        if (result.deferred) continue;
        if (result.loop) {
          if (void* own = result.output < 0 ? nullptr : tensor(result.output).find(frame, begin, count)) {
            buffer = static_cast<T*>(own);
            written[result.output] = true;
          }
          if (std::is_integral_v<T> && divides(op) && std::count(values[b], values[b] + count, 0)) {
            raise_fault(frame, 0, kDivisionByZero);
          }
          if (passes_ > 1 && size_ >= kStreamed) prefetch_share(frame, begin + count, end, pass++);
          compute(r, values, buffer, count);
          values[r] = buffer;
        } else if (const int64_t period = result.pattern.period) {
          values[r] = period == 1 ? buffer : buffer + begin % period;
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
  int passes_ = 0;  // over each block
  int threads_;
};

Launch prepare_map(Call& call) {
  const MapCall map(call);
  return dispatch_wide(map.compute, [&](auto zero) -> Launch { return Interpreter<decltype(zero)>(call, map); });
}

}  // namespace

PYCONV_KERNEL(map, prepare_map);

}  // namespace pyconv::PYCONV_TARGET
