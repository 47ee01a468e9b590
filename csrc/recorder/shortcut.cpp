// Recognises an autograd graph that was walked before, and skips to that walk's end. See pyconv/autograd/shortcut.py.
#include <cstring>
#include <map>
#include <unordered_map>
#include <vector>

#include "recorder.h"

namespace pyconv::recorder {
namespace {

// All that a walk's calls depend on: numbers in `key`, and operations and metas in `parts`.
class Survey {
 public:
  explicit Survey(py::handle current) : current_(current) {}

  bool start(py::handle edge, py::handle seed) {
    follow(edge);
    const py::object content = plain_value(seed);
    return !content.is_none() && name(content);
  }

  bool finish() {
    while (!waiting_.empty()) {
      const py::object current = std::move(waiting_.extract(std::prev(waiting_.end())).mapped());
      if (!describe(current)) return false;
    }
    return true;
  }

  py::object result() const {
    const py::bytes key(reinterpret_cast<const char*>(key_.data()), key_.size() * sizeof key_[0]);
    return py::make_tuple(key, parts_, nodes_, leaves_, passed_);
  }

 private:
  enum Mark : int64_t { kNothing = -1, kLeaf = -2, kNode = -3, kFloat = -4, kWhole = -5 };

  // The walk may read this value, by its slot.
  bool name(py::handle content) {
    if (!content.is_none() && !value.trace.holds(content, current_)) return false;
    key_.push_back(content.is_none() ? kNothing : value.slot.integer(content));
    return true;
  }

  void follow(py::handle edge) {
    if (edge.is_none()) return key_.push_back(kNothing);
    const bool is_leaf = !PyTuple_CheckExact(edge.ptr());
    const auto target = py::reinterpret_borrow<py::object>(is_leaf ? edge : Items(edge)[0]);
    const auto [found, fresh] = numbers_.try_emplace(target.ptr(), numbers_.size());
    key_.insert(key_.end(), {is_leaf ? kLeaf : kNode, found->second});
    if (!is_leaf) key_.push_back(PyLong_AsLongLong(Items(edge)[1].ptr()));
    if (fresh && is_leaf) append(leaves_, target);
    if (fresh && !is_leaf) waiting_[node.order.integer(target)] = target;
  }

  bool describe(py::handle current) {
    static const py::handle steady = interned("steady_gradient"), passes = interned("passes_scalars");
    const py::object op = node.op(current), saved = node.saved(current);
    if (!node.hooks.is_none(current) || !PyDict_Check(saved.ptr()) || py::getattr(op, steady).ptr() != Py_True)
      return false;
    const Items scalars(node.scalars(current)), parents(node.parents(current));
    append(nodes_, current);
    for (const py::object& part : {op, node.metas(current), node.results(current)}) append(parts_, part);
    key_.insert(key_.end(), {numbers_[current.ptr()], scalars.size(), parents.size(), PyDict_GET_SIZE(saved.ptr())});
    const bool passed = scalars.size() && py::getattr(op, passes).ptr() == Py_True;
    for (py::handle number : scalars) {
      if (passed) {
        append(passed_, number);
      } else if (!note(number)) {
        return false;
      }
    }
    for (py::handle edge : parents) follow(edge);
    PyObject *position, *content;
    for (Py_ssize_t at = 0; PyDict_Next(saved.ptr(), &at, &position, &content);) {
      if (!name(content)) return false;
    }
    return true;
  }

  // By its bits, since -0.0 equals 0.0.
  bool note(py::handle number) {
    if (PyLong_Check(number.ptr())) {
      key_.push_back(kWhole);
      append(parts_, number);
      return true;
    }
    if (!PyFloat_Check(number.ptr())) return false;
    const double real = PyFloat_AS_DOUBLE(number.ptr());
    key_.insert(key_.end(), {kFloat, 0});
    std::memcpy(&key_.back(), &real, sizeof real);
    return true;
  }

  py::handle current_;
  std::vector<int64_t> key_;
  py::list parts_, nodes_, leaves_, passed_;
  std::unordered_map<PyObject*, int64_t> numbers_;  // of nodes and leaves, in order of discovery
  std::map<Py_ssize_t, py::object> waiting_;        // by order, as in the walk
};

py::object survey(const Arguments& arguments) {
  Survey found(arguments[0]);
  for (py::handle start : Items(arguments[1])) {
    const Items pair(start);
    if (!found.start(pair[0], pair[1])) return py::none();
  }
  if (PyErr_Occurred()) throw py::error_already_set();
  return found.finish() ? found.result() : py::none();
}

py::object jump(const Arguments& arguments) {
  static const py::handle dead = owned(PyWeakref_NewRef(blank(value.type).ptr(), nullptr)).release();
  const py::handle current = arguments[0], values = arguments[1], from = arguments[2], to = arguments[3];
  const Items scalars(arguments[4]), held(arguments[5]);
  const Locked locked;
  claim(current);
  if (!trace.values.holds(current, values) || !trace.entry.holds(current, from)) return py::none();
  const auto skip_to = [&](Py_ssize_t slot) {
    while (Py_ssize_t(py::len(values)) < slot) append(values, dead);
  };
  py::tuple results(held.size());
  for (Py_ssize_t i = 0; i < held.size(); ++i) {
    const Items slot_and_meta(held[i]);
    skip_to(PyLong_AsSsize_t(slot_and_meta[0].ptr()));
    put(results, i, wrap(pending_value(current, slot_and_meta[1])));
  }
  skip_to(entry.slot_end.integer(to));
  for (py::handle number : scalars) append(trace.scalars(current), number);
  trace.entry.set(current, to);
  return results;
}

}  // namespace

void bind_shortcut(py::module_& module) {
  define<survey>(module, "survey");
  define<jump>(module, "jump");
}

}  // namespace pyconv::recorder
