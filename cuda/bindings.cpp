// The GPU's part of the module _pyconv, and the choice between real GPUs and their emulation.
#include <pybind11/pybind11.h>

#include <cstdlib>
#include <stdexcept>

#include "buffer.h"
#include "cuda/gpu.h"
#include "device.h"
#include "gil.h"

namespace py = pybind11;
using namespace py::literals;

namespace pyconv {
namespace {

bool is_emulated() {
  static const bool asked = [] {
    const char* order = std::getenv("PYCONV_EMULATE_CUDA");
    return order && *order;
  }();
  return asked;
}

Gpus& gpus() {
#ifdef PYCONV_WITH_EMULATION
  if (is_emulated()) return emulated::gpus();
#endif
#ifdef PYCONV_WITH_CUDA
  if (!is_emulated()) return cuda::gpus();
#endif
  throw std::runtime_error(is_emulated() ? "PYCONV_EMULATE_CUDA is set, but this pyconv was built without the "
                                           "emulation; unset it, or build with -DPYCONV_EMULATION=ON"
                                         : kBuiltWithoutCuda);
}

GpuBackend& backend(int index) {
  if (index < 0) throw std::invalid_argument("a GPU's index cannot be negative");
  return static_cast<GpuBackend&>(*Device::get(index).backend);
}

int device_count() {
  try {
    return gpus().count();
  } catch (const std::runtime_error&) {
    return 0;
  }
}

py::dict properties(int index) {
  const GpuProperties gpu = gpus().properties(index);
  return py::dict("name"_a = gpu.name, "major"_a = gpu.major, "minor"_a = gpu.minor,
                  "multi_processor_count"_a = gpu.multiprocessors, "total_memory"_a = gpu.total_memory,
                  "uuid"_a = py::bytes(gpu.uuid).attr("hex")());
}

void bind_collectives(py::module_& module) {
  module.def("load_nccl", [](const std::string& path) { gpus().collectives().load(path); });
  module.def("new_nccl_id", [] { return py::bytes(gpus().collectives().new_id()); });
  module.def("join_nccl", [](int device, const std::string& id, int ranks, int rank) {
    const WithoutGil unlocked;
    gpus().collectives().join(device, id, ranks, rank);
  });
  module.def("capture_sum", [](py::handle memory, const std::string& type) {
    const Buffer& buffer = as_buffer(memory);
    const DType dtype = parse_dtype(type);
    const WithoutGil unlocked;
    return gpus().collectives().capture_sum(buffer.device->index, buffer.memory, buffer.nbytes / itemsize(dtype),
                                            dtype);
  });
}

}  // namespace

std::unique_ptr<Backend> make_gpu_backend(int index) { return gpus().open(index); }

void bind_gpu(py::module_& module) {
  module.def("device_count", device_count);
  module.def("device_properties", properties);
  module.def("is_emulated", is_emulated);
  module.def("load_cublas", [](const std::string& path) { gpus().load_cublas(path); });
  module.def("free_and_total_memory", [](int index) { return backend(index).free_and_total_memory(); });
  module.def("graph_counts", [](int index) {
    const GraphCounts& counts = backend(index).graph_counts;
    return py::dict("built"_a = counts.built, "launched"_a = counts.launched, "nodes_updated"_a = counts.nodes_updated);
  });
  bind_collectives(module);
  py::class_<GpuEvent>(module, "Event")
      .def(py::init([](int index) { return backend(index).make_event(); }))
      .def("record", &GpuEvent::record)
      .def("reached", &GpuEvent::reached)
      .def("wait", &GpuEvent::wait, py::call_guard<WithoutGil>())
      .def("milliseconds_until", &GpuEvent::milliseconds_until);
}

}  // namespace pyconv
