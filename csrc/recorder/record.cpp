// Appends a call to the pending trace: one lookup in the trie. See pyconv/engine/recorder.py.
#include "buffer.h"
#include "recorder.h"

namespace pyconv::recorder {
namespace {

struct {
  py::handle trace_of, change_thread, relieve, admit, grow_input, grow, settings, eager;
  Py_ssize_t max_calls, max_training_calls, max_input_bytes;
} python;

// Gives `item` the trace's next slot. No Python code runs between this and the move to the next entry, so Ctrl-C
// cannot leave a call half recorded.
py::object enlist(py::handle current, py::handle item) {
  const py::object values = trace.values(current);
  const py::int_ slot(py::len(values));
  append(values, owned(PyWeakref_NewRef(item.ptr(), nullptr)));
  value.slot.set(item, slot);
  value.trace.set(item, current);
  return slot;
}

// A loop leaves each entry as it did the last time, and comparing with that is quicker than hashing a key.
py::object recent_child(py::handle current, py::handle op) {
  const py::object child = entry.recent(trace.entry(current));
  const bool alike = !child.is_none() && entry.op.is_none(child) == op.is_none() && equal(entry.op(child), op);
  return alike ? child : py::object();
}

py::object known_child(py::handle current, py::handle key) {
  const py::object parent = trace.entry(current);
  auto child = py::reinterpret_borrow<py::object>(lookup(entry.children(parent), key));
  if (child) entry.recent.set(parent, child);
  return child;
}

bool takes(py::handle child, const Items& inputs) {
  const Items slots(entry.args(child));
  if (slots.size() != inputs.size()) return false;
  for (Py_ssize_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_none() ? !slots[i].is_none() : !equal(slots[i], value.slot(inputs[i]))) return false;
  }
  return true;
}

void enter(py::handle current, py::handle place, py::handle input) {
  const py::object meta = value.meta(input);
  if (value.buffer.is_none(input) || !device_of(meta).is(place)) call(python.admit, current, input);
  const py::object buffer = value.buffer(input), strides = value.strides(input);
  py::object next = recent_child(current, Py_None);
  if (!next || !equal(Items(entry.metas(next))[0], meta) || !equal(entry.strides(next), strides)) {
    const py::tuple key = py::make_tuple(meta, strides);
    const Mark mark(current);
    next = known_child(current, key);
    if (!next) next = call(python.grow_input, current, mark.at, key, input);
    if (mark.moved()) return;
  }
  trace.input_bytes.set(current, py::int_(trace.input_bytes.integer(current) + as_buffer(buffer).nbytes));
  append(trace.input_slots(current), enlist(current, input));
  append(trace.inputs(current), buffer);
  trace.entry.set(current, next);
}

bool is_full(py::handle current) {
  const Py_ssize_t calls = entry.calls.integer(trace.entry(current));
  if (trace.training.is_true(current)) return calls >= python.max_training_calls;
  return calls >= python.max_calls || (calls && trace.input_bytes.integer(current) > python.max_input_bytes);
}

py::object record_entry(const Arguments& arguments) {
  const bool training = arguments.optional(4, "training").ptr() == Py_True;
  return record(arguments[0], Items(arguments[1]), arguments[2], arguments[3], training);
}

py::object acquire_lock(const Arguments&) { return lock.acquire(), py::none(); }

py::object release_lock(const Arguments&) {
  if (!lock.is_mine()) throw std::runtime_error("this thread does not hold the recorder's lock");
  return lock.release(), py::none();
}

// Op.__new__: a tuple of the class and its attributes.
py::object new_op(const Arguments& arguments) {
  static const py::handle fields = interned("_fields"), defaults = interned("_defaults"),
                          complete = interned("_complete");
  const py::handle type = arguments[0];
  if (!PyType_Check(type.ptr()) || !PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()), &PyTuple_Type)) {
    throw py::type_error("expected a subclass of Op");
  }
  const Items names(py::getattr(type, fields));
  const py::tuple parts(names.size() + 1), one(1);
  bool plain = !arguments.keywords && arguments.count <= names.size() + 1;
  for (Py_ssize_t i = 0; plain && i <= names.size(); ++i) {
    const py::handle part = i < arguments.count ? arguments[i] : lookup(py::getattr(type, defaults), names[i - 1]);
    plain = bool(part);
    if (plain) put(parts, i, part);
  }
  if (!plain) {
    const py::object method = py::getattr(type, complete);
    return run_python(PyObject_Vectorcall, method.ptr(), arguments.values + 1, arguments.count - 1, arguments.keywords);
  }
  auto* kind = reinterpret_cast<PyTypeObject*>(type.ptr());
  put(one, 0, parts);
  return owned(PyTuple_Type.tp_new(kind, one.ptr(), nullptr));
}

// The base of Size: a tuple whose slices keep its class. A method in Python would slow down every `shape[i]`.
PyObject* closed_item(PyObject* self, PyObject* key) {
  const auto found = py::reinterpret_steal<py::object>(PyTuple_Type.tp_as_mapping->mp_subscript(self, key));
  if (!found || !PySlice_Check(key)) return found.inc_ref().ptr();
  return PyObject_CallOneArg(reinterpret_cast<PyObject*>(Py_TYPE(self)), found.ptr());
}
PyType_Slot closed_slots[] = {{Py_mp_subscript, reinterpret_cast<void*>(closed_item)}, {}};
PyType_Spec closed_spec = {"_pyconv.ClosedTuple", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, closed_slots};

void connect(const py::dict& names) {
  const py::handle v = global(names, "Value"), t = global(names, "Trace"), e = global(names, "Entry");
  value = {v, {v, "meta"}, {v, "buffer"}, {v, "strides"}, {v, "trace"}, {v, "slot"}};
  trace = {{t, "entry"},     {t, "values"},   {t, "inputs"},  {t, "input_slots"}, {t, "input_bytes"},
           {t, "scalars"},   {t, "replaced"}, {t, "weights"}, {t, "training"},    {t, "step_ended"},
           {t, "capturing"}, {t, "novelty"},  {t, "on_cpu"},  {t, "thread"}};
  entry = {{e, "children"}, {e, "recent"}, {e, "op"},       {e, "args"},    {e, "metas"},
           {e, "strides"},  {e, "calls"},  {e, "slot_end"}, {e, "programs"}};
  traces = global(names, "traces");
  python.trace_of = global(names, "trace_of");
  python.change_thread = global(names, "_change_thread");
  python.relieve = global(names, "_relieve");
  python.admit = global(names, "_admit");
  python.grow_input = global(names, "_grow_input");
  python.grow = global(names, "_grow");
  python.settings = global(names, "settings");
  python.eager = interned("eager");
  python.max_calls = names["MAX_CALLS"].cast<Py_ssize_t>();
  python.max_training_calls = names["MAX_TRAINING_CALLS"].cast<Py_ssize_t>();
  python.max_input_bytes = names["MAX_INPUT_BYTES"].cast<Py_ssize_t>();
  connect_replay(names);
  lock.connect(global(names, "_gate"));
}

}  // namespace

py::object pending_value(py::handle current, py::handle meta) {
  py::object result = blank(value.type);
  value.meta.set(result, meta);
  value.buffer.set(result, Py_None);
  enlist(current, result);
  return result;
}

py::tuple record(py::handle op, const Items& inputs, py::handle scalars, py::handle place, bool training) {
  const Locked locked;
  const Items numbers(scalars);
  auto current = py::reinterpret_borrow<py::object>(lookup(traces, place));
  if (!current) current = call(python.trace_of, place);
  claim(current);
  // Before the call rather than after it: by now the values that the last call superseded are gone.
  if (is_full(current)) call(python.relieve, current);

  const Mark start(current);
  for (py::handle input : inputs) {
    while (!input.is_none() && !value.trace.holds(input, current)) enter(current, place, input);
  }
  if (start.flushed()) return record(op, inputs, scalars, place, training);
  py::object next = recent_child(current, op);
  if (!next || !takes(next, inputs)) {
    const py::tuple key(inputs.size() + 1);
    put(key, 0, op);
    for (Py_ssize_t i = 0; i < inputs.size(); ++i) {
      put(key, i + 1, inputs[i].is_none() ? py::none() : value.slot(inputs[i]));
    }
    const Mark mark(current);
    next = known_child(current, key);
    if (!next) next = call(python.grow, current, mark.at, key, inputs.tuple(), py::int_(numbers.size()));
    if (mark.moved()) return record(op, inputs, scalars, place, training);
  }

  const Items metas(entry.metas(next));
  const py::tuple results(metas.size());
  for (Py_ssize_t i = 0; i < metas.size(); ++i) put(results, i, pending_value(current, metas[i]));
  for (py::handle number : numbers) append(trace.scalars(current), number);
  trace.entry.set(current, next);
  if (training) trace.training.set(current, Py_True);
  if (py::getattr(python.settings, python.eager).ptr() == Py_True) call(python.relieve, current);
  return results;
}

// A trace holds the calls of one thread, so that one thread's error never takes back another's work.
void claim(py::handle current) {
  const Py_ssize_t thread = PyThreadState_GetID(PyThreadState_Get());
  if (trace.thread.integer(current) == thread) return;
  trace.thread.set(current, py::int_(thread));
  call(python.change_thread, current);
}

// So that a failed run can take the write back.
void note_write(py::handle old_value, py::handle new_value) {
  const py::object current = value.trace(new_value);
  if (!value.buffer(new_value).is_none() || current.is_none() || !value.trace(old_value).is(current)) return;
  if (value.slot.integer(old_value) < value.slot.integer(new_value)) {
    trace.replaced(current)[value.slot(new_value)] = value.slot(old_value);
  }
}

void bind_record(py::module_& module) {
  module.def("connect_recorder", connect);
  define<record_entry>(module, "record");
  define<acquire_lock>(module, "acquire_lock");
  define<release_lock>(module, "release_lock");
  define<new_op>(module, "new_op");
  module.attr("ClosedTuple") = owned(PyType_FromSpecWithBases(&closed_spec, py::type::of(py::tuple()).ptr()));
}

}  // namespace pyconv::recorder
