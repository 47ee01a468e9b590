#include "tail.h"

#include <list>

#include "gil.h"

namespace py = pybind11;

namespace pyconv {
namespace {

struct Held {
  py::object plan;
  std::vector<py::object> buffers;
  uint64_t number;
};

// Never destroyed, since a tail may outlast the interpreter.
std::list<Held>& held = *new std::list<Held>;
uint64_t started = 0;

}  // namespace

void hold_for_tail(py::handle plan, std::vector<py::object> buffers) {
  for (py::handle buffer : buffers) ++as_buffer(buffer).tails;
  held.push_back({py::reinterpret_borrow<py::object>(plan), std::move(buffers), ++started});
}

void finish_tail() {
  if (held.empty()) return;
  const uint64_t last = started;  // other threads may start more while this one waits
  {
    Device& device = Device::get(kCpu);
    const WithoutGil unlocked;
    std::lock_guard lock(device.mutex);
    device.backend->synchronize();
  }
  std::list<Held> finished;
  while (!held.empty() && held.front().number <= last) {
    for (py::handle buffer : held.front().buffers) --as_buffer(buffer).tails;
    finished.splice(finished.end(), held, held.begin());
  }
}

}  // namespace pyconv
