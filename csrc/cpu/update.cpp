// One optimizer step of one tensor, in a single pass. Memory is the limit: Adam reads four tensors and writes three.
#include "cpu/update.h"

#include "cpu/vectors.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// The arguments are copies, which no store can alias, so they stay in registers.
template <Rule kind>
void update_run(const UpdateRule rule, const UpdateRates<float> rates, const UpdateData<float> data, const float* grad,
                int64_t at, int64_t count) {
  for_vectors(at, at + count, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    prefetch(grad, i - at + kAhead);
    prefetch(data.param, i + kAhead);
    Vec state[kMaxStates] = {};
    for (int s = 0; s < kMaxStates; ++s)
      if (rule.has_state[s]) prefetch(data.state[s], i + kAhead), state[s] = load(data.state[s] + i, lanes);
    const Vec param = apply_update(kind, rule, rates, load(grad + (i - at), lanes), load(data.param + i, lanes), state,
                                   [](Vec x) { return sqrt(x); });
    store(data.new_param + i, param, lanes);
    for (int s = 0; s < kMaxStates; ++s)
      if (rule.has_state[s]) store(data.new_state[s] + i, state[s], lanes);
  });
}

Launch prepare_update(Call& call) {
  const UpdateCall update(call);
  call.tensor("grad");
  if (update.param.dtype != DType::Float32) return {};
  const int64_t size = update.param.size();
  const int threads = streaming_threads(2 * size, call.threads);
  return [=](const Frame& frame) {
    const Updater updater(update, frame);
    const float* grad = frame.data<float>(update.grad);
    parallel(threads, [&](int thread, int) {
      const Range lines = share(ceil_div(size, 16), thread, threads);
      const int64_t begin = lines.begin * 16;
      updater.apply(grad + begin, begin, std::min(lines.end * 16, size) - begin);
    });
  };
}

}  // namespace

Updater::Updater(const UpdateCall& call, const Frame& frame)
    : rule_(call.rule),
      data_(call.data<float>(frame)),
      rates_(update_rates<float>(rule_, call.rates, frame.scalars, data_.next_step())) {
  if (data_.step) *data_.new_step = float(data_.next_step());
}

void Updater::apply(const float* grad, int64_t at, int64_t count) const {
  static constexpr decltype(&update_run<Rule::Sgd>) runs[] = {update_run<Rule::Sgd>, update_run<Rule::Adam>,
                                                              update_run<Rule::RmsProp>, update_run<Rule::Adadelta>,
                                                              update_run<Rule::Adagrad>};
  runs[int(rule_.kind)](rule_, rates_, data_, grad, at, count);
}

PYCONV_KERNEL(update, prepare_update);

}  // namespace pyconv::PYCONV_TARGET
