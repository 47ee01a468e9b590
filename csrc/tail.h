// The last steps of a training plan run on the CPU's workers while Python records the next one. Until they are done,
// their plan and buffers are held here, and whoever wants the memory of such a buffer waits. All this needs the GIL.
#pragma once

#include "buffer.h"

namespace pyconv {

void hold_for_tail(pybind11::handle plan, std::vector<pybind11::object> buffers);

// Helps with the running tail, if any, until it ends.
void finish_tail();

// The memory of a buffer, once no tail uses it.
inline void* settled_memory(const Buffer& buffer) {
  if (buffer.tails) finish_tail();
  return buffer.memory;
}

}  // namespace pyconv
