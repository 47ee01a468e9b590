// The checked operands and program of a `map` step.
#pragma once

#include "math/elementwise.h"
#include "math/numbers.h"
#include "math/strided.h"

namespace pyconv {

struct MapProgram {
  static constexpr int kMaxInputs = 8, kMaxOutputs = 4, kMaxScalars = 16, kMaxLength = 48;
  static constexpr int kMaxTensors = kMaxOutputs + kMaxInputs;

  // `load` has its tensor in `a`, and `scalar` its index into `scalars`. Unused operands repeat `a`.
  struct Instruction {
    elementwise::Op op;
    uint8_t a, b, c;
  };

  int length = 0;
  int outputs = 0;
  Instruction code[kMaxLength] = {};
  uint8_t results[kMaxOutputs] = {};
  int scalars[kMaxScalars] = {};  // indices into Frame::scalars
  DType dtypes[kMaxTensors] = {};
};

struct MapCall {
  Operand tensors[MapProgram::kMaxTensors];  // the outputs, and from kMaxOutputs on the inputs
  DType compute;
  MapProgram program;

  explicit MapCall(Call& call) : compute(parse_dtype(call.text("compute"))) {
    call.require(compute == DType::Float32 || compute == DType::Float64 || compute == DType::Int64,
                 "compute must be float32, float64 or int64");
    const auto &code = call.integers("code"), &results = call.integers("results");
    call.require(code.size() % 4 == 0 && code.size() <= 4 * MapProgram::kMaxLength, "expected up to 48 instructions");
    call.require(!results.empty() && results.size() <= MapProgram::kMaxOutputs, "expected 1 to 4 results");
    for (size_t at = 0; at < code.size(); at += 4, ++program.length) {
      program.code[program.length] = parse_instruction(call, &code[at]);
    }
    for (const int64_t result : results) {
      call.require(result >= 0 && result < program.length, "a result names an unknown register");
      add_tensor(call, program.outputs, "out" + std::to_string(program.outputs));
      program.results[program.outputs++] = uint8_t(result);
    }
  }

  // In the order in which the first output lies in memory.
  Strided<MapProgram::kMaxTensors> walk() const { return strided(tensors).in_order_of(0); }

 private:
  void add_tensor(const Call& call, int tensor, const std::string& name) {
    tensors[tensor] = call.tensor(name);
    program.dtypes[tensor] = tensors[tensor].dtype;
    call.require(tensors[tensor].same_shape(call.tensor("out0")), "the tensors differ in shape");
  }

  MapProgram::Instruction parse_instruction(Call& call, const int64_t* words) {
    using namespace elementwise;
    call.require(words[0] >= 0 && words[0] < int(Op::count), "unknown operation");
    const Op op = Op(words[0]);
    const int64_t a = words[1];
    if (op == Op::load) {
      call.require(a >= 0 && a < MapProgram::kMaxInputs, "expected up to 8 inputs");
      add_tensor(call, MapProgram::kMaxOutputs + a, "in" + std::to_string(a));
      return {op, uint8_t(MapProgram::kMaxOutputs + a)};
    }
    if (op == Op::scalar) {
      call.require(a >= 0 && a < MapProgram::kMaxScalars, "expected up to 16 scalars");
      program.scalars[a] = call.scalar("s" + std::to_string(a));
      return {op, uint8_t(a)};
    }
#define PYCONV_SIGNATURE(name, operands, types, ...) {operands, types},
    static constexpr std::pair<int, Types> kSignatures[] = {{}, {}, PYCONV_MAP_OPS(PYCONV_SIGNATURE)};
#undef PYCONV_SIGNATURE
    const auto [operands, types] = kSignatures[int(op)];
    call.require(types & (is_floating(compute) ? kFloats : kIntegers), "an operation does not suit the compute type");
    for (int i = 1; i <= operands; ++i) {
      call.require(words[i] >= 0 && words[i] < program.length, "an operand names an unknown register");
    }
    call.may_fault |= compute == DType::Int64 && divides(op);
    return {op, uint8_t(a), uint8_t(operands > 1 ? words[2] : a), uint8_t(operands > 2 ? words[3] : a)};
  }
};

}  // namespace pyconv
