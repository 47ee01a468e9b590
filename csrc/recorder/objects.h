// The recorder's hot path runs for every call of every step, so it is here. Its objects stay plain Python classes
// with __slots__, and all that is rare (a miss, a view, NumPy's memory, an error) goes back to Python.
#pragma once

#include <pybind11/pybind11.h>
#include <structmember.h>

#include <utility>

#include "gil.h"

namespace pyconv::recorder {

namespace py = pybind11;

inline py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Calls a function of the C API that may run Python code.
template <class Function, class... Arguments>
py::object run_python(Function function, Arguments... arguments) {
  return owned(or_sleep_at_exit([&] { return function(arguments...); }));
}

// One of a class's __slots__, reached by its offset.
class Slot {
 public:
  Slot() = default;
  Slot(py::handle type, const char* name) : name_(name) {
    py::object member = type.attr(name);
    if (!Py_IS_TYPE(member.ptr(), &PyMemberDescr_Type)) throw py::type_error(std::string(name) + " is no slot");
    owner_ = PyDescr_TYPE(member.ptr());
    offset_ = reinterpret_cast<PyMemberDescrObject*>(member.release().ptr())->d_member->offset;
  }

  [[gnu::always_inline]] py::object operator()(py::handle object) const {
    PyObject* value = at(object);
    if (!value) refuse_unset();
    return py::reinterpret_borrow<py::object>(value);
  }
  Py_ssize_t integer(py::handle object) const {
    const Py_ssize_t number = PyLong_AsSsize_t((*this)(object).ptr());
    if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
    return number;
  }
  [[gnu::always_inline]] bool holds(py::handle object, py::handle value) const { return at(object) == value.ptr(); }
  [[gnu::always_inline]] bool is_true(py::handle object) const { return holds(object, Py_True); }
  [[gnu::always_inline]] bool is_none(py::handle object) const { return holds(object, Py_None); }
  [[gnu::always_inline]] void set(py::handle object, py::handle value) const {
    PyObject*& place = at(object);
    Py_XDECREF(std::exchange(place, value.inc_ref().ptr()));
  }

 private:
  [[gnu::always_inline]] PyObject*& at(py::handle object) const {
    // A class with slots is always among the bases that give an instance its layout.
    const PyTypeObject* type = Py_TYPE(object.ptr());
    while (type != owner_) {
      if (type = type->tp_base; !type) refuse_type(object);
    }
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object.ptr()) + offset_);
  }
  [[noreturn, gnu::noinline]] void refuse_unset() const { throw py::attribute_error(name_); }
  [[noreturn, gnu::noinline]] static void refuse_type(py::handle object) {
    throw py::type_error(std::string("expected a Tensor, got ") + Py_TYPE(object.ptr())->tp_name);
  }

  const char* name_ = "";
  PyTypeObject* owner_ = nullptr;
  Py_ssize_t offset_ = 0;
};

// A module's global, held for the life of the process.
inline py::handle global(py::handle names, const char* name) { return py::object(names[name]).release(); }

inline py::handle interned(const char* name) { return owned(PyUnicode_InternFromString(name)).release(); }

// An instance with no slot set; __init__ does not run.
inline py::object blank(py::handle type) {
  if (!type || !PyType_Check(type.ptr())) throw py::type_error("expected a class");
  auto* kind = reinterpret_cast<PyTypeObject*>(type.ptr());
  return owned(kind->tp_alloc(kind, 0));
}

template <class... Arguments>
py::object call(py::handle function, const Arguments&... arguments) {
  PyObject* list[] = {nullptr, py::handle(arguments).ptr()...};
  return run_python(PyObject_Vectorcall, function.ptr(), list + 1, sizeof...(arguments), nullptr);
}

// Borrowed; null if absent.
inline py::handle lookup(py::handle table, py::handle key) {
  PyObject* found = PyDict_GetItemWithError(table.ptr(), key.ptr());
  if (!found && PyErr_Occurred()) throw py::error_already_set();
  return found;
}

inline bool equal(py::handle a, py::handle b) { return a.is(b) || a.equal(b); }

inline void append(py::handle list, py::handle item) {
  if (PyList_Append(list.ptr(), item.ptr())) throw py::error_already_set();
}

// The items of any sequence, which no Python code can change under us.
class Items {
 public:
  explicit Items(py::handle sequence)
      : tuple_(PyTuple_Check(sequence.ptr()) ? py::reinterpret_borrow<py::object>(sequence)
                                             : owned(PySequence_Tuple(sequence.ptr()))) {}
  const py::object& tuple() const { return tuple_; }
  Py_ssize_t size() const { return PyTuple_GET_SIZE(tuple_.ptr()); }
  PyObject** begin() const { return reinterpret_cast<PyTupleObject*>(tuple_.ptr())->ob_item; }
  PyObject** end() const { return begin() + size(); }
  py::handle operator[](Py_ssize_t index) const {
    if (index < 0 || index >= size()) throw py::index_error("no such operand");
    return begin()[index];
  }

 private:
  py::object tuple_;
};

inline void put(const py::tuple& tuple, Py_ssize_t index, py::handle item) {
  PyTuple_SET_ITEM(tuple.ptr(), index, item.inc_ref().ptr());
}

// Arguments as CPython passes them. pybind11's dispatch would cost as much as the functions here.
struct Arguments {
  PyObject* const* values;
  Py_ssize_t count;
  PyObject* keywords;

  py::handle operator[](Py_ssize_t index) const {
    if (index >= count) throw py::type_error("too few positional arguments");
    return values[index];
  }
  py::handle optional(Py_ssize_t index, const char* name) const {  // None if absent
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
      if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i), name)) return values[count + i];
    }
    return index < count ? values[index] : Py_None;
  }
};

// The exception that is being handled, as Python would see it.
inline py::error_already_set current_error() {
  py::detail::try_translate_exceptions();
  return {};
}

template <py::object (*function)(const Arguments&)>
void define(py::module_& module, const char* name) {
  static PyMethodDef method;
  PyObject* (*entry)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*) =
      [](PyObject*, PyObject* const* values, Py_ssize_t count, PyObject* keywords) -> PyObject* {
    try {
      return function({values, count, keywords}).release().ptr();
    } catch (...) {
      py::detail::try_translate_exceptions();
    }
    return nullptr;
  };
  method = {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(entry)), METH_FASTCALL | METH_KEYWORDS,
            nullptr};
  module.attr(name) = owned(PyCFunction_New(&method, nullptr));
}

}  // namespace pyconv::recorder
