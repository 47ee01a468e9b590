// One optimizer step of one tensor, in a single pass. Memory is the limit: Adam reads four tensors and writes three.
#include "cpu/vectors.h"
#include "math/update_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// The arguments are copies, which no store can alias, so they stay in registers.
template <Rule kind>
void update_run(const UpdateRule rule, const UpdateRates<float> rates, const UpdateData<float> data, int64_t begin,
                int64_t end) {
  for_vectors(begin, end, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    prefetch(data.grad, i + kAhead);
    prefetch_to_write(data.new_param, i + kAhead);  // other cores have read the weight, and must give it up
    Vec state[kMaxStates] = {};
    for (int s = 0; s < kMaxStates; ++s)
      if (rule.has_state[s]) prefetch(data.state[s], i + kAhead), state[s] = load(data.state[s] + i, lanes);
    const Vec param = apply_update(kind, rule, rates, load(data.grad + i, lanes), load(data.param + i, lanes), state,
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
  static constexpr decltype(&update_run<Rule::Sgd>) runs[] = {update_run<Rule::Sgd>, update_run<Rule::Adam>,
                                                              update_run<Rule::RmsProp>, update_run<Rule::Adadelta>,
                                                              update_run<Rule::Adagrad>};
  return [=](const Frame& frame) {
    const UpdateData<float> data = update.data<float>(frame);
    const UpdateRates<float> rates = update_rates<float>(update.rule, update.rates, frame.scalars, data.next_step());
    if (data.step) *data.new_step = float(data.next_step());
    parallel(threads, [&](int thread, int) {
      const Range lines = share(ceil_div(size, 16), thread, threads);
      runs[int(update.rule.kind)](update.rule, rates, data, lines.begin * 16, std::min(lines.end * 16, size));
    });
  };
}

}  // namespace

PYCONV_KERNEL(update, prepare_update);

}  // namespace pyconv::PYCONV_TARGET
