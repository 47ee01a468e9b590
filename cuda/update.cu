// Optimizer steps, for up to 32 tensors in one launch: a thread a pack, at memory bandwidth. The rates need
// double-precision powers, so a kernel of their own works them out, long before the gradients are ready.
#include <algorithm>

#include "cuda/gemm/partials.h"
#include "cuda/launch.h"
#include "cuda/parts.h"
#include "cuda/update.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int kMostTensors = 32, kMostRates = 128;
constexpr int kRateWords = 11;  // pyconv/cuda/updates.py sets aside so many for each tensor
static_assert(sizeof(UpdateRates<float>) == kRateWords * sizeof(float));

struct WorkOutRates {
  static constexpr int kThreads = kMostRates;

  UpdateRule rule;
  const double* scalars;
  UpdateRates<float>* rates;
  int count;
  RateSlots slots[kMostRates];
  const float* steps[kMostRates];

  PYCONV_DEVICE void operator()() const {
    const int t = threadIdx.x;
    if (t < count) rates[t] = update_rates<float>(rule, slots[t], scalars, steps[t] ? *steps[t] + 1.0 : 1.0);
  }
};

struct UpdateTensors {
  static constexpr int kThreads = 256, kBlockElements = 4 * kThreads;

  struct Tensor {
    TensorUpdate update;
    int size;
    unsigned first_block;
    bool aligned;
  };

  UpdateRule rule;
  Map rounding;  // unless it is float32, each gradient is first rounded where it lies
  int count = 0;
  unsigned blocks = 0;
  Tensor tensors[kMostTensors];

  UpdateTensors(const Frame& frame, const std::vector<RatedUpdateCall>& updates, DType rounding = DType::Float32)
      : rule(updates[0].rule), rounding(rounding) {
    for (const RatedUpdateCall& update : updates) {
      const int size = static_cast<int>(update.param.size());
      tensors[count++] = {{frame, update}, size, blocks, update.is_aligned()};
      blocks += ceil_div(size, kBlockElements);
    }
  }

  PYCONV_DEVICE void operator()() const {
    int t = 0;
    while (t + 1 < count && blockIdx.x >= tensors[t + 1].first_block) ++t;
    const Tensor& tensor = tensors[t];
    const UpdateRates<float> rates = *tensor.update.rates;
    const int first = (blockIdx.x - tensor.first_block) * kBlockElements + 4 * threadIdx.x;
    if (tensor.aligned && first + 4 <= tensor.size) return step<4>(tensor.update, rates, first);
    PYCONV_NO_UNROLL
    for (int i = first; i < least(first + 4, tensor.size); ++i) step<1>(tensor.update, rates, i);
  }

  template <int V>
  PYCONV_DEVICE void step(const TensorUpdate& update, const UpdateRates<float>& rates, int at) const {
    const Floats<V> grad = rounding.rounded(load<V>(update.data.grad + at));
    update.apply(rule, rates, at, grad);
    if (is_half(rounding.type)) store(const_cast<float*>(update.data.grad) + at, grad);
  }
};

void require_alike(const Call& call, const std::vector<RatedUpdateCall>& updates) {
  const RatedUpdateCall& first = updates[0];
  for (const RatedUpdateCall& update : updates) {
    call.require(update.is_tuned() && update.grad, "each tensor must be float32, with a gradient");
    call.require(std::equal(first.rule.has_state, first.rule.has_state + kMaxStates, update.rule.has_state) &&
                     !update.worked_rates == !first.worked_rates,
                 "the tensors must have the same states, and all or none their rates");
  }
}

// Gives the kernel rates of its own, in scratch memory.
void submit_rates(const Frame& frame, const std::vector<RatedUpdateCall>& updates, UpdateTensors& kernel) {
  WorkOutRates setup{kernel.rule, frame.scalars, static_cast<UpdateRates<float>*>(frame.scratch), kernel.count};
  std::vector<Operand> steps;
  for (int t = 0; t < kernel.count; ++t) {
    setup.slots[t] = updates[t].rates, setup.steps[t] = frame.data<float>(updates[t].step);
    steps.push_back(updates[t].step);
    kernel.tensors[t].update.rates = setup.rates + t;
  }
  Work work = make_work(1, setup);
  work.role = Work::kPart, work.reads = std::move(steps);
  submit(frame, std::move(work));
}

Launch plan_updates(Call& call, const std::vector<RatedUpdateCall>& updates) {
  require_alike(call, updates);
  if (!updates[0].worked_rates) call.scratch_bytes = updates.size() * sizeof(UpdateRates<float>);
  return [=](const Frame& frame) {
    UpdateTensors kernel(frame, updates);
    if (!updates[0].worked_rates) submit_rates(frame, updates, kernel);
    launch(frame, kernel.blocks, kernel);
  };
}

Launch prepare_update(Call& call) {
  const RatedUpdateCall update(call);
  return update.is_tuned() && update.grad ? plan_updates(call, {update}) : Launch{};
}

Launch prepare_update_many(Call& call) {
  const int64_t count = call.integer("count");
  call.require(count >= 1 && count <= kMostTensors, "it takes 1 to 32 tensors");
  std::vector<RatedUpdateCall> updates;
  for (int t = 0; t < count; ++t) updates.emplace_back(part_of(call, t));
  return plan_updates(call, updates);
}

Launch prepare_update_rates(Call& call) {
  const int64_t count = call.integer("count");
  call.require(count >= 1 && count <= kMostRates, "it takes 1 to 128 tensors");
  const Operand rates = sized_tensor(call, "rates", DType::Float32, count * kRateWords);
  WorkOutRates unbound{parse_update_rule(call), nullptr, nullptr, static_cast<int>(count)};
  std::vector<Operand> steps;
  for (int t = 0; t < count; ++t) {
    const Call part = part_of(call, t);
    unbound.slots[t] = parse_rate_slots(part);
    steps.push_back(sized_optional(part, "step", DType::Float32, 1));
  }
  return [=](const Frame& frame) {
    WorkOutRates kernel = unbound;
    kernel.scalars = frame.scalars, kernel.rates = frame.data<UpdateRates<float>>(rates);
    for (int t = 0; t < count; ++t) kernel.steps[t] = frame.data<float>(steps[t]);
    launch(frame, 1, kernel);
  };
}

}  // namespace

RatedUpdateCall::RatedUpdateCall(const Call& call)
    : UpdateCall(call), worked_rates(sized_optional(call, "rates", DType::Float32, kRateWords)) {}

bool RatedUpdateCall::is_aligned() const {
  return are_aligned({grad, param, new_param, state[0], state[1], state[2], new_state[0], new_state[1], new_state[2]});
}

LayerUpdateCall::LayerUpdateCall(const Call& call, const Operand& weight_grad, const Operand& bias_grad)
    : rounding(parse_rounding(call)) {
  for (const Operand& grad : {weight_grad, bias_grad}) {
    Call part = part_of(call, updates.size());
    if (!updates.empty() && !part.optional("param")) break;
    part.tensors["grad"] = grad;
    updates.emplace_back(part);
  }
  require_alike(call, updates);
  call.require(updates[0].worked_rates && (updates.size() > 1 || !bias_grad),
               "each gradient needs an update, and each update its rates");
}

void LayerUpdateCall::submit_after(const Frame& frame, WorkList gradient, const std::vector<Operand>& inputs) const {
  if (!add_update(gradient.back(), {frame, *this})) {
    const UpdateTensors kernel(frame, updates, rounding);
    gradient.push_back(make_work(kernel.blocks, kernel));
  }
  for (Work& work : gradient) {
    const bool steps = &work == &gradient.back();
    work.role = Work::kPart, work.reads = steps ? std::vector<Operand>{} : inputs;
    for (const RatedUpdateCall& u : updates) {
      work.writes.push_back(u.grad);
      if (!steps) continue;
      work.reads.insert(work.reads.end(), {u.worked_rates, u.step, u.param, u.state[0], u.state[1], u.state[2]});
      work.writes.insert(work.writes.end(), {u.new_step, u.new_param, u.new_state[0], u.new_state[1], u.new_state[2]});
    }
    submit(frame, work);
  }
}

PYCONV_KERNEL(update, prepare_update);
PYCONV_KERNEL(update_many, prepare_update_many);
PYCONV_KERNEL(update_rates, prepare_update_rates);

}  // namespace pyconv::PYCONV_GPU
