// A back end with its memory: the cache of buffers, and the arena that all its plans share.
#pragma once

#include "allocator.h"

namespace pyconv {

constexpr int kCpu = -1;

class Device {
 public:
  // Opens the device on first use, for the life of the process. Needs the GIL.
  static Device& get(int index);

  // These need `mutex`. The arena's contents are lost when it grows.
  char* arena(size_t nbytes);
  void release_arena();

  const int index;
  const std::unique_ptr<Backend> backend;
  Allocator allocator;
  std::mutex mutex;  // held while the back end works; never wait for the GIL with it

 private:
  explicit Device(int index);

  char* arena_ = nullptr;
  size_t arena_bytes_ = 0;
};

}  // namespace pyconv
