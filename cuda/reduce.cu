// Reductions. A block is `width` outputs wide, and its other threads share each output's elements, laid out so that
// neighbouring threads read neighbouring memory. A tree in shared memory joins them. If that leaves too few blocks,
// each takes one part of the elements, and a second launch joins the parts. The order depends on the shapes alone.
#include <algorithm>

#include "cuda/index.h"
#include "cuda/launch.h"
#include "math/reduce_call.h"

namespace pyconv::PYCONV_GPU {
namespace {

template <class T>
struct ReduceParts {
  static constexpr int kThreads = 256;
  using Result = Reduction<T>;  // of no elements while its index is negative

  ReduceOp op;
  DType x_type, y_type;
  Strided<2> kept;
  Strided<1> reduced;
  int outputs, length, part_length;
  int width;
  bool squares, outputs_adjoin;
  const void* x;  // or null, to read `parts`
  void* y;        // or null, to write `parts`
  Result* parts;  // [part][output]

  PYCONV_DEVICE void operator()() const {
    const int thread = threadIdx.x, height = kThreads / width;
    const int across = outputs_adjoin ? thread % width : thread / height;
    const int along = outputs_adjoin ? thread / width : thread % height;
    const int output = blockIdx.x * width + across, first = blockIdx.y * part_length;
    const int end = output < outputs ? first + least(part_length, length - first) : 0;
    const Offsets<2> at = kept.offsets(output);

    Result result{T(), -1};
    for (int i = first + along; i < end; i += height) {
      const T value = x ? load_as<T>(x, x_type, at[0] + reduced.offsets(i)[0]) : T();
      join(result, x ? Result{squares ? value * value : value, i} : parts[i * outputs + output]);
    }
    Result* shared = shared_memory<Result>();
    for (int distance = height / 2; distance > 0; distance /= 2) {
      if (along >= distance && along < 2 * distance) shared[thread] = result;
      __syncthreads();
      if (along < distance) join(result, shared[thread + distance * (outputs_adjoin ? width : 1)]);
    }
    if (along > 0 || output >= outputs) return;
    if (!y) {
      parts[blockIdx.y * outputs + output] = result;
    } else {
      gives_index(op) ? store_as(y, y_type, at[1], result.index) : store_as(y, y_type, at[1], result.value);
    }
  }

  // Whichever lies first must come first, for ties.
  PYCONV_DEVICE void join(Result& result, Result other) const {
    if (other.index < 0) return;
    if (result.index >= 0 && result.index < other.index) return result.append(op, other);
    if (result.index >= 0) other.append(op, result);
    result = other;
  }
};

int power_of_two_from(int64_t least_value, int most) {
  int power = 1;
  while (power < most && power < least_value) power *= 2;
  return power;
}

template <class T>
void shape_block(ReduceParts<T>& kernel, bool outputs_adjoin) {
  constexpr int kThreads = ReduceParts<T>::kThreads;
  const int widest = kThreads / power_of_two_from(kernel.length / 4, kThreads);
  kernel.outputs_adjoin = outputs_adjoin;
  kernel.width = outputs_adjoin ? std::max(power_of_two_from(kernel.outputs, kWarp), widest) : widest;
}

template <class T>
Launch plan_reduce(Call& call, const ReduceCall& reduce) {
  using Kernel = ReduceParts<T>;
  constexpr int64_t kFewest = 16;  // elements for a thread
  const int outputs = static_cast<int>(reduce.kept.size()), length = static_cast<int>(reduce.reduced.size());
  Kernel first{reduce.op, reduce.x.dtype, reduce.y.dtype, reduce.kept, reduce.reduced, outputs, length};
  first.squares = reduce.squares;
  shape_block(first, outputs > 1 && (length == 1 || reduce.kept.strides[reduce.kept.rank - 1][0] <
                                                        reduce.reduced.strides[reduce.reduced.rank - 1][0]));
  const int height = Kernel::kThreads / first.width, columns = ceil_div(outputs, first.width);
  const int64_t each = ceil_div(int64_t{length} * columns, 4 * hardware(call.device).multiprocessors * height);
  first.part_length = static_cast<int>(std::min<int64_t>(std::max(each, kFewest) * height, length));
  const int parts = static_cast<int>(ceil_div(int64_t{length}, first.part_length));
  Kernel second = first;
  second.length = second.part_length = parts;
  shape_block(second, true);
  call.scratch_bytes = parts > 1 ? size_t(parts) * outputs * sizeof(Reduction<T>) : 0;
  return [=](const Frame& frame) {
    const auto run = [&](Kernel kernel, int rows, const void* x, void* y) {
      kernel.x = x, kernel.y = y, kernel.parts = static_cast<Reduction<T>*>(frame.scratch);
      launch(frame, dim3(ceil_div(outputs, kernel.width), rows), kernel, Kernel::kThreads * sizeof(Reduction<T>));
    };
    run(first, parts, frame.data<void>(reduce.x), parts > 1 ? nullptr : frame.data<void>(reduce.y));
    if (parts > 1) run(second, 1, nullptr, frame.data<void>(reduce.y));
  };
}

Launch prepare_reduce(Call& call) {
  const ReduceCall reduce(call);
  if (reduce.x.size() >= kMaxElements) return {};
  return reduce.floating() ? plan_reduce<double>(call, reduce) : plan_reduce<int64_t>(call, reduce);
}

}  // namespace

PYCONV_KERNEL(reduce, prepare_reduce);

}  // namespace pyconv::PYCONV_GPU
