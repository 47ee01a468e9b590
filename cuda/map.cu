// The maps and copies of a training step: cheap float32 arithmetic on tensors that are contiguous, or constant, along
// their last dimension. A thread runs the program on a pack, so decoding it costs a quarter as much, and memory
// bandwidth is the limit. Its registers are in shared memory, where they can be indexed. The portable kernel takes all
// other maps.
#include <algorithm>

#include "cuda/launch.h"
#include "cuda/packs.h"
#include "math/map_call.h"

// clang-format off
#define PYCONV_PACKED_OPS(X)                                                                              \
  X(add) X(sub) X(mul) X(div) X(maximum) X(minimum) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(where) X(neg)   \
  X(abs) X(sqrt) X(exp) X(tanh) X(sigmoid) X(relu) X(gate) X(leak)
// clang-format on

namespace pyconv::PYCONV_GPU {
namespace {

using elementwise::Op;

struct MapPacks {
  static constexpr int kThreads = 128, V = 4, kRank = 4, kMaxLength = 24;

  struct Tensor {
    Map map;
    int strides[kRank];  // last dimension first, and that one in packs
  };

  MapProgram program;
  Tensor tensors[MapProgram::kMaxTensors];
  Divisor sizes[kRank - 1];
  const double* scalars;
  int count;

  PYCONV_DEVICE void operator()() const {
    int index = blockIdx.x * kThreads + threadIdx.x;
    if (index >= count) return;
    const int first = sizes[0].split(index), second = sizes[1].split(index), third = sizes[2].split(index);
    const auto element = [&](const Tensor& t) {
      return first * t.strides[0] + second * t.strides[1] + third * t.strides[2] + index * t.strides[3];
    };
    const auto place = [](int r) { return shared_memory<float>() + (r * kThreads + threadIdx.x) * V; };
    for (int r = 0; r < program.length; ++r) {
      const MapProgram::Instruction step = program.code[r];
      if (step.op == Op::load) {
        const Tensor& tensor = tensors[step.a];
        store(place(r),
              tensor.strides[0] ? tensor.map.read<V>(element(tensor)) : splat<V>(tensor.map.get(element(tensor))));
      } else if (step.op == Op::scalar) {
        store(place(r), splat<V>(static_cast<float>(scalars[program.scalars[step.a]])));
      } else {
        store(place(r), evaluate(step.op, load<V>(place(step.a)), load<V>(place(step.b)), place(step.c)));
      }
    }
    for (int t = 0; t < program.outputs; ++t)
      tensors[t].map.write(element(tensors[t]), load<V>(place(program.results[t])));
  }

  PYCONV_DEVICE static Floats<V> evaluate(Op op, Floats<V> a, const Floats<V>& b, const float* c) {
    switch (op) {
#define PYCONV_CASE(name)                                                   \
  case Op::name:                                                            \
    PYCONV_LANEWISE(a[i] = elementwise::apply<Op::name>(a[i], b[i], c[i])); \
    break;
      PYCONV_PACKED_OPS(PYCONV_CASE)
#undef PYCONV_CASE
      default:
        break;
    }
    return a;
  }
};

bool is_packed_op(const MapProgram::Instruction& step) {
#define PYCONV_IS(name) step.op == Op::name ||
  return PYCONV_PACKED_OPS(PYCONV_IS) step.op == Op::load || step.op == Op::scalar;
#undef PYCONV_IS
}

Launch prepare_map(Call& call) {
  const MapCall map(call);
  const MapProgram& program = map.program;
  const auto walk = map.walk();
  const int last = walk.rank - 1;
  if (map.compute != DType::Float32 || walk.rank > MapPacks::kRank || walk.shape[last] % 4 ||
      program.length > MapPacks::kMaxLength ||
      !std::all_of(program.code, program.code + program.length, is_packed_op)) {
    return {};
  }
  MapPacks kernel{program};
  for (int t = 0; t < MapProgram::kMaxTensors; ++t) {
    const Operand& tensor = map.tensors[t];
    if (!tensor) continue;
    bool packed = walk.strides[last][t] == 1 && tensor.aligned;
    for (int d = 0; d < last; ++d) packed = packed && walk.strides[d][t] % 4 == 0;
    const bool constant = walk.strides[last][t] == 0 && t >= MapProgram::kMaxOutputs;
    if (!is_narrow_float(tensor.dtype) || !is_small(tensor) || !(packed || constant)) return {};
    for (int d = 0; d <= last; ++d) kernel.tensors[t].strides[d] = int(walk.strides[last - d][t]) * (d ? 1 : 4);
  }
  for (int d = 0; d <= last && d < MapPacks::kRank - 1; ++d) kernel.sizes[d] = walk.shape[last - d] / (d ? 1 : 4);
  kernel.count = static_cast<int>(walk.size() / 4);
  return [=](const Frame& frame) {
    MapPacks bound = kernel;
    for (int t = 0; t < MapProgram::kMaxTensors; ++t) bound.tensors[t].map = Map(frame, map.tensors[t]);
    bound.scalars = frame.scalars;
    launch(frame, ceil_div(bound.count, MapPacks::kThreads), bound,
           bound.program.length * MapPacks::kThreads * sizeof(Floats<4>));
  };
}

// A copy is the map that loads its input. One within a 16-bit type must keep every bit of a NaN, and is left out.
Launch prepare_copy(Call& call) {
  const Operand &x = call.tensor("x"), &y = call.tensor("y");
  if (!x.same_shape(y) || (x.dtype == y.dtype && is_half(x.dtype))) return {};
  Call map;
  map.tensors = {{"in0", x}, {"out0", y}};
  map.attributes = {{"compute", std::string("float32")},
                    {"code", std::vector<int64_t>{int(Op::load), 0, 0, 0}},
                    {"results", std::vector<int64_t>{0}}};
  return prepare_map(map);
}

}  // namespace

PYCONV_KERNEL(copy, prepare_copy);
PYCONV_KERNEL(map, prepare_map);

}  // namespace pyconv::PYCONV_GPU
