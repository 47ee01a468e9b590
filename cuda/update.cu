// Optimizer steps, for up to 32 tensors in one launch: a thread a pack, at memory bandwidth. The rates need
// double-precision powers, so a kernel of their own works them out, long before the gradients are ready.
#include "cuda/index.h"
#include "cuda/launch.h"
#include "math/update_call.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int kMostTensors = 32;

struct WorkOutRates {
  static constexpr int kThreads = kMostTensors;

  UpdateRule rule;
  const double* scalars;
  UpdateRates<float>* rates;
  int count;
  RateSlots slots[kMostTensors];
  const float* steps[kMostTensors];

  PYCONV_DEVICE void operator()() const {
    const int t = threadIdx.x;
    if (t < count) rates[t] = update_rates<float>(rule, slots[t], scalars, steps[t] ? *steps[t] + 1.0 : 1.0);
  }
};

struct UpdateTensors {
  static constexpr int kThreads = 256, kBlockElements = 4 * kThreads;

  struct Tensor {
    UpdateData<float> data;
    int size;
    unsigned first_block;
    bool aligned;
  };

  UpdateRule rule;
  const UpdateRates<float>* rates;
  int count;
  Tensor tensors[kMostTensors];

  PYCONV_DEVICE void operator()() const {
    int t = 0;
    while (t + 1 < count && blockIdx.x >= tensors[t + 1].first_block) ++t;
    const Tensor& tensor = tensors[t];
    const UpdateData<float>& data = tensor.data;
    const UpdateRates<float> my_rates = rates[t];
    const int first = (blockIdx.x - tensor.first_block) * kBlockElements + 4 * threadIdx.x;
    if (first == 0 && data.step) *data.new_step = static_cast<float>(data.next_step());
    if (tensor.aligned && first + 4 <= tensor.size) return update_pack(data, my_rates, first);
    PYCONV_NO_UNROLL
    for (int i = first; i < least(first + 4, tensor.size); ++i) data.apply(rule, my_rates, i, data.grad[i]);
  }

  PYCONV_DEVICE void update_pack(const UpdateData<float>& data, const UpdateRates<float>& my_rates, int first) const {
    const Pack<float, 4> grad = load<4>(data.grad + first);
    Pack<float, 4> param = load<4>(data.param + first), states[kMaxStates] = {};
    PYCONV_UNROLL
    for (int s = 0; s < kMaxStates; ++s) {
      if (rule.has_state[s]) states[s] = load<4>(data.state[s] + first);
    }
    PYCONV_UNROLL
    for (int i = 0; i < 4; ++i) {
      float state[kMaxStates] = {states[0][i], states[1][i], states[2][i]};
      param[i] = apply_update(rule.kind, rule, my_rates, grad[i], param[i], state);
      states[0][i] = state[0], states[1][i] = state[1], states[2][i] = state[2];
    }
    store(data.new_param + first, param);
    PYCONV_UNROLL
    for (int s = 0; s < kMaxStates; ++s) {
      if (rule.has_state[s]) store(data.new_state[s] + first, states[s]);
    }
  }
};

bool takes_update(const UpdateCall& update) {
  return update.grad && update.param.dtype == DType::Float32 && is_small(update.param);
}

Launch plan_updates(Call& call, const std::vector<UpdateCall>& updates) {
  call.scratch_bytes = updates.size() * sizeof(UpdateRates<float>);
  return [=](const Frame& frame) {
    auto* rates = static_cast<UpdateRates<float>*>(frame.scratch);
    const int count = static_cast<int>(updates.size());
    WorkOutRates setup{updates[0].rule, frame.scalars, rates, count};
    UpdateTensors apply{updates[0].rule, rates, count};
    std::vector<Operand> steps;
    unsigned blocks = 0;
    for (int t = 0; t < count; ++t) {
      const UpdateCall& u = updates[t];
      const int size = static_cast<int>(u.param.size());
      setup.slots[t] = u.rates, setup.steps[t] = frame.data<float>(u.step);
      if (u.step) steps.push_back(u.step);
      apply.tensors[t] = {u.data<float>(frame), size, blocks,
                          are_aligned({u.grad, u.param, u.new_param, u.state[0], u.state[1], u.state[2], u.new_state[0],
                                       u.new_state[1], u.new_state[2]})};
      blocks += ceil_div(size, UpdateTensors::kBlockElements);
    }
    Work first = make_work(1, setup);
    first.role = Work::kSetup, first.reads = std::move(steps);
    submit(frame, std::move(first));
    launch(frame, blocks, apply);
  };
}

Launch prepare_update(Call& call) {
  const UpdateCall update(call);
  return takes_update(update) ? plan_updates(call, {update}) : Launch{};
}

// The entries whose names end in `suffix`, without it.
template <class Value>
std::map<std::string, Value> with_suffix(const std::map<std::string, Value>& entries, const std::string& suffix) {
  std::map<std::string, Value> found;
  for (const auto& [name, value] : entries) {
    const size_t dot = name.find('.');
    if (dot != std::string::npos && name.substr(dot) == suffix) found[name.substr(0, dot)] = value;
  }
  return found;
}

// `count` updates with the same attributes; the names of the i-th one's tensors and scalars end in ".i".
Launch prepare_update_many(Call& call) {
  const int64_t count = call.integer("count");
  call.require(count >= 1 && count <= kMostTensors, "it takes 1 to 32 tensors");
  std::vector<UpdateCall> updates;
  for (int t = 0; t < count; ++t) {
    const std::string suffix = "." + std::to_string(t);
    Call one;
    one.kernel = call.kernel, one.attributes = call.attributes;
    one.tensors = with_suffix(call.tensors, suffix), one.scalars = with_suffix(call.scalars, suffix);
    const UpdateCall& update = updates.emplace_back(one);
    call.require(takes_update(update), "each tensor must be float32, with a gradient");
    for (int s = 0; s < kMaxStates; ++s) {
      call.require(update.rule.has_state[s] == updates[0].rule.has_state[s], "the tensors must have the same states");
    }
  }
  return plan_updates(call, updates);
}

}  // namespace

PYCONV_KERNEL(update, prepare_update);
PYCONV_KERNEL(update_many, prepare_update_many);

}  // namespace pyconv::PYCONV_GPU
