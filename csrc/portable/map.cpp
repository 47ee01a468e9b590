#include "math/map_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

struct MapAddresses {
  void* of[MapProgram::kMaxTensors];
};

template <class T>
PYCONV_SHARED T evaluate_operation(elementwise::Op op, T a, T b, T c) {
  switch (op) {
#define PYCONV_CASE(name, ...) \
  case elementwise::Op::name:  \
    return elementwise::apply<elementwise::Op::name>(a, b, c);
    PYCONV_MAP_OPS(PYCONV_CASE)
#undef PYCONV_CASE
    default:
      return 0;
  }
}

template <class T>
Launch prepare_program(const MapCall& map) {
  const auto walk = map.walk();
  const MapProgram program = map.program;
  return [=](const Frame& frame) {
    MapAddresses data;
    for (int t = 0; t < MapProgram::kMaxTensors; ++t) data.of[t] = frame.data<void>(map.tensors[t]);
    const auto body = [=] PYCONV_SHARED(int64_t i) {
      const auto at = walk.offsets(i);
      T registers[MapProgram::kMaxLength];
      for (int r = 0; r < program.length; ++r) {
        const MapProgram::Instruction step = program.code[r];
        if (step.op == elementwise::Op::load) {
          registers[r] = load_as<T>(data.of[step.a], program.dtypes[step.a], at[step.a]);
        } else if (step.op == elementwise::Op::scalar) {
          registers[r] = T(frame.scalars[program.scalars[step.a]]);
        } else {
          if (std::is_integral_v<T> && divides(step.op) && registers[step.b] == 0)
            raise_fault(frame, 0, kDivisionByZero);
          registers[r] = evaluate_operation(step.op, registers[step.a], registers[step.b], registers[step.c]);
        }
      }
      for (int t = 0; t < program.outputs; ++t)
        store_as(data.of[t], program.dtypes[t], at[t], registers[program.results[t]]);
    };
    for_each(frame, walk.size(), body, 2 * program.length);
  };
}

Launch prepare_map(Call& call) {
  const MapCall map(call);
  return dispatch_wide(map.compute, [&](auto zero) { return prepare_program<decltype(zero)>(map); });
}

}  // namespace

PYCONV_KERNEL(map, prepare_map);

}  // namespace pyconv::PYCONV_TARGET
