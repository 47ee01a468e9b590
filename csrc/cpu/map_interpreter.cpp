#include "cpu/map_interpreter.h"

#include "cpu/sweep.h"
#include "math/fault.h"

namespace pyconv::PYCONV_TARGET {

using elementwise::Op;

constexpr int64_t kLongestPattern = 4096;  // elements
constexpr int64_t kLongestBlock = 1 << 20;
constexpr int64_t kPrefetched = 1 << 21;  // elements that overflow the nearer caches

template <class T>
Interpreter<T>::Interpreter(const MapCall& map) : program_(map.program) {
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
  streams_ = program_.outputs == 1 && overflows_cache(size_ * sizeof(T));
  find_sources();
  form_passes();
  place_registers();
}

// An odd number of cache lines apart, lest loads wait for stores to the same place in another page.
template <class T>
int64_t Interpreter<T>::reserve(int64_t count) {
  return std::exchange(workspace_, workspace_ + round_up(count, 128 / sizeof(T)) + 64 / sizeof(T));
}

template <class T>
void Interpreter<T>::find_sources() {
  for (int t = 0; t < program_.outputs; ++t) {
    cost_ += tensor(t).plain() ? 0 : 2;
    registers_[program_.results[t]].narrow = false;
    registers_[program_.results[t]].copied = true;
  }
  for (int r = 0; r < program_.length; ++r) {
    const auto [op, a, b, c] = program_.code[r];
    if (computes(r) && !chained(r)) registers_[a].narrow = registers_[b].narrow = registers_[c].narrow = false;
  }
  for (int r = 0; r < program_.length; ++r) {
    if (computes(r)) continue;
    sources_.push_back(r);
    const auto step = program_.code[r];
    Register& source = registers_[r];
    const auto found =
        step.op == Op::load ? tensor(step.a).repetition(kLongestPattern) : Sequence::Repetition{1, size_};
    source.narrow &= found.period && kChainWidth % found.period == 0;
    if (found.span >= std::min(size_, 4 * (source.narrow ? kChainWidth : block_) + 4 * found.period)) {
      source.pattern = found;
    } else {
      source.narrow = false;
      cost_ += tensor(step.a).plain() ? 1 : 2;
    }
  }
}

template <class T>
void Interpreter<T>::form_passes() {
  int link_of[MapProgram::kMaxLength], previous = -1;
  for (int r = 0; r < program_.length; ++r) {
    if (!computes(r)) continue;
    const auto [op, a, b, c] = program_.code[r];
    cost_ += elementwise::is_cheap(op) ? 1 : 8;
    if (!chained(r)) {
      passes_.push_back({r, map_loop<T>(op, registers_[b].pattern.period == 1), 0, 0});
      registers_[r].narrow = false;
      previous = -1;
      continue;
    }
    link_of[r] = int(links_.size());
    if (previous < 0) passes_.push_back({r, nullptr, link_of[r], 0});
    passes_.back().result = r, passes_.back().last_link = link_of[r];

    const uint8_t operands[] = {a, b, c}, running = a == previous ? 0 : b == previous ? 1 : c == previous ? 2 : 0;
    const uint8_t restart = operands[running] == previous ? Link::kNone : a;
    const int count = elementwise::operand_count(op);
    const uint8_t first = operands[running == 0], second = count == 3 ? operands[running == 2 ? 1 : 2] : first;
    const bool uniform = count > 1 && registers_[first].pattern.period == 1 && registers_[second].pattern.period == 1;
    links_.push_back({op, running, restart, {first, second}, uniform, Link::kNone});
    for (int i = 0; i < count; ++i) {
      const int read = operands[i];
      registers_[read].single &= uniform && i != running;
      if (!chained(read) || (i == running && read == previous)) continue;
      links_[link_of[read]].result = uint8_t(read);
      registers_[read].narrow &= link_of[read] >= passes_.back().first_link;
    }
    previous = r;
  }
  for (const Pass& pass : passes_) registers_[pass.result].narrow = false;
  for (int r = 0; r < program_.length; ++r) {
    if (chained(r) && !registers_[r].narrow) links_[link_of[r]].result = uint8_t(r);
  }
}

template <class T>
void Interpreter<T>::place_registers() {
  int last_use[MapProgram::kMaxLength], inputs_done = 0;
  for (int r = 0; r < program_.length; ++r) {
    const auto [op, a, b, c] = program_.code[r];
    last_use[r] = r;
    if (computes(r)) last_use[a] = last_use[b] = last_use[c] = r;
  }
  for (const int r : sources_) {
    if (program_.code[r].op == Op::load) inputs_done = std::max(inputs_done, last_use[r]);
  }
  for (int t = 0; t < program_.outputs; ++t) {
    const int r = program_.results[t];
    last_use[r] = program_.length;
    if (computes(r) && r >= inputs_done) registers_[r].output = t;  // any earlier, it might overwrite an input
  }
  bool buffered = program_.outputs > 1 || registers_[program_.results[0]].output < 0;
  std::vector<int64_t> unused;
  for (int r = 0; r < program_.length; ++r) {
    const auto step = program_.code[r];
    Register& own = registers_[r];
    for (int done = 0; done < r; ++done) {
      if (last_use[done] == r && computes(done) && !registers_[done].narrow) unused.push_back(registers_[done].buffer);
    }
    if (own.narrow || !computes(r) || unused.empty()) {
      own.buffer = reserve((own.narrow ? kChainWidth : block_) + own.pattern.period);
    } else {
      own.buffer = unused.back();
      unused.pop_back();
    }
    const int lies_in = step.op == Op::load && !own.pattern.period ? step.a : own.output;
    buffered |= !own.narrow && (lies_in < 0 || !tensor(lies_in).always_found());
  }
  if (!buffered) block_ = kLongestBlock;  // nothing has to fit a buffer
}

template <class T>
Interpreter<T>::Cursor::Cursor(const Interpreter& interpreter, const Frame& frame, T* workspace)
    : frame(frame), workspace(workspace) {
  for (int r = 0; r < interpreter.program_.length; ++r) {
    const Register& each = interpreter.registers_[r];
    places[r] = {workspace + each.buffer, each.narrow ? Place<T>::kNarrow : Place<T>::kWhole};
    spelled[r] = 0;
  }
}

// For the span that holds `position`.
template <class T>
void Interpreter<T>::spell_out(Cursor& cursor, int r, int64_t position) const {
  const auto [period, span] = registers_[r].pattern;
  const auto step = program_.code[r];
  const int64_t length = (registers_[r].narrow ? kChainWidth : block_) + period - 1,
                start = position < span ? 0 : position - position % span;
  T* pattern = cursor.workspace + registers_[r].buffer;
  cursor.spelled[r] = start + span;
  if (step.op == Op::scalar) {
    pattern[0] = T(cursor.frame.scalars[program_.scalars[step.a]]);
  } else if (period == 1) {
    pattern[0] = tensor(step.a).template element<T>(cursor.frame, start);
  } else {
    tensor(step.a).gather(cursor.frame, start, period, pattern);
  }
  if (period == 1)
    return void(std::fill_n(pattern, registers_[r].narrow && registers_[r].single ? 0 : length, T(pattern[0])));
  for (int64_t have = period; have < length; have *= 2)
    std::copy_n(pattern, std::min(have, length - have), pattern + have);
}

// Readies the sources of a block of up to `count` elements, and returns how many it has.
template <class T>
int Interpreter<T>::fetch(Cursor& cursor, int64_t begin, int64_t count) const {
  for (int t = 0; t < program_.outputs; ++t) count = tensor(t).trimmed(begin, count);
  for (const int r : sources_) {
    if (const auto [period, span] = registers_[r].pattern; period) {
      if (begin >= cursor.spelled[r] || begin < cursor.spelled[r] - span) spell_out(cursor, r, begin);
      count = std::min(count, cursor.spelled[r] - begin);
    } else {
      count = tensor(program_.code[r].a).trimmed(begin, count);
    }
  }
  for (const int r : sources_) {
    const Register& source = registers_[r];
    T* found = cursor.workspace + source.buffer;
    if (source.pattern.period) {
      found += source.pattern.period > 1 ? begin % source.pattern.period : 0;
    } else if (source.copied) {
      tensor(program_.code[r].a).gather(cursor.frame, begin, count, found);
    } else {
      found = const_cast<T*>(tensor(program_.code[r].a).read(cursor.frame, begin, count, found));
    }
    cursor.places[r].data = found;
  }
  return int(count);
}

// Only the first and the last pass touch memory, so each fetches a share of the next block.
template <class T>
void Interpreter<T>::prefetch_share(const Frame& frame, int64_t next, int64_t end, int pass) const {
  constexpr int kLine = 64 / sizeof(T);
  const Range lines = share(std::min(block_, end - next) / kLine, pass, int(passes_.size()));
  for (size_t t = streams_; t < tensors_.size(); ++t) {
    if (!tensors_[t].plain()) continue;
    const T* start = static_cast<const T*>(tensors_[t].find(frame, next, 0));
    for (int64_t line = lines.begin; line < lines.end; ++line) __builtin_prefetch(start + line * kLine, 0, 2);
  }
}

template <class T>
void Interpreter<T>::run(Cursor& cursor, Range range, T* into) const {
  const Frame& frame = cursor.frame;
  Place<T>* places = cursor.places;
  for (int64_t begin = range.begin, count; begin < range.end; begin += count) {
    count = fetch(cursor, begin, std::min(block_, range.end - begin));
    T* targets[MapProgram::kMaxOutputs];
    for (int t = 0; t < program_.outputs; ++t) {
      const int r = program_.results[t];
      targets[t] = into ? into + (begin - range.begin) : static_cast<T*>(tensor(t).find(frame, begin, count));
      if (registers_[r].output == t) places[r].data = targets[t] ? targets[t] : cursor.workspace + registers_[r].buffer;
    }
    for (const Pass& pass : passes_) {
      const auto [op, a, b, c] = program_.code[pass.result];
      T* result = places[pass.result].data;
      if (passes_.size() > 1 && size_ >= kPrefetched && !into)
        prefetch_share(frame, begin + count, range.end, int(&pass - passes_.data()));
      if (pass.loop) {
        if (std::is_integral_v<T> && divides(op) && std::count(places[b].data, places[b].data + count, 0))
          raise_fault(frame, 0, kDivisionByZero);
        pass.loop(places[a].data, places[b].data, places[c].data, result, int(count));
      } else if constexpr (std::is_same_v<T, float>) {
        // Memory that the chain has just read is in cache anyway.
        const bool streams =
            streams_ && !into && result == targets[0] && can_stream(result) &&
            std::none_of(sources_.begin(), sources_.end(), [&](int r) { return places[r].data == result; });
        run_chain(&links_[pass.first_link], &links_[pass.last_link], places, int(count), streams);
      }
    }
    for (int t = 0; t < program_.outputs; ++t) {
      const T* result = places[program_.results[t]].data;
      if (result == targets[t]) continue;
      into ? void(std::copy_n(result, count, targets[t])) : tensor(t).scatter(frame, begin, count, result);
    }
  }
}

template class Interpreter<float>;
template class Interpreter<double>;
template class Interpreter<int64_t>;
template class Interpreter<uint8_t>;

}  // namespace pyconv::PYCONV_TARGET
