// Counts integers for `bincount` and `unique`. It is no kernel, since the size of their results depends on the data.
#include <pybind11/numpy.h>

#include <algorithm>

#include "gil.h"

namespace py = pybind11;

namespace pyconv {
namespace {

using Integers = py::array_t<int64_t, py::array::c_style>;

uint64_t tally(const Integers& values, Integers counts) {
  const int64_t *value = values.data(), *end = value + values.size();
  int64_t* bins = counts.mutable_data();
  const uint64_t bin_count = counts.size();
  const WithoutGil unlocked;
  uint64_t beyond = 0;
#pragma GCC unroll 4
  for (; value != end; ++value) {
    const uint64_t bin = *value;
    if (__builtin_expect(bin < bin_count, 1)) {
      ++bins[bin];
    } else {
      beyond = std::max(beyond, bin);
    }
  }
  uint64_t used = bin_count;
  while (!beyond && used > 1 && !bins[used - 1]) --used;
  return beyond ? beyond : used - (used > 0);
}

}  // namespace

void bind_tally(py::module_& module) { module.def("tally", tally, py::arg("values"), py::arg("counts").noconvert()); }

}  // namespace pyconv
