// A plan as the GPU sees it: the steps' work, with the opening kernel before it and the letters among it.
#pragma once

#include "cuda/backend/dependencies.h"
#include "cuda/backend/queue.h"

namespace pyconv::PYCONV_GPU {

struct Stop {
  enum Kind { kOpening, kStep, kFaultLetter, kResultLetter } kind;
  int index = 0;           // of the step, or of the result's slot
  int letter = 0;          // in the mailbox
  bool guarded = false;    // writes an input, so must not run after a fault
  std::vector<int> slots;  // whose addresses its work holds
};

class Schedule {
 public:
  explicit Schedule(const Program& program);

  // `frame` is the executor's: its scratch memory is the whole plan's, and its scalars are the host's.
  WorkList record(const Stop& stop, const Frame& frame, uint64_t serial, const Mailbox& mailbox) const;

  // The memory that a letter copies.
  std::pair<const void*, size_t> source(const Stop& letter, const Frame& frame) const;

  // One entry for each piece of each stop's work, in order.
  std::vector<std::vector<int>> dependencies(const std::vector<WorkList>& work) const;

  std::vector<Stop> stops;

 private:
  std::vector<Access> accesses_of(const Stop& stop, const Work& work, bool checked_apart) const;

  const Program& program_;
};

}  // namespace pyconv::PYCONV_GPU
