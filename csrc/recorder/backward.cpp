// Walks the autograd graph and calls each node's gradient rule. See pyconv/autograd/backward_pass.py.
#include <map>
#include <unordered_map>

#include "recorder.h"

namespace pyconv::recorder {
namespace {

class Walk {
 public:
  explicit Walk(const Arguments& arguments)
      : retain_(arguments[1].ptr() == Py_True), add_(arguments[2]), conform_(arguments[3]), visit_(arguments[4]) {}

  // An edge is a leaf tensor, or a node and which of its results.
  void send(py::handle edge, py::handle grad) {
    if (!PyTuple_CheckExact(edge.ptr())) {
      const auto [found, fresh] = leaf_positions_.try_emplace(edge.ptr(), leaves_.size());
      if (fresh) leaves_.push_back({py::reinterpret_borrow<py::object>(edge), py::none()});
      py::object& total = leaves_[found->second].second;
      total = sum(total, grad);
      return;
    }
    const Items parts(edge);
    auto& [target, grads] = waiting_[node.order.integer(parts[0])];
    if (!target) {
      target = py::reinterpret_borrow<py::object>(parts[0]);
      grads = py::list();
      for (size_t i = py::len(node.results(target)); i > 0; --i) append(grads, Py_None);
    }
    grads[parts[1]] = sum(py::object(grads[parts[1]]), grad);
  }

  // A later call never feeds an earlier one, so latest first is a valid order.
  py::list finish(bool visits_all) {
    while (!waiting_.empty()) {
      const auto [current, grads] = std::move(waiting_.extract(std::prev(waiting_.end())).mapped());
      const bool visits = visits_all || !node.hooks(current).is_none();
      if (!visits || call(visit_, current, grads).ptr() == Py_True) differentiate(current, Items(grads));
    }
    py::list result;
    for (const auto& [leaf, grad] : leaves_) result.append(py::make_tuple(leaf, grad));
    return result;
  }

 private:
  py::object sum(py::handle total, py::handle grad) const {
    return total.is_none() ? py::reinterpret_borrow<py::object>(grad) : call(add_, total, grad);
  }

  void differentiate(py::handle current, const Items& grads) {
    static const py::handle gradient = interned("gradient");
    const py::object op = node.op(current);
    std::vector<PyObject*> operands{op.ptr(), current.ptr()};
    operands.insert(operands.end(), grads.begin(), grads.end());
    const Items found(run_python(PyObject_VectorcallMethod, gradient.ptr(), operands.data(), operands.size(), nullptr));
    const Items parents(node.parents(current)), metas(node.metas(current));
    for (Py_ssize_t i = 0; i < std::min(found.size(), parents.size()); ++i) {
      if (parents[i].is_none() || found[i].is_none()) continue;
      if (tensor.meta(found[i]).equal(metas[i])) {
        send(parents[i], found[i]);
      } else {
        send(parents[i], call(conform_, found[i], metas[i]));
      }
    }
    const py::object saved = node.saved(current);
    if (!retain_ && !saved.is_none() && py::len(saved)) node.saved.set(current, Py_None);
  }

  bool retain_;
  py::handle add_, conform_, visit_;
  std::map<Py_ssize_t, std::pair<py::object, py::object>> waiting_;  // by order: a node and its results' gradients
  std::vector<std::pair<py::object, py::object>> leaves_;
  std::unordered_map<PyObject*, size_t> leaf_positions_;
};

py::object propagate(const Arguments& arguments) {
  Walk walk(arguments);
  for (py::handle start : Items(arguments[0])) {
    const Items pair(start);
    walk.send(pair[0], pair[1]);
  }
  return walk.finish(arguments[5].ptr() == Py_True);
}

}  // namespace

void bind_backward(py::module_& module) { define<propagate>(module, "propagate"); }

}  // namespace pyconv::recorder
