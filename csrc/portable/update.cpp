// One optimizer step of one tensor: the rates once, then one work item an element.
#include "math/update_call.h"
#include "portable/for_each.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class T>
void run_update(const Frame& frame, const UpdateCall& update) {
  const UpdateData<T> data = update.data<T>(frame);
  const UpdateRule rule = update.rule;
  const RateSlots slots = update.rates;
  const double* scalars = frame.scalars;
  UpdateRates<T>* rates = static_cast<UpdateRates<T>*>(frame.scratch);
  for_each(frame, 1, [=] PYCONV_SHARED(int64_t) {
    *rates = update_rates<T>(rule, slots, scalars, data.next_step());
    if (data.step) *data.new_step = static_cast<float>(data.next_step());
  });
  for_each(frame, update.param.size(), [=] PYCONV_SHARED(int64_t i) { data.apply(rule, *rates, i, data.grad[i]); });
}

Launch prepare_update(Call& call) {
  const UpdateCall update(call);
  call.tensor("grad");
  call.scratch_bytes = sizeof(UpdateRates<double>);
  return launch_real(call, update.param.dtype, update, run_update<float>, run_update<double>);
}

}  // namespace

PYCONV_KERNEL(update, prepare_update);

}  // namespace pyconv::PYCONV_TARGET
