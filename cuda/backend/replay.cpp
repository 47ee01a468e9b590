#include "cuda/backend/replay.h"

#include <algorithm>

namespace pyconv::PYCONV_GPU {
namespace {

constexpr size_t kFewestStepsForGraph = 3;

// While one step's results are alive the next step's go elsewhere, so a loop alternates between a few sets of
// addresses. Each set gets a graph, unless one of the others needs only a few updates.
constexpr size_t kMostGraphs = 4;
constexpr size_t kFewUpdates = 8;

}  // namespace

Fault Replay::run(const Frame& frame, double* seconds) {
  const uint64_t serial = queue_.mailbox.begin_run();
  poison(frame);
  if (!seconds && suits_graph(frame)) {
    graph_for(frame, serial).launch();
  } else {
    run_on_stream(frame, serial, seconds);
  }
  has_run_ = true;

  Fault fault{};
  for (const Stop& stop : schedule_.stops) {
    if (stop.kind != Stop::kFaultLetter && stop.kind != Stop::kResultLetter) continue;
    const auto [source, nbytes] = schedule_.source(stop, frame);
    queue_.mailbox.expect(stop.letter, source, nbytes);
    if (stop.kind == Stop::kFaultLetter) queue_.mailbox.collect(&fault, source, nbytes, queue_.stream);
  }
  return fault;
}

// A graph's branches rely on different inputs being different memory.
bool Replay::suits_graph(const Frame& frame) const {
  if (!has_run_ || program_.steps.size() < kFewestStepsForGraph) return false;
  std::vector<void*> inputs;
  for (int slot = 0; slot < program_.slot_count; ++slot) {
    if (program_.slots[slot].kind == Slot::kInput) inputs.push_back(frame.slots[slot]);
  }
  std::sort(inputs.begin(), inputs.end());
  return std::adjacent_find(inputs.begin(), inputs.end()) == inputs.end();
}

std::vector<WorkList> Replay::record(const Frame& frame, uint64_t serial) {
  std::vector<WorkList> work;
  for (const Stop& stop : schedule_.stops) {
    work.push_back(schedule_.record(stop, frame, serial, queue_.mailbox));
    for (const Work& piece : work.back()) queue_.prepare(piece);
  }
  return work;
}

void Replay::run_on_stream(const Frame& frame, uint64_t serial, double* seconds) {
  const std::vector<WorkList> work = record(frame, serial);
  std::vector<OwnedEvent> marks;  // before and after each step
  const auto mark = [&](const Stop& stop) {
    if (!seconds || stop.kind != Stop::kStep) return;
    marks.push_back(create_event(cudaEventDefault));
    check(cudaEventRecord(marks.back().get(), queue_.stream), "timing a step");
  };
  for (size_t i = 0; i < work.size(); ++i) {
    mark(schedule_.stops[i]);
    for (const Work& piece : work[i]) launch_on_stream(piece, queue_.stream);
    mark(schedule_.stops[i]);
  }
  if (seconds) check(cudaStreamSynchronize(queue_.stream), "timing a step");
  for (size_t i = 0; i < marks.size(); i += 2) {
    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, marks[i].get(), marks[i + 1].get()), "timing a step");
    seconds[i / 2] = milliseconds * 1e-3;
  }
}

Graph& Replay::graph_for(const Frame& frame, uint64_t serial) {
  auto chosen = std::find_if(graphs_.begin(), graphs_.end(),
                             [&](const Graph& graph) { return graph.count_stale(frame) <= kFewUpdates; });
  if (chosen == graphs_.end() && graphs_.size() == kMostGraphs) --chosen;
  if (chosen != graphs_.end()) {
    std::list<Graph> taken;  // out of the list while it is half updated
    taken.splice(taken.end(), graphs_, chosen);
    if (chosen->update(frame, serial)) {
      graphs_.splice(graphs_.begin(), taken);
      return graphs_.front();
    }
  }
  return graphs_.emplace_front(schedule_, record(frame, serial), frame, program_.slot_count, queue_);
}

// In the emulation, memory that a run has no right to expect anything of starts as NaN.
void Replay::poison([[maybe_unused]] const Frame& frame) {
#ifdef PYCONV_EMULATED
  const auto fill = [&](void* memory, size_t nbytes) {
    if (nbytes) check(cudaMemsetAsync(memory, kPoison, nbytes, queue_.stream), "poisoning memory");
  };
  for (int index = 0; index < program_.slot_count; ++index) {
    const Slot& slot = program_.slots[index];
    if (slot.kind == Slot::kOutput || slot.kind == Slot::kArena) fill(frame.slots[index], slot.nbytes);
  }
  fill(frame.scratch, Control::bytes(program_.scalar_count));
  for (const Step& step : program_.steps) {
    fill(static_cast<char*>(frame.scratch) + step.scratch_offset, step.scratch_bytes);
  }
#endif
}

}  // namespace pyconv::PYCONV_GPU
