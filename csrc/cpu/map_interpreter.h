// Interprets a program of `map` a block at a time, so that decoding an instruction is paid once for hundreds of
// elements and the registers stay in the first-level cache. Dense operands are used where they lie; scalars and short
// broadcasts, such as a value for each channel, are spelled out whenever they change; the rest is gathered.
#pragma once

#include "cpu/map_chains.h"
#include "cpu/map_loops.h"
#include "cpu/planes.h"
#include "math/map_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {

// For float, double, int64_t, and uint8_t for logic on bools. Positions count in the order of `MapCall::walk`.
template <class T>
class Interpreter {
 public:
  explicit Interpreter(const MapCall& map);

  // What one thread keeps from one stretch to the next.
  struct Cursor {
    Cursor(const Interpreter& interpreter, const Frame& frame, T* workspace);

    const Frame& frame;
    T* workspace;
    Place<T> places[MapProgram::kMaxLength];
    int64_t spelled[MapProgram::kMaxLength];  // where the span of each pattern ends
  };

  // Computes the elements of `range`, into the outputs or else, for one output, `into` this memory.
  void run(Cursor& cursor, Range range, T* into = nullptr) const;

  bool streams() const { return streams_; }
  int64_t size() const { return size_; }
  int64_t cost() const { return cost_; }            // in cheap instructions for each element
  int64_t workspace() const { return workspace_; }  // elements for each cursor

 private:
  struct Register {
    int64_t buffer = 0;            // where in the workspace
    Sequence::Repetition pattern;  // of a scalar or a broadcast that is spelled out
    bool narrow = true;            // see Place
    bool single = true;            // only chains read it, and as a uniform operand, so its first element will do
    bool copied = false;           // a load that is also a result: an output may overwrite its tensor first
    int output = -1;               // the result may go straight to this
  };

  // One loop over a block: a chain, or a lone instruction.
  struct Pass {
    int result;
    MapLoop<T> loop;
    int first_link, last_link;
  };

  const Sequence& tensor(int index) const { return tensors_[sequence_of_[index]]; }
  bool computes(int r) const { return program_.code[r].op > elementwise::Op::scalar; }
  bool chained(int r) const { return std::is_same_v<T, float> && can_chain(program_.code[r].op); }
  int64_t reserve(int64_t count);

  void find_sources();
  void form_passes();
  void place_registers();
  void spell_out(Cursor& cursor, int r, int64_t position) const;
  int fetch(Cursor& cursor, int64_t begin, int64_t count) const;
  void prefetch_share(const Frame& frame, int64_t next, int64_t end, int pass) const;

  MapProgram program_;
  Register registers_[MapProgram::kMaxLength];
  std::vector<int> sources_;  // the registers that are loads or scalars
  std::vector<Pass> passes_;
  std::vector<Link> links_;
  std::vector<Sequence> tensors_;
  int sequence_of_[MapProgram::kMaxTensors] = {};
  int64_t size_, block_;
  int64_t workspace_ = 0, cost_ = 1;
  bool streams_;
};

}  // namespace pyconv::PYCONV_TARGET
