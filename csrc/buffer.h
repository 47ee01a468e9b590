// Python's Buffer. It is a plain C type because a step makes hundreds, and pybind11's instances cost several times
// more.
#pragma once

#include <pybind11/pybind11.h>

#include "device.h"

namespace pyconv {

struct Buffer {
  PyObject ob_base;
  Device* device;
  void* memory;
  Py_ssize_t nbytes;
  Py_buffer* lender;  // null if the memory is the device's
  PyObject* weak_references;
  int tails;  // that may still use the memory: see tail.h
};

pybind11::object make_buffer(Device& device, size_t nbytes);
Buffer& as_buffer(pybind11::handle object);  // throws TypeError
void bind_buffer(pybind11::module_& module);

}  // namespace pyconv
