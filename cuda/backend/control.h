// How a running plan and the host talk without stopping each other. Scalars go in as the arguments of a first kernel.
// A fault, or a loss, comes out as a letter in pinned memory, while the rest of the plan runs on.
#pragma once

#include "cuda/work.h"

namespace pyconv::PYCONV_GPU {

// Heads a run's scratch memory; the scalars follow it.
struct Control {
  Fault fault;
  uint64_t serial;  // counts the device's runs

  static size_t bytes(int scalar_count) { return (sizeof(Control) + sizeof(double) * scalar_count + 255) / 256 * 256; }
  PYCONV_SHARED double* scalars() { return reinterpret_cast<double*>(this + 1); }
};

struct Letter {
  uint64_t serial;  // of the run that wrote it; written last
  unsigned char content[sizeof(Fault)];
};

// Clears the fault, and brings in the serial and the scalars.
WorkList open_run(Control* control, uint64_t serial, const double* scalars, int count);

Work post(Letter* letter, const Control* control, const void* content, size_t nbytes);

}  // namespace pyconv::PYCONV_GPU
