// `map`: each thread interprets the program on one run of the elements. Limited by memory, unless the program is long.
#include "cpu/map_interpreter.h"
#include "cpu/spacing.h"
#include "cpu/sweep.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kGrain = 128 << 10;  // bytes times instructions

template <class T>
Launch prepare_program(Call& call, const MapCall& map) {
  const Interpreter<T> interpreter(map);
  const int64_t size = interpreter.size();
  const int threads = int(std::clamp<int64_t>(
      std::min(size * interpreter.cost() * int64_t(sizeof(T)) / kGrain, size / 128), 1, call.threads));
  call.scratch_bytes = threads * spaced<T>(interpreter.workspace()) * sizeof(T);
  call.keep_denormals = true;
  return [=](const Frame& frame) {
    parallel(threads, [&](int thread, int count) {
      T* workspace = static_cast<T*>(frame.scratch) + thread * spaced<T>(interpreter.workspace());
      typename Interpreter<T>::Cursor cursor(interpreter, frame, workspace);
      const Range own = share(ceil_div(size, 128), thread, count);
      sweep({own.begin * 128, std::min(size, own.end * 128)}, kStretchBytes / sizeof(T),
            [&](int64_t begin, int64_t end) { interpreter.run(cursor, {begin, end}); });
      if (interpreter.streams()) finish_streams();
    });
  };
}

// Then bytes can stand for the elements, eight times as many to a vector.
bool is_logic_on_bools(const MapCall& map) {
  const auto is_bool = [](const Operand& tensor) { return !tensor || tensor.dtype == DType::Bool; };
  const auto is_logic = [](auto step) { return step.op == elementwise::Op::load || map_loop<uint8_t>(step.op, false); };
  return std::all_of(std::begin(map.tensors), std::end(map.tensors), is_bool) &&
         std::all_of(map.program.code, map.program.code + map.program.length, is_logic);
}

Launch prepare_map(Call& call) {
  MapCall map(call);
  if (is_logic_on_bools(map)) {
    map.compute = DType::Bool;
    return prepare_program<uint8_t>(call, map);
  }
  return dispatch_wide(map.compute, [&](auto zero) { return prepare_program<decltype(zero)>(call, map); });
}

}  // namespace

PYCONV_KERNEL(map, prepare_map);

}  // namespace pyconv::PYCONV_TARGET
