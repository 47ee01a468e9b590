// Which work must wait for which, from the memory that each touches. The rest may run side by side.
#pragma once

#include "backend.h"
#include "cuda/target.h"

namespace pyconv::PYCONV_GPU {

// A range of bytes in an input or output slot, or in one of the spaces below.
struct Access {
  int space;
  int64_t begin, end;
  bool writes;
};

enum Space { kArenaSpace = -1, kScratchSpace = -2, kControlSpace = -3, kFaultSpace = -4, kStepSpace = -5 };

Access access(const Program& program, const Operand& operand, bool writes);

Access scratch_access(const Step& step);

// To the step's tensors and scratch memory.
std::vector<Access> accesses(const Program& program, const Step& step);

// For each list of accesses, the earlier ones that it must follow, less those that it follows through another.
std::vector<std::vector<int>> find_dependencies(const std::vector<std::vector<Access>>& nodes);

}  // namespace pyconv::PYCONV_GPU
