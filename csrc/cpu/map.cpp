// `map`: each thread interprets the program on one run of the elements. Limited by memory, unless the program is long.
#include "cpu/map_interpreter.h"
#include "cpu/sweep.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kGrain = 32768;  // elements times instructions

template <class T>
Launch prepare_program(Call& call, const MapCall& map) {
  const Interpreter<T> interpreter(map);
  const int64_t size = interpreter.size();
  const int threads =
      int(std::clamp<int64_t>(std::min(size * interpreter.cost() / kGrain, size / 128), 1, call.threads));
  call.scratch_bytes = threads * interpreter.workspace() * sizeof(T);
  call.keep_denormals = true;
  return [=](const Frame& frame) {
    parallel(threads, [&](int thread, int count) {
      T* workspace = static_cast<T*>(frame.scratch) + thread * interpreter.workspace();
      typename Interpreter<T>::Cursor cursor(interpreter, frame, workspace);
      const Range own = share(ceil_div(size, 128), thread, count);
      sweep({own.begin * 128, std::min(size, own.end * 128)}, kStretchBytes / sizeof(T),
            [&](int64_t begin, int64_t end) { interpreter.run(cursor, {begin, end}); });
      finish_streams();
    });
  };
}

Launch prepare_map(Call& call) {
  const MapCall map(call);
  return dispatch_wide(map.compute, [&](auto zero) { return prepare_program<decltype(zero)>(call, map); });
}

}  // namespace

PYCONV_KERNEL(map, prepare_map);

}  // namespace pyconv::PYCONV_TARGET
