// What the recorder shares with the bindings.
#pragma once

#include <pybind11/pybind11.h>

#include "plan.h"

namespace pyconv {

// Plan.run: the new output buffers. `seconds`, if given, gets each step's time. For `tail`, see tail.h.
pybind11::list run_plan(Plan& plan, const pybind11::object& inputs, const std::vector<double>& scalars, double* seconds,
                        int tail = kNoTail);

}  // namespace pyconv
