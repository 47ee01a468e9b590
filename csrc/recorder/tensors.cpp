// Records a call on tensors, and links its results into the autograd graph. See pyconv/ops/base.py.
#include "recorder.h"

namespace pyconv::recorder {
namespace {

struct {
  py::handle type;
  Slot value, version;
} cell;

struct {
  py::handle base, modes, cpu, resolve, follow_base, flush;
} python;

py::object handle(py::handle shared, py::handle meta, py::handle view, py::handle type) {
  static const py::handle concrete = interned("_concrete");
  if (!python.base) throw py::type_error("import pyconv first");
  py::object x = type.is_none() ? blank(py::getattr(python.base, concrete)) : blank(type);
  tensor.cell.set(x, shared);
  tensor.meta.set(x, meta);
  tensor.view.set(x, view);
  tensor.node.set(x, Py_None);
  tensor.grad.set(x, Py_None);
  tensor.requires_grad.set(x, Py_False);
  return x;
}

py::object wrap(py::handle content) {
  const py::object shared = blank(cell.type);
  cell.value.set(shared, content);
  cell.version.set(shared, py::int_(0));
  return handle(shared, value.meta(content), Py_None, Py_None);
}

// None for a view, and for memory that NumPy can see.
py::object plain_value(py::handle x) { return tensor.view(x).is_none() ? cell.value(tensor.cell(x)) : py::none(); }

py::object value_of(py::handle x, py::handle borrowed) {
  py::object content = plain_value(x);
  return content.is_none() ? call(python.resolve, x, borrowed) : content;
}

py::object edge_of(py::handle x) {
  if (x.is_none() || !tensor.requires_grad.is_true(x)) return py::none();
  const py::object maker = tensor.node(x);
  if (maker.is_none()) return py::reinterpret_borrow<py::object>(x);
  const py::tuple edge(2);
  put(edge, 0, maker);
  put(edge, 1, tensor.index(x));
  return edge;
}

py::object link(py::handle op, const Items& inputs, py::handle scalars, const Items& results) {
  static const py::handle is_floating_point = interned("is_floating_point");
  static Py_ssize_t order = 0;
  const py::tuple metas(inputs.size()), parents(inputs.size()), result_metas(results.size());
  for (Py_ssize_t i = 0; i < inputs.size(); ++i) {
    put(metas, i, inputs[i].is_none() ? py::none() : tensor.meta(inputs[i]));
    put(parents, i, edge_of(inputs[i]));
  }
  for (Py_ssize_t i = 0; i < results.size(); ++i) put(result_metas, i, tensor.meta(results[i]));
  py::object made = blank(node.type);
  node.op.set(made, op);
  node.scalars.set(made, scalars);
  node.results.set(made, result_metas);
  node.metas.set(made, metas);
  node.parents.set(made, parents);
  node.saved.set(made, py::dict());
  node.hooks.set(made, Py_None);
  node.order.set(made, py::int_(order++));
  for (Py_ssize_t i = 0; i < results.size(); ++i) {
    if (py::getattr(dtype_of(tensor.meta(results[i])), is_floating_point).ptr() != Py_True) continue;
    tensor.node.set(results[i], made);
    tensor.index.set(results[i], py::int_(i));
    tensor.requires_grad.set(results[i], Py_True);
  }
  return made;
}

void save(py::handle made, const Items& inputs, const Items& outputs) {
  static const py::handle keeps = interned("keeps");
  const Items kept(run_python(PyObject_CallMethodNoArgs, node.op(made).ptr(), keeps.ptr()));
  const py::object saved = node.saved(made);
  for (py::handle index : Items(kept[0])) saved[index] = inputs[PyLong_AsSsize_t(index.ptr())];
  for (py::handle index : Items(kept[1])) {
    const Py_ssize_t position = PyLong_AsSsize_t(index.ptr());
    saved[py::int_(~position)] = outputs[position];
  }
}

bool is_tracked(const Items& inputs) {
  static const py::handle grad = interned("grad");
  bool tracked = false;
  for (py::handle x : inputs) {
    if (x.is_none()) continue;
    if (!tensor.view(x).is_none()) call(python.follow_base, x);
    tracked |= tensor.requires_grad.is_true(x);
  }
  return tracked && py::getattr(python.modes, grad).ptr() == Py_True;
}

py::object apply_many(const Arguments& arguments) {
  const py::handle op = arguments[0];
  const Items inputs(arguments[1]);
  const py::handle given = arguments.optional(2, "scalars");
  const py::object scalars = given.is_none() ? py::tuple() : py::reinterpret_borrow<py::object>(given);
  auto place = py::reinterpret_borrow<py::object>(arguments.optional(3, "place"));
  const bool tracked = is_tracked(inputs);
  // Large memory that NumPy can see is not copied if the call can run at once and keeps nothing.
  const bool at_once = !tracked && arguments.optional(4, "fuses").ptr() != Py_True;
  const py::object borrowed = at_once ? py::object(py::list()) : py::none();

  const py::tuple contents(inputs.size());
  for (Py_ssize_t i = 0; i < inputs.size(); ++i) {
    put(contents, i, inputs[i].is_none() ? py::none() : value_of(inputs[i], borrowed));
    if (place.is_none() && !inputs[i].is_none()) {
      place = py::reinterpret_borrow<py::object>(device_of(tensor.meta(inputs[i])));
    }
  }
  const Items values(contents), outputs(record(op, values, scalars, place.is_none() ? python.cpu : place, tracked));
  py::tuple results(outputs.size());
  for (Py_ssize_t i = 0; i < outputs.size(); ++i) put(results, i, wrap(outputs[i]));
  if (tracked) save(link(op, inputs, scalars, Items(results)), values, outputs);
  if (at_once && py::len(borrowed)) call(python.flush, place);
  return results;
}

py::object apply(const Arguments& arguments) {
  return py::reinterpret_borrow<py::object>(Items(apply_many(arguments))[0]);
}

py::object rebind(const Arguments& arguments) {
  const py::handle x = arguments[0], content = arguments[1];
  const py::object old = plain_value(x);
  if (old.is_none()) return py::bool_(false);
  note_write(old, content);
  cell.value.set(tensor.cell(x), content);
  return py::bool_(true);
}

py::object handle_entry(const Arguments& a) { return handle(a[0], a[1], a.optional(2, "view"), a.optional(3, "kind")); }
py::object wrap_entry(const Arguments& a) { return wrap(a[0]); }
py::object value_of_entry(const Arguments& a) { return value_of(a[0], Py_None); }
py::object link_entry(const Arguments& a) { return link(a[0], Items(a[1]), a[2], Items(a[3])); }

void connect(const py::dict& names) {
  const py::handle base = global(names, "TensorBase"), cells = global(names, "Cell"), nodes = global(names, "Node");
  tensor = {{base, "_cell"}, {base, "_meta"},  {base, "_view"}, {base, "_requires_grad"},
            {base, "_node"}, {base, "_index"}, {base, "_grad"}};
  cell = {cells, {cells, "value"}, {cells, "version"}};
  node = {nodes,
          {nodes, "op"},
          {nodes, "scalars"},
          {nodes, "results"},
          {nodes, "metas"},
          {nodes, "parents"},
          {nodes, "saved"},
          {nodes, "hooks"},
          {nodes, "order"}};
  python = {base,
            global(names, "modes"),
            global(names, "CPU"),
            global(names, "_resolve"),
            global(names, "follow_base"),
            py::object(names["recorder"].attr("flush")).release()};
}

}  // namespace

void bind_tensors(py::module_& module) {
  module.def("connect_tensors", connect);
  define<handle_entry>(module, "handle");
  define<wrap_entry>(module, "wrap");
  define<value_of_entry>(module, "value_of");
  define<link_entry>(module, "link");
  define<rebind>(module, "rebind");
  define<apply_many>(module, "apply_many");
  define<apply>(module, "apply");
}

}  // namespace pyconv::recorder
