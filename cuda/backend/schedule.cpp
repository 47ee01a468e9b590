#include "cuda/backend/schedule.h"

#include <algorithm>

namespace pyconv::PYCONV_GPU {
namespace {

// Whether this looks like a loss, which the host tends to read next.
bool is_worth_a_letter(const Program& program, const Step& step, const Operand& result) {
  const Slot& slot = program.slots[result.slot];
  return slot.kind == Slot::kOutput && slot.nbytes <= 8 && result.dtype >= DType::Float16 &&
         (step.kernel == "cross_entropy" || step.kernel == "reduce" || step.kernel == "map");
}

// The last step that writes each input and output.
std::map<int, int> last_writers(const Program& program) {
  std::map<int, int> writers;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const Access& access : accesses(program, program.steps[step])) {
      if (access.writes) writers[access.space] = static_cast<int>(step);
    }
  }
  return writers;
}

bool writes_input(const Program& program, const Step& step) {
  const std::vector<Access> list = accesses(program, step);
  return std::any_of(list.begin(), list.end(), [&](const Access& access) {
    return access.writes && access.space >= 0 && program.slots[access.space].kind == Slot::kInput;
  });
}

}  // namespace

Schedule::Schedule(const Program& program) : program_(program) {
  const std::vector<int>& may_fault = program.may_fault;
  const int count = static_cast<int>(program.steps.size());
  std::map<int, int> writers = last_writers(program);
  int letters = 1;  // the first is the fault's
  for (int index = 0; index < count; ++index) {
    const Step& step = program.steps[index];
    Stop stop{
        Stop::kStep, index, 0, !may_fault.empty() && index > may_fault.front() && writes_input(program, step), {}};
    for (const auto& [name, operand] : step.tensors) stop.slots.push_back(operand.slot);
    stops.push_back(std::move(stop));
    if (!may_fault.empty() && index == may_fault.back()) stops.push_back({Stop::kFaultLetter, 0, 0, false, {}});
    for (const auto& [name, operand] : step.tensors) {
      const auto writer = writers.find(operand.slot);
      if (index + 1 == count || letters == Mailbox::kLetters || writer == writers.end()) continue;
      if (writer->second != index || !is_worth_a_letter(program, step, operand)) continue;
      stops.push_back({Stop::kResultLetter, operand.slot, letters++, false, {operand.slot}});
      writers.erase(writer);
    }
  }
  if (program.scalar_count > 0 || stops.size() > program.steps.size()) {
    stops.insert(stops.begin(), {Stop::kOpening, 0, 0, false, {}});
  }
}

WorkList Schedule::record(const Stop& stop, const Frame& frame, uint64_t serial, const Mailbox& mailbox) const {
  Control* control = static_cast<Control*>(frame.scratch);
  if (stop.kind == Stop::kOpening) return open_run(control, serial, frame.scalars, program_.scalar_count);
  if (stop.kind != Stop::kStep) {
    const auto [content, nbytes] = source(stop, frame);
    return {post(mailbox.device_address(stop.letter), control, content, nbytes)};
  }
  const Step& step = program_.steps[stop.index];
  WorkList work;
  char* scratch = static_cast<char*>(frame.scratch) + step.scratch_offset;
  step.launch({frame.slots, control->scalars(), scratch, &control->fault, stop.index, &work});
  for (Work& piece : work) piece.guard = stop.guarded ? &control->fault : nullptr;
  return work;
}

std::pair<const void*, size_t> Schedule::source(const Stop& letter, const Frame& frame) const {
  if (letter.kind == Stop::kFaultLetter) return {&static_cast<Control*>(frame.scratch)->fault, sizeof(Fault)};
  return {frame.slots[letter.index], program_.slots[letter.index].nbytes};
}

std::vector<Access> Schedule::accesses_of(const Stop& stop, const Work& work, bool checked_apart) const {
  const Access control{kControlSpace, 0, 1, stop.kind == Stop::kOpening};
  if (stop.kind == Stop::kOpening) return {control};
  if (stop.kind == Stop::kFaultLetter) return {control, {kFaultSpace, 0, 1, false}};
  if (stop.kind == Stop::kResultLetter) return {control, {stop.index, 0, program_.slots[stop.index].nbytes, false}};

  const Step& step = program_.steps[stop.index];
  const std::vector<int>& may_fault = program_.may_fault;
  std::vector<Access> list = work.role == Work::kWholeStep ? accesses(program_, step) : std::vector<Access>{};
  for (const bool writes : {false, true}) {
    for (const Operand& operand : writes ? work.writes : work.reads) {
      if (operand) list.push_back(access(program_, operand, writes));
    }
  }
  if (work.role == Work::kPart) list.push_back(scratch_access(step));
  list.push_back(control);
  list.push_back({kStepSpace, stop.index, stop.index + 1, true});  // keeps a step's own work in order
  const bool faults =
      checked_apart ? work.role == Work::kCheck : std::binary_search(may_fault.begin(), may_fault.end(), stop.index);
  if (faults || stop.guarded) list.push_back({kFaultSpace, 0, 1, faults});
  return list;
}

std::vector<std::vector<int>> Schedule::dependencies(const std::vector<WorkList>& work) const {
  std::vector<std::vector<Access>> nodes;
  for (size_t i = 0; i < stops.size(); ++i) {
    const bool checked_apart = !work[i].empty() && work[i].front().role == Work::kCheck;
    for (const Work& piece : work[i]) nodes.push_back(accesses_of(stops[i], piece, checked_apart));
  }
  return find_dependencies(nodes);
}

}  // namespace pyconv::PYCONV_GPU
