// What the Python bindings see of the GPUs. The real back end and the emulation each provide it.
#pragma once

#include <utility>

#include "backend.h"

namespace pyconv {

struct GpuProperties {
  std::string name;
  int major, minor, multiprocessors;
  size_t total_memory;
  std::string uuid;  // 16 bytes
};

struct GraphCounts {
  size_t built = 0;
  size_t launched = 0;
  size_t nodes_updated = 0;
};

// A point in a GPU's stream of work.
class GpuEvent {
 public:
  virtual ~GpuEvent() = default;
  virtual void record() = 0;
  virtual bool reached() = 0;
  virtual void wait() = 0;
  virtual float milliseconds_until(GpuEvent& end) = 0;
};

class GpuBackend : public Backend {
 public:
  virtual std::unique_ptr<GpuEvent> make_event() = 0;
  virtual std::pair<size_t, size_t> free_and_total_memory() = 0;

  GraphCounts graph_counts;
};

// Sums between the GPUs of a job. All ranks call `join` and `capture_sum` together.
class Collectives {
 public:
  virtual void load(const std::string& path) = 0;
  virtual std::string new_id() = 0;  // one rank makes it, for all to join with
  virtual void join(int device, const std::string& id, int ranks, int rank) = 0;
  // Overwrites the memory, and returns the number by which an `all_reduce` step sums it in place.
  virtual int capture_sum(int device, void* memory, size_t count, DType dtype) = 0;
};

class Gpus {
 public:
  // Throws a reason when there is none.
  virtual int count() = 0;
  virtual GpuProperties properties(int index) = 0;
  virtual std::unique_ptr<GpuBackend> open(int index) = 0;
  virtual void load_cublas(const std::string& path) = 0;
  virtual Collectives& collectives() = 0;
};

namespace cuda {
Gpus& gpus();
}
namespace emulated {
Gpus& gpus();
}

}  // namespace pyconv
