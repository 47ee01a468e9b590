#include "buffer.h"

#include <structmember.h>

#include <algorithm>

#include "gil.h"
#include "tail.h"

namespace py = pybind11;

namespace pyconv {
namespace {

PyTypeObject* buffer_type;
py::handle out_of_memory_type;

struct ReleaseView {
  void operator()(Py_buffer* view) const {
    PyBuffer_Release(view);
    delete view;
  }
};
using View = std::unique_ptr<Py_buffer, ReleaseView>;

View view_of(py::handle array, int flags) {
  View view(new Py_buffer{});
  if (PyObject_GetBuffer(array.ptr(), view.get(), flags) != 0) throw py::error_already_set();
  return view;
}

py::object blank_buffer(Device& device) {
  auto object = py::reinterpret_steal<py::object>(PyType_GenericAlloc(buffer_type, 0));
  if (!object) throw py::error_already_set();
  as_buffer(object).device = &device;
  return object;
}

// Whether the elements fill `len` bytes from `buf`, with the dimensions in any order.
bool gapless(const Py_buffer& view) {
  if (!view.strides) return true;  // ctypes leaves them out
  std::vector<std::pair<Py_ssize_t, Py_ssize_t>> dimensions;
  for (int d = 0; d < view.ndim; ++d) {
    if (view.shape[d] > 1) dimensions.emplace_back(view.strides[d], view.shape[d]);
  }
  std::sort(dimensions.begin(), dimensions.end());
  Py_ssize_t expected = view.itemsize;
  for (const auto& [stride, size] : dimensions) {
    if (stride != expected) return view.len == 0;
    expected *= size;
  }
  return true;
}

py::object borrow(py::handle array) {
  View view = view_of(array, PyBUF_STRIDES);
  if (view->readonly) throw py::value_error("cannot share the memory of a read-only array; copy it first");
  if (!gapless(*view)) throw py::value_error("cannot share the memory of an array that is not contiguous");
  if (view->len && reinterpret_cast<uintptr_t>(view->buf) % view->itemsize) {
    throw py::value_error("cannot share the memory of a misaligned array; copy it first");
  }
  py::object object = blank_buffer(Device::get(kCpu));
  Buffer& buffer = as_buffer(object);
  buffer.memory = view->buf;
  buffer.nbytes = view->len;
  buffer.lender = view.release();
  return object;
}

// On the CPU a loader thread need not wait for the training step.
std::unique_lock<std::mutex> lock_for_copy(Device& device) {
  return device.index == kCpu ? std::unique_lock<std::mutex>() : std::unique_lock(device.mutex);
}

py::object upload(py::handle array, int index) {
  const View view = view_of(array, PyBUF_C_CONTIGUOUS);
  Device& device = Device::get(index);
  py::object object = make_buffer(device, view->len);
  void* memory = as_buffer(object).memory;
  if (view->len) {
    const WithoutGil unlocked;
    const auto lock = lock_for_copy(device);
    device.backend->upload(memory, view->buf, view->len);
  }
  return object;
}

void download(py::handle object, py::handle array, Py_ssize_t offset) {
  const Buffer& buffer = as_buffer(object);
  const View view = view_of(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
  if (offset < 0 || view->len > buffer.nbytes - offset) throw py::value_error("the array reaches outside the buffer");
  if (!view->len) return;
  const char* memory = static_cast<char*>(settled_memory(buffer));
  const WithoutGil unlocked;
  const auto lock = lock_for_copy(*buffer.device);
  buffer.device->backend->download(view->buf, memory + offset, view->len);
}

PyObject* construct(PyTypeObject*, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"device", "nbytes", nullptr};
  int index;
  PyObject* size;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "iO", const_cast<char**>(names), &index, &size)) return nullptr;
  try {
    const Py_ssize_t nbytes = PyNumber_AsSsize_t(size, nullptr);  // saturates
    if (PyErr_Occurred()) return nullptr;
    if (nbytes < 0) throw std::invalid_argument("a buffer's size cannot be negative");
    return make_buffer(Device::get(index), nbytes).release().ptr();
  } catch (const std::bad_alloc& error) {
    PyErr_SetString(out_of_memory_type.ptr(), error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

void destroy(PyObject* self) {
  Buffer& buffer = as_buffer(self);
  if (buffer.weak_references) PyObject_ClearWeakRefs(self);
  if (buffer.lender) {
    ReleaseView()(buffer.lender);
  } else if (buffer.memory) {
    buffer.device->allocator.release(buffer.memory, buffer.nbytes);
  }
  PyObject_Free(self);
  Py_DECREF(buffer_type);
}

int export_bytes(PyObject* self, Py_buffer* view, int flags) {
  const Buffer& buffer = as_buffer(self);
  if (buffer.device->index == kCpu)
    return PyBuffer_FillInfo(view, self, settled_memory(buffer), buffer.nbytes, 0, flags);
  view->obj = nullptr;
  PyErr_SetString(PyExc_BufferError, "this buffer is on a GPU; download it first");
  return -1;
}

PyMemberDef members[] = {
    {"nbytes", T_PYSSIZET, offsetof(Buffer, nbytes), READONLY, nullptr},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Buffer, weak_references), READONLY, nullptr},
    {},
};
PyGetSetDef properties[] = {
    {"address", [](PyObject* self, void*) { return PyLong_FromVoidPtr(settled_memory(as_buffer(self))); }},
    {"device", [](PyObject* self, void*) { return PyLong_FromLong(as_buffer(self).device->index); }},
    {},
};
PyType_Slot type_slots[] = {
    {Py_tp_new, reinterpret_cast<void*>(construct)},
    {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
    {Py_bf_getbuffer, reinterpret_cast<void*>(export_bytes)},
    {Py_tp_members, members},
    {Py_tp_getset, properties},
    {},
};
PyType_Spec type_spec = {"_pyconv.Buffer", sizeof(Buffer), 0, Py_TPFLAGS_DEFAULT, type_slots};

}  // namespace

py::object make_buffer(Device& device, size_t nbytes) {
  py::object object = blank_buffer(device);
  Buffer& buffer = as_buffer(object);
  buffer.memory = device.allocator.allocate(nbytes);
  buffer.nbytes = Py_ssize_t(nbytes);
  return object;
}

Buffer& as_buffer(py::handle object) {
  if (Py_TYPE(object.ptr()) != buffer_type) throw py::type_error("expected a Buffer");
  return *reinterpret_cast<Buffer*>(object.ptr());
}

void bind_buffer(py::module_& module) {
  // Programs written for PyTorch catch it as a RuntimeError.
  const py::tuple bases = py::make_tuple(py::handle(PyExc_RuntimeError), py::handle(PyExc_MemoryError));
  out_of_memory_type = PyErr_NewExceptionWithDoc("pyconv.OutOfMemoryError", "A device has too little free memory.",
                                                 bases.ptr(), nullptr);
  if (!out_of_memory_type) throw py::error_already_set();
  module.attr("OutOfMemoryError") = out_of_memory_type;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::bad_alloc& error) {
      PyErr_SetString(out_of_memory_type.ptr(), error.what());
    }
  });

  const py::handle type = PyType_FromSpec(&type_spec);
  if (!type) throw py::error_already_set();
  buffer_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  type.attr("borrow") = py::staticmethod(py::cpp_function(borrow, py::name("borrow")));
  module.attr("Buffer") = type;
  module.def("upload", upload, py::arg("array"), py::arg("device"));
  module.def("download", download, py::arg("buffer"), py::arg("array"), py::arg("offset") = 0);
}

}  // namespace pyconv
