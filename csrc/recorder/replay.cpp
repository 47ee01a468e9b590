// Runs a trace's cached program and hands out its results. See pyconv/engine/recorder.py.
#include "bindings.h"
#include "recorder.h"
#include "tail.h"

namespace pyconv::recorder {
namespace {

struct {
  Slot plan, constants, results, strides, derived, notable, runs;
} program;

struct {
  Slot last, profiled, root, overfull;
} cache;

struct {
  py::handle cache, plan, with_derived, fail, refuse_read, trim;
} python;

// No Python code runs from the launch on, so Ctrl-C cannot lose the results after weights were overwritten.
void replay(py::handle chosen, py::handle inputs, py::handle scalars, const Items& results, bool timed, bool early) {
  std::vector<double> numbers;
  for (const Items& part : {Items(scalars), Items(program.constants(chosen))}) {
    for (py::handle number : part) numbers.push_back(PyFloat_AsDouble(number.ptr()));
  }
  if (PyErr_Occurred()) throw py::error_already_set();
  const py::object held = program.plan(chosen);
  Plan& plan = held.cast<Plan&>();
  if (timed) finish_tail();  // it writes the times
  const int tail = timed && early ? plan.choose_tail() : kNoTail;
  if (timed) plan.seconds.resize(plan.program.steps.size());
  const Items given(inputs), made(run_plan(plan, given.tuple(), numbers, timed ? plan.seconds.data() : nullptr, tail));
  const Items slots(program.results(chosen)), strides(program.strides(chosen));
  for (Py_ssize_t i = 0; i < results.size(); ++i) {
    const Py_ssize_t slot = PyLong_AsSsize_t(slots[i].ptr());
    value.strides.set(results[i], strides[i]);
    value.buffer.set(results[i], slot < given.size() ? given[slot] : made[slot - given.size()]);
  }
  program.runs.set(chosen, py::int_(program.runs.integer(chosen) + 1));
}

void run_pending(const Mark& mark, const py::tuple& values, py::handle held, py::handle pending, bool early,
                 py::object& chosen) {
  const py::handle current = mark.current;
  const py::object input_slots = trace.input_slots(current);
  py::object inputs = trace.inputs(current);
  chosen = py::reinterpret_borrow<py::object>(lookup(entry.programs(mark.at), held));
  if (!chosen) chosen = call(python.plan, current, mark.at, held);
  if (py::len(program.derived(chosen))) inputs = call(python.with_derived, chosen, inputs, input_slots, values);
  if (mark.moved()) return;
  const py::object profiled = cache.profiled(python.cache);
  const bool notable = program.notable.is_true(chosen);
  // Timing each step is free on the CPU. On a GPU it would stand in the way of the graph.
  const bool timed = !profiled.is_none() || (notable && trace.on_cpu.is_true(current));
  replay(chosen, inputs, trace.scalars(current), Items(pending), timed, early && profiled.is_none());
  if (notable || cache.last(python.cache).is_none()) cache.last.set(python.cache, chosen);
  if (!profiled.is_none()) append(profiled, chosen);
}

void empty(py::handle current, const py::tuple& values) {
  for (py::handle item : Items(values)) {
    if (!item.is_none()) value.trace.set(item, Py_None);
  }
  trace.values.set(current, py::list());  // a new one, by which a Mark knows of the flush
  for (const Slot* list : {&trace.inputs, &trace.input_slots, &trace.scalars}) {
    if (py::len((*list)(current))) list->set(current, py::list());
  }
  for (const Slot& flag : {trace.training, trace.step_ended}) flag.set(current, Py_False);
  PyDict_Clear(trace.replaced(current).ptr());
  PyDict_Clear(trace.weights(current).ptr());
  trace.novelty.set(current, Py_None);
  trace.input_bytes.set(current, py::int_(0));
  trace.entry.set(current, cache.root(python.cache));
}

void run(py::handle current, bool early) {
  claim(current);
  if (trace.capturing.is_true(current)) call(python.refuse_read);
  const Items references(trace.values(current));
  const py::tuple values(references.size());
  const py::list pending;
  std::string held(references.size(), '\0');
  for (Py_ssize_t slot = 0; slot < references.size(); ++slot) {
    const py::object item = call(references[slot]);
    put(values, slot, item);
    held[slot] = !item.is_none();
    if (held[slot] && value.buffer(item).is_none()) append(pending, item);
  }
  const Mark mark(current);
  py::object chosen;
  try {
    if (!pending.empty()) run_pending(mark, values, py::bytes(held), pending, early, chosen);
  } catch (...) {
    py::error_already_set error = current_error();
    if (!error.matches(PyExc_Exception) || mark.moved()) throw error;  // interrupted: the work stays pending
    try {
      call(python.fail, current, values, chosen ? chosen : py::none(), error.value());
    } catch (...) {
      empty(current, values);
      throw;
    }
    empty(current, values);
    throw error;
  }
  mark.moved() ? run(current, early) : empty(current, values);
}

py::object run_all(py::handle place, bool early) {
  const Locked locked;
  if (place.is_none()) {
    PyObject* current;  // traces are only ever added
    for (Py_ssize_t position = 0; PyDict_Next(traces.ptr(), &position, nullptr, &current);) run(current, early);
  } else if (const py::handle current = lookup(traces, place)) {
    run(current, early);
  }
  if (cache.overfull.is_true(python.cache)) call(python.trim);
  return py::none();
}

py::object flush(const Arguments& arguments) { return run_all(arguments.optional(0, "place"), false); }
py::object launch(const Arguments&) { return run_all(Py_None, true); }

py::object finish_tail_entry(const Arguments&) { return finish_tail(), py::none(); }

py::object replay_entry(const Arguments& arguments) {
  replay(arguments[0], arguments[1], arguments[2], Items(arguments[3]), false, false);
  return py::none();
}

}  // namespace

void connect_replay(const py::dict& names) {
  const py::handle programs = global(names, "Program"), caches = global(names, "Cache");
  program = {{programs, "plan"},    {programs, "constants"}, {programs, "results"}, {programs, "strides"},
             {programs, "derived"}, {programs, "notable"},   {programs, "runs"}};
  cache = {{caches, "last"}, {caches, "profiled"}, {caches, "root"}, {caches, "overfull"}};
  python = {global(names, "cache"), global(names, "_plan"),        global(names, "_with_derived"),
            global(names, "_fail"), global(names, "_refuse_read"), global(names, "clear_cache")};
}

void bind_replay(py::module_& module) {
  define<flush>(module, "flush");
  define<launch>(module, "launch");
  define<finish_tail_entry>(module, "finish_tail");
  define<replay_entry>(module, "replay");
}

}  // namespace pyconv::recorder
