// Records a call on tensors, and links its results into the autograd graph. See pyconv/ops/base.py.
#include "recorder.h"

namespace pyconv::recorder {
namespace {

struct {
  py::handle type;
  Slot root, steps, strides, base, version;
} view;

struct {
  py::handle base, modes, cpu, resolve, follow_base, describe_view, flush;
} python;

py::object handle(py::handle shared, py::handle meta, py::handle window, py::handle type) {
  static const py::handle concrete = interned("_concrete");
  if (!python.base) throw py::type_error("import pyconv first");
  py::object x = type.is_none() ? blank(py::getattr(python.base, concrete)) : blank(type);
  tensor.cell.set(x, shared);
  tensor.meta.set(x, meta);
  tensor.view.set(x, window);
  tensor.node.set(x, Py_None);
  tensor.grad.set(x, Py_None);
  tensor.requires_grad.set(x, Py_False);
  return x;
}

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

bool grad_is_enabled() {
  static const py::handle grad = interned("grad");
  return py::getattr(python.modes, grad).ptr() == Py_True;
}

bool is_tracked(const Items& inputs) {
  bool tracked = false;
  for (py::handle x : inputs) {
    if (x.is_none()) continue;
    const py::object window = tensor.view(x);
    if (!window.is_none() && !equal(view.version(window), cell.version(tensor.cell(x)))) call(python.follow_base, x);
    tracked |= tensor.requires_grad.is_true(x);
  }
  return tracked && grad_is_enabled();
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

bool rebind(py::handle x, py::handle content) {
  const py::object old = plain_value(x);
  if (old.is_none()) return false;
  note_write(old, content);
  cell.value.set(tensor.cell(x), content);
  return true;
}

py::object apply_to_targets(const Arguments& arguments) {
  const py::handle source = arguments[1];
  const Items targets(arguments[2]);
  const py::tuple contents(1 + targets.size());
  put(contents, 0, value_of(source, Py_None));
  for (Py_ssize_t i = 0; i < targets.size(); ++i) {
    put(contents, i + 1, targets[i].is_none() ? py::none() : value_of(targets[i], Py_None));
  }
  const Items results(record(arguments[0], Items(contents), arguments[3], device_of(tensor.meta(source)), true));
  py::list left;
  Py_ssize_t next = 0;
  for (py::handle target : targets) {
    if (target.is_none()) continue;
    const py::handle result = results[next++];
    if (!rebind(target, result)) append(left, py::make_tuple(target, wrap(result)));
  }
  return left;
}

// The steps of `outer`, and then one more. The last two become one if no gradient must pass between them.
py::object steps_after(py::handle outer, py::handle op, py::handle scalars, bool may_merge) {
  static const py::handle after = interned("after");
  py::object step = py::make_tuple(op, scalars);
  const Items earlier(outer.is_none() ? py::tuple() : view.steps(outer));
  Py_ssize_t kept = earlier.size();
  if (kept && may_merge) {
    const Items last(earlier[kept - 1]);
    const py::object merged = call(py::getattr(op, after), scalars, last[0], last[1]);
    if (!merged.is_none()) step = merged, --kept;
  }
  py::tuple steps(kept + 1);
  for (Py_ssize_t i = 0; i < kept; ++i) put(steps, i, earlier[i]);
  put(steps, kept, step);
  return steps;
}

py::object view_of(const Arguments& arguments) {
  const py::handle x = arguments[0], op = arguments[1], given = arguments.optional(2, "scalars");
  const py::object scalars = given.is_none() ? py::tuple() : py::reinterpret_borrow<py::object>(given);
  const py::object outer = tensor.view(x), meta = tensor.meta(x), shared = tensor.cell(x);
  const Items inputs(py::make_tuple(x));
  const Items described(call(python.describe_view, op, meta, outer.is_none() ? outer : view.strides(outer)));
  if (described[1].is_none()) {
    PyObject* const copy[] = {op.ptr(), inputs.tuple().ptr(), scalars.ptr()};
    return apply({copy, 3, nullptr});
  }
  const bool enabled = grad_is_enabled();
  const py::object base =
      outer.is_none() || view.base.is_none(outer) ? py::reinterpret_borrow<py::object>(x) : view.base(outer);
  const py::object window = blank(view.type);
  view.root.set(window, outer.is_none() ? meta : view.root(outer));
  view.steps.set(window, steps_after(outer, op, scalars, !base.is(x) || !enabled));
  view.strides.set(window, described[1]);
  view.base.set(window, enabled ? base : py::none());
  view.version.set(window, cell.version(shared));
  py::object result = handle(shared, described[0], window, Py_None);
  if (enabled && is_tracked(inputs)) link(op, inputs, scalars, Items(py::make_tuple(result)));
  return result;
}

py::object tracks(const Arguments& a) {
  return py::bool_(grad_is_enabled() && is_tracked(Items(py::make_tuple(a[0]))));
}
py::object rebind_entry(const Arguments& a) { return py::bool_(rebind(a[0], a[1])); }
py::object handle_entry(const Arguments& a) { return handle(a[0], a[1], a.optional(2, "view"), a.optional(3, "kind")); }
py::object wrap_entry(const Arguments& a) { return wrap(a[0]); }
py::object value_of_entry(const Arguments& a) { return value_of(a[0], Py_None); }
py::object link_entry(const Arguments& a) { return link(a[0], Items(a[1]), a[2], Items(a[3])); }

void connect(const py::dict& names) {
  const py::handle base = global(names, "TensorBase"), cells = global(names, "Cell"), nodes = global(names, "Node");
  tensor = {{base, "_cell"}, {base, "_meta"},  {base, "_view"}, {base, "_requires_grad"},
            {base, "_node"}, {base, "_index"}, {base, "_grad"}};
  const py::handle views = global(names, "View");
  view = {views, {views, "root"}, {views, "steps"}, {views, "strides"}, {views, "base"}, {views, "version"}};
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
            global(names, "_describe_view"),
            py::object(names["recorder"].attr("flush")).release()};
}

}  // namespace

py::object wrap(py::handle content) {
  const py::object shared = blank(cell.type);
  cell.value.set(shared, content);
  cell.version.set(shared, py::int_(0));
  return handle(shared, value.meta(content), Py_None, Py_None);
}

void bind_tensors(py::module_& module) {
  module.def("connect_tensors", connect);
  define<handle_entry>(module, "handle");
  define<wrap_entry>(module, "wrap");
  define<value_of_entry>(module, "value_of");
  define<link_entry>(module, "link");
  define<rebind_entry>(module, "rebind");
  define<tracks>(module, "tracks");
  define<view_of>(module, "view_of");
  define<apply_to_targets>(module, "apply_to_targets");
  define<apply_many>(module, "apply_many");
  define<apply>(module, "apply");
}

}  // namespace pyconv::recorder
