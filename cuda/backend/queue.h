// What the plans of one GPU share. The device's mutex guards it.
#pragma once

#include <unordered_map>

#include "cuda/backend/control.h"
#include "cuda/backend/runtime.h"
#include "cuda/gpu.h"

namespace pyconv::PYCONV_GPU {

// The letters of the latest run, each a copy of a few bytes of device memory.
class Mailbox {
 public:
  static constexpr int kLetters = 5;

  Mailbox();

  // Returns the new run's serial.
  uint64_t begin_run() { return discard(), ++serial_; }
  Letter* device_address(int letter) const { return device_letters_ + letter; }
  void expect(int letter, const void* source, size_t nbytes) { expected_[letter] = {source, nbytes}; }
  // For when the sources may change.
  void discard() { expected_.assign(kLetters, {}); }

  // Waits for the letter that copies `source`, or returns false if there is none.
  bool collect(void* host, const void* source, size_t nbytes, cudaStream_t stream) const;

 private:
  Letter *letters_, *device_letters_;
  std::vector<std::pair<const void*, size_t>> expected_;
  uint64_t serial_ = 0;
};

class Queue {
 public:
  explicit Queue(GraphCounts& counts) : counts(counts) {}

  // Loads the kernel, which may need memory, so that a launch will not fail halfway through a plan.
  void prepare(const Work& work);
  OwnedGraph capture(const Work& library_work) { return capture_on(capture_stream_, library_work.library_call); }

  const cudaStream_t stream = create_stream();
  Mailbox mailbox;
  GraphCounts& counts;

 private:
  const cudaStream_t capture_stream_ = create_stream();
  std::unordered_map<const void*, size_t> shared_limits_;
};

}  // namespace pyconv::PYCONV_GPU
