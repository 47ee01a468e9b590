// The Python classes that the hot path works on, by their slots.
#pragma once

#include "lock.h"
#include "objects.h"

namespace pyconv::recorder {

inline struct ValueClass {
  py::handle type;
  Slot meta, buffer, strides, trace, slot;
} value;

inline struct TraceClass {
  Slot entry, values, inputs, input_slots, input_bytes, scalars, replaced, weights;
  Slot training, step_ended, capturing, novelty, on_cpu, thread;
} trace;

inline struct EntryClass {
  Slot children, recent, op, args, metas, strides, calls, slot_end, programs;
} entry;

inline struct CellClass {
  py::handle type;
  Slot value, version;
} cell;

inline struct TensorClass {
  Slot cell, meta, view, requires_grad, node, index, grad;
} tensor;

inline struct NodeClass {
  py::handle type;
  Slot op, scalars, results, metas, parents, saved, hooks, order;
} node;

inline py::handle traces;  // by device

// Whenever Python code runs, a signal handler may record or read tensors, to save a checkpoint for one. So the native
// code takes a mark before it calls Python, and starts over if the trace has moved on meanwhile.
struct Mark {
  explicit Mark(py::handle current) : current(current), at(trace.entry(current)), values(trace.values(current)) {}
  bool flushed() const { return !trace.values(current).is(values); }
  bool moved() const { return flushed() || !trace.entry(current).is(at); }

  py::handle current;
  py::object at, values;
};

inline py::handle dtype_of(py::handle meta) { return Items(meta)[1]; }
inline py::handle device_of(py::handle meta) { return Items(meta)[2]; }

// None for a view, and for memory that NumPy can see.
inline py::object plain_value(py::handle x) { return tensor.view.is_none(x) ? cell.value(tensor.cell(x)) : py::none(); }

py::object pending_value(py::handle current, py::handle meta);
py::object wrap(py::handle content);
py::tuple record(py::handle op, const Items& inputs, py::handle scalars, py::handle place, bool training);
void claim(py::handle current);
void note_write(py::handle old_value, py::handle new_value);

void connect_replay(const py::dict& names);
void bind_record(py::module_& module);
void bind_replay(py::module_& module);
void bind_tensors(py::module_& module);
void bind_backward(py::module_& module);
void bind_shortcut(py::module_& module);

}  // namespace pyconv::recorder
