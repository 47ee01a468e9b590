// Keeps freed blocks for reuse, so that a steady training step never asks the system for memory.
#pragma once

#include <array>
#include <mutex>
#include <new>

#include "backend.h"

namespace pyconv {

// Python's MemoryError.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

struct MemoryStats {
  size_t allocated = 0;  // bytes in use
  size_t reserved = 0;   // in use or cached
  size_t peak_allocated = 0;
  size_t peak_reserved = 0;
  size_t system_allocations = 0;
};

class Allocator {
 public:
  // Reusing the latest block suits a processor's cache. With the lowest, each step of a loop gets the addresses of an
  // earlier one, which suits a GPU's graphs.
  enum Reuse { kLatest, kLowest };

  Allocator(Backend& backend, size_t cache_limit, Reuse reuse)
      : backend_(backend), cache_limit_(cache_limit), reuse_(reuse) {}

  void* allocate(size_t nbytes);
  void release(void* memory, size_t nbytes) noexcept;
  void empty_cache();
  MemoryStats stats();
  void reset_peaks();

  std::mutex mutex;  // public for fork()

 private:
  struct Block {
    void* memory;
    uint64_t released_at;
  };
  static constexpr int kSizeClasses = 8 * 42;

  void shrink_cache(size_t limit) noexcept;

  Backend& backend_;
  const size_t cache_limit_;
  const Reuse reuse_;
  std::array<std::vector<Block>, kSizeClasses> cache_;  // oldest first
  uint64_t clock_ = 0;
  size_t high_water_ = 0;  // unlike the peak in stats_, not the user's to reset
  MemoryStats stats_;
};

}  // namespace pyconv
