#include "allocator.h"

#include <algorithm>
#include <cstdio>

namespace pyconv {
namespace {

constexpr size_t kMostCandidates = 512;

// Steps of 64 bytes up to 1 KiB, then eight sizes to each power of two.
constexpr size_t class_bytes(int size_class) {
  return size_class < 8 ? 64 * (size_class + 1) : size_t(9 + size_class % 8) << (5 + size_class / 8);
}

int class_of(size_t nbytes) {
  const size_t last = std::max<size_t>(nbytes, 1) - 1;
  if (last < 512) return int(last / 64);
  const int shift = 60 - __builtin_clzll(last);
  return 8 * (shift - 6) + int(last >> shift);
}

OutOfMemory out_of_memory(size_t wanted, size_t in_use) {
  char message[128];
  std::snprintf(message, sizeof message, "out of memory: could not allocate %.1f MiB, with %.1f MiB in use",
                wanted / 1048576.0, in_use / 1048576.0);
  return OutOfMemory(message);
}

}  // namespace

void* Allocator::allocate(size_t nbytes) {
  std::lock_guard lock(mutex);
  if (nbytes > class_bytes(kSizeClasses - 1)) throw out_of_memory(nbytes, stats_.allocated);
  const int size_class = class_of(nbytes);
  const size_t bytes = class_bytes(size_class);
  const size_t in_use = stats_.allocated + bytes;
  void* memory;
  if (auto& blocks = cache_[size_class]; !blocks.empty()) {
    const auto candidates = blocks.end() - std::min<size_t>(blocks.size(), reuse_ == kLowest ? kMostCandidates : 1);
    const auto block = std::min_element(candidates, blocks.end(), [](auto& a, auto& b) { return a.memory < b.memory; });
    memory = block->memory;
    blocks.erase(block);
  } else {
    // The cache may add an eighth, and a little, to the most that the program has ever needed at once.
    const size_t needed = std::max(high_water_, in_use);
    shrink_cache(needed + needed / 8 + (32 << 20) - in_use);
    memory = backend_.allocate(bytes);
    if (!memory) {
      shrink_cache(0);
      memory = backend_.allocate(bytes);
    }
    if (!memory) throw out_of_memory(nbytes, stats_.allocated);
    stats_.reserved += bytes;
    stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
    ++stats_.system_allocations;
  }
  stats_.allocated = in_use;
  stats_.peak_allocated = std::max(stats_.peak_allocated, in_use);
  high_water_ = std::max(high_water_, in_use);
  return memory;
}

void Allocator::release(void* memory, size_t nbytes) noexcept {
  std::lock_guard lock(mutex);
  const int size_class = class_of(nbytes);
  stats_.allocated -= class_bytes(size_class);
  cache_[size_class].push_back({memory, ++clock_});
  shrink_cache(cache_limit_);
}

// Frees the blocks that have lain unused the longest.
void Allocator::shrink_cache(size_t limit) noexcept {
  const auto age = [&](const std::vector<Block>& blocks) {
    return blocks.empty() ? 0 : clock_ + 1 - blocks.front().released_at;
  };
  while (stats_.reserved - stats_.allocated > limit) {
    const auto oldest =
        std::max_element(cache_.begin(), cache_.end(), [&](auto& a, auto& b) { return age(a) < age(b); });
    const size_t bytes = class_bytes(int(oldest - cache_.begin()));
    auto block = oldest->begin();
    for (; block != oldest->end() && stats_.reserved - stats_.allocated > limit; ++block) {
      backend_.free(block->memory, bytes);
      stats_.reserved -= bytes;
    }
    oldest->erase(oldest->begin(), block);
  }
}

void Allocator::empty_cache() {
  std::lock_guard lock(mutex);
  shrink_cache(0);
  high_water_ = stats_.allocated;
}

MemoryStats Allocator::stats() {
  std::lock_guard lock(mutex);
  return stats_;
}

void Allocator::reset_peaks() {
  std::lock_guard lock(mutex);
  stats_.peak_allocated = stats_.allocated;
  stats_.peak_reserved = stats_.reserved;
}

}  // namespace pyconv
