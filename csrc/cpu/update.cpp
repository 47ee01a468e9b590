// One optimizer step of one tensor, in a single pass. Memory is the limit: Adam reads four tensors and writes three.
#include <cstring>

#include "cpu/tasks.h"
#include "cpu/vectors.h"
#include "math/update_call.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kPiece = 16 << 10;          // floats in a task
constexpr int64_t kCachedFloats = 512 << 10;  // up to here, other cores still hold the weight that they have read

// Between the dies of a processor, plain stores win back lines that another core has read at a quarter of the rate of a
// long string move.
void overwrite_shared(const float* from, float* to, int64_t count) {
  size_t bytes = count * sizeof(float);
#ifdef __x86_64__
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
#else
  std::memcpy(to, from, bytes);
#endif
}

// `target` takes the new weights from `begin` on. The arguments are copies, which no store can alias, so they stay in
// registers.
template <Rule kind>
void update_run(const UpdateRule rule, const UpdateRates<float> rates, const UpdateData<float> data, int64_t begin,
                int64_t end, float* target) {
  for_vectors(begin, end, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    prefetch(data.grad, i + kAhead);
    prefetch_to_write(target, i - begin + kAhead);
    Vec state[kMaxStates] = {};
    for (int s = 0; s < kMaxStates; ++s)
      if (rule.has_state[s]) prefetch(data.state[s], i + kAhead), state[s] = load(data.state[s] + i, lanes);
    const Vec param = apply_update(kind, rule, rates, load(data.grad + i, lanes), load(data.param + i, lanes), state,
                                   [](Vec x) { return sqrt(x); });
    store(target + (i - begin), param, lanes);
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
  const int64_t pieces = threads > 1 ? round_up(ceil_div(size, kPiece), threads) : 1;
  const bool staged = threads > 1 && size <= kCachedFloats;
  if (staged) call.scratch_bytes = threads * spaced(kPiece) * sizeof(float);
  static constexpr decltype(&update_run<Rule::Sgd>) runs[] = {update_run<Rule::Sgd>, update_run<Rule::Adam>,
                                                              update_run<Rule::RmsProp>, update_run<Rule::Adadelta>,
                                                              update_run<Rule::Adagrad>};
  return [=](const Frame& frame) {
    const UpdateData<float> data = update.data<float>(frame);
    const UpdateRates<float> rates = update_rates<float>(update.rule, update.rates, frame.scalars, data.next_step());
    if (data.step) *data.new_step = float(data.next_step());
    for_each_task(pieces, threads, [&](int64_t piece, int thread) {
      const Range lines = share(ceil_div(size, 16), piece, pieces);
      const int64_t begin = lines.begin * 16, end = std::min(lines.end * 16, size);
      float* const result = data.new_param + begin;
      float* const target = staged ? static_cast<float*>(frame.scratch) + thread * spaced(kPiece) : result;
      runs[int(update.rule.kind)](update.rule, rates, data, begin, end, target);
      if (staged) overwrite_shared(target, result, end - begin);
    });
  };
}

}  // namespace

PYCONV_KERNEL(update, prepare_update);

}  // namespace pyconv::PYCONV_TARGET
