// A long reduction is cut into parts that depend on the shapes alone, and a second pass joins them in order.
#include <algorithm>

#include "math/reduce_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class T>
PYCONV_SHARED void store_reduction(const ReduceCall& reduce, void* y, int64_t output, Reduction<T> result) {
  const int64_t at = reduce.kept.offsets(output)[1];
  gives_index(reduce.op) ? store_as(y, reduce.y.dtype, at, result.index)
                         : store_as(y, reduce.y.dtype, at, result.value);
}

template <class T>
Launch prepare_reduction(Call& call, const ReduceCall& reduce) {
  const int64_t outputs = reduce.kept.size(), length = reduce.reduced.size();
  const int64_t parts = std::clamp<int64_t>(std::min(length / 32, 65536 / outputs), 1, 4096);
  call.scratch_bytes = parts > 1 ? parts * outputs * sizeof(Reduction<T>) : 0;
  return [=](const Frame& frame) {
    const void* x = frame.data<void>(reduce.x);
    void* y = frame.data<void>(reduce.y);
    auto* partial = static_cast<Reduction<T>*>(frame.scratch);
    const auto reduce_part = [=] PYCONV_SHARED(int64_t i) {
      const int64_t output = i % outputs, part = i / outputs, base = reduce.kept.offsets(output)[0];
      const int64_t begin = length * part / parts, end = length * (part + 1) / parts;
      Reduction<T> result{};
      for (int64_t r = begin; r < end; ++r) {
        const T value = load_as<T>(x, reduce.x.dtype, base + reduce.reduced.offsets(r)[0]);
        const Reduction<T> next{reduce.squares ? value * value : value, r};
        r == begin ? void(result = next) : result.append(reduce.op, next);
      }
      parts > 1 ? void(partial[i] = result) : store_reduction(reduce, y, output, result);
    };
    const auto join_parts = [=] PYCONV_SHARED(int64_t output) {
      Reduction<T> result = partial[output];
      for (int64_t part = 1; part < parts; ++part) result.append(reduce.op, partial[part * outputs + output]);
      store_reduction(reduce, y, output, result);
    };
    for_each(frame, parts * outputs, reduce_part, length / parts);
    if (parts > 1) for_each(frame, outputs, join_parts, parts);
  };
}

Launch prepare_reduce(Call& call) {
  const ReduceCall reduce(call);
  return reduce.floating() ? prepare_reduction<double>(call, reduce) : prepare_reduction<int64_t>(call, reduce);
}

}  // namespace

PYCONV_KERNEL(reduce, prepare_reduce);

}  // namespace pyconv::PYCONV_TARGET
