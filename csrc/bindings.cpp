// The module _pyconv; csrc/_pyconv.pyi describes it.
#include "bindings.h"

#include <pybind11/stl.h>

#include "buffer.h"
#include "gil.h"
#include "machine.h"
#include "math/elementwise.h"
#include "mpi_sums.h"
#include "plan.h"
#include "recorder/recorder.h"
#include "tail.h"

namespace py = pybind11;
using namespace py::literals;

namespace pyconv {

void bind_tally(py::module_& module);
void bind_gpu(py::module_& module);  // in cuda/, if PYCONV_WITH_GPU is defined

namespace {

py::handle index_fault, value_fault;

Slot parse_slot(const py::tuple& fields) {
  const auto kind = fields[0].cast<std::string>();
  const int64_t nbytes = PyNumber_AsSsize_t(fields[1].ptr(), nullptr);  // saturates
  if (PyErr_Occurred()) throw py::error_already_set();
  if (kind == "input") return {Slot::kInput, nbytes};
  if (kind == "output") return {Slot::kOutput, nbytes};
  if (kind == "arena") return {Slot::kArena, nbytes, fields[2].cast<int64_t>()};
  if (kind != "shifted") throw py::value_error("unknown kind of slot '" + kind + "'");
  return {Slot::kShifted, nbytes, 0, fields[2].cast<int>(), fields[3].cast<int>(), fields[4].cast<int64_t>()};
}

Call::Attribute parse_attribute(py::handle value) {
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  if (py::isinstance<py::sequence>(value)) return value.cast<std::vector<int64_t>>();
  if (PyIndex_Check(value.ptr())) return value.cast<int64_t>();
  return value.cast<double>();
}

Call parse_step(const Plan& plan, const py::tuple& fields) {
  using Window = std::tuple<int, int64_t, std::string, std::vector<int64_t>, std::vector<int64_t>>;
  Call call;
  call.kernel = fields[0].cast<std::string>();
  for (const auto& [name, window] : fields[1].cast<std::map<std::string, Window>>()) {
    const auto& [slot, offset, dtype, shape, strides] = window;
    try {
      call.tensors[name] = plan.operand(slot, offset, parse_dtype(dtype), shape, strides);
    } catch (const std::invalid_argument& error) {
      throw py::value_error(call.kernel + ": tensor '" + name + "': " + error.what());
    }
  }
  for (const auto& [name, value] : py::dict(fields[2])) {
    call.attributes[name.cast<std::string>()] = parse_attribute(value);
  }
  call.scalars = fields[3].cast<std::map<std::string, int>>();
  return call;
}

std::unique_ptr<Plan> make_plan(int device, const std::vector<py::tuple>& slot_fields,
                                const std::vector<py::tuple>& steps, int scalar_count, bool is_private) {
  std::vector<Slot> slots;
  for (const auto& fields : slot_fields) slots.push_back(parse_slot(fields));
  auto plan = std::make_unique<Plan>(Device::get(device), std::move(slots), scalar_count, is_private);
  for (const auto& fields : steps) {
    Call call = parse_step(*plan, fields);
    plan->add_step(call);
  }
  return plan;
}

[[noreturn]] void throw_fault(const Plan& plan, const Fault& fault) {
  const std::string& kernel = plan.program.steps.at(fault.step).kernel;
  const bool divided = fault.limit == kDivisionByZero;
  const py::str message = divided ? "integer division by zero" : "{}: index {} is out of range for size {}";
  const py::handle fault_type = divided ? value_fault : index_fault;
  py::object error = fault_type(message.format(kernel, fault.value, fault.limit));
  error.attr("step") = fault.step;
  error.attr("value") = fault.value;
  error.attr("limit") = fault.limit;
  PyErr_SetObject(fault_type.ptr(), error.ptr());
  throw py::error_already_set();
}

}  // namespace

py::list run_plan(Plan& plan, const py::object& input_list, const std::vector<double>& scalars, double* seconds,
                  int tail) {
  const py::tuple inputs(input_list);  // keeps the buffers alive while other threads run
  if (inputs.size() != plan.input_count || int(scalars.size()) != plan.program.scalar_count) {
    throw py::value_error(py::str("the plan takes {} inputs and {} scalars, but got {} and {}")
                              .format(plan.input_count, plan.program.scalar_count, inputs.size(), scalars.size()));
  }
  if (plan.uses_pool()) finish_tail();  // its buffers come free first, for this run to use again
  py::list outputs(plan.output_count);
  std::vector<py::object> in_tail;
  std::vector<void*> addresses(plan.slots.size());
  for (size_t index = 0, input = 0, output = 0; index < plan.slots.size(); ++index) {
    const Slot& slot = plan.slots[index];
    if (slot.kind == Slot::kInput) {
      const py::handle given = PyTuple_GET_ITEM(inputs.ptr(), input++);
      const Buffer& buffer = as_buffer(given);
      if (buffer.device != &plan.device) throw py::value_error("an input is on another device than the plan");
      if (buffer.nbytes < slot.nbytes) throw py::value_error("an input is smaller than its slot");
      addresses[index] = settled_memory(buffer);
      if (plan.used_from(tail, index)) in_tail.push_back(py::reinterpret_borrow<py::object>(given));
    } else if (slot.kind == Slot::kOutput) {
      py::object buffer = make_buffer(plan.device, slot.nbytes);
      addresses[index] = as_buffer(buffer).memory;
      if (plan.used_from(tail, index)) in_tail.push_back(buffer);
      PyList_SET_ITEM(outputs.ptr(), output++, buffer.release().ptr());
    }
  }
  Fault fault;
  {
    const WithoutGil unlocked;
    fault = plan.run(addresses.data(), scalars.data(), seconds, tail);
  }
  if (fault.raised) throw_fault(plan, fault);
  if (tail != kNoTail) hold_for_tail(py::cast(&plan), std::move(in_tail));
  return outputs;
}

namespace {

void bind_plan(py::module_& module) {
  const py::handle fault = PyErr_NewException("_pyconv.Fault", nullptr, nullptr);
  const auto kind_of_fault = [&](const char* name, py::handle builtin) {
    return PyErr_NewException(name, py::make_tuple(fault, builtin).ptr(), nullptr);
  };
  module.attr("Fault") = fault;
  module.attr("IndexFault") = index_fault = kind_of_fault("_pyconv.IndexFault", PyExc_IndexError);
  module.attr("ValueFault") = value_fault = kind_of_fault("_pyconv.ValueFault", PyExc_RuntimeError);
  py::class_<Plan>(module, "Plan")
      .def(py::init(&make_plan), "device"_a, "slots"_a, "steps"_a, "scalar_count"_a, "private"_a = false)
      .def("run", [](Plan& plan, const py::object& inputs,
                     const std::vector<double>& scalars) { return run_plan(plan, inputs, scalars, nullptr); })
      .def("profile",
           [](Plan& plan, const py::object& inputs, const std::vector<double>& scalars) {
             std::vector<double> seconds(plan.program.steps.size());
             py::list outputs = run_plan(plan, inputs, scalars, seconds.data());
             return py::make_tuple(outputs, seconds);
           })
      .def_property_readonly("seconds", [](const Plan& plan) { return finish_tail(), plan.seconds; })
      .def_property_readonly(
          "tail", [](const Plan& plan) { return std::min<size_t>(plan.program.tail, plan.program.steps.size()); })
      .def_property_readonly("threads",
                             [](const Plan& plan) {
                               finish_tail();
                               std::vector<int> threads;
                               for (const Step& step : plan.program.steps) threads.push_back(step.threads);
                               return threads;
                             })
      .def_readonly("scratch_bytes", &Plan::scratch_bytes)
      .def_property_readonly("may_fault", [](const Plan& plan) { return plan.program.may_fault; })
      .def_property_readonly("targets", [](const Plan& plan) {
        std::vector<std::string> targets;
        for (const Step& step : plan.program.steps) targets.push_back(step.target);
        return targets;
      });
}

void bind_devices(py::module_& module) {
  module.def("synchronize", [](int index) {
    if (index == kCpu) finish_tail();
    Device& device = Device::get(index);
    const WithoutGil unlocked;
    std::lock_guard lock(device.mutex);
    device.backend->synchronize();
  });
  module.def("empty_cache", [](int index) {
    if (index == kCpu) finish_tail();
    Device& device = Device::get(index);
    const WithoutGil unlocked;
    std::lock_guard lock(device.mutex);
    device.release_arena();
    device.allocator.empty_cache();
  });
  module.def("memory_stats", [](int index) {
    if (index == kCpu) finish_tail();
    const MemoryStats stats = Device::get(index).allocator.stats();
    return py::dict("allocated"_a = stats.allocated, "reserved"_a = stats.reserved,
                    "peak_allocated"_a = stats.peak_allocated, "peak_reserved"_a = stats.peak_reserved,
                    "system_allocations"_a = stats.system_allocations);
  });
  module.def("reset_peak_memory", [](int index) { Device::get(index).allocator.reset_peaks(); });
  module.def("instruction_sets", instruction_sets);
  module.def("get_instruction_set", instruction_set);
  module.def("set_instruction_set", set_instruction_set);
  module.def("get_num_threads", num_threads);
  module.def("set_num_threads", set_num_threads);
  module.def("default_num_threads", default_threads, "root"_a = "");
  module.def("cpu_quota", cpu_quota, "root"_a = "");
  module.def("connect_mpi", [](const std::array<uintptr_t, 8>& fields) {
    connect_mpi(std::apply([](auto... field) { return Mpi{field...}; }, fields));
  });
}

}  // namespace
}  // namespace pyconv

PYBIND11_MODULE(_pyconv, module) {
  pyconv::bind_buffer(module);
  pyconv::bind_plan(module);
  pyconv::bind_devices(module);
  pyconv::bind_tally(module);
  pyconv::recorder::bind_record(module);
  pyconv::recorder::bind_replay(module);
  pyconv::recorder::bind_tensors(module);
  pyconv::recorder::bind_backward(module);
  pyconv::recorder::bind_shortcut(module);
#define PYCONV_NAME(name, ...) #name,
  module.attr("map_ops") = py::tuple(py::cast(std::vector<std::string>{"load", "scalar", PYCONV_MAP_OPS(PYCONV_NAME)}));
#ifdef PYCONV_WITH_GPU
  pyconv::bind_gpu(module);
#endif
}
