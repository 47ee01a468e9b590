#include "device.h"

#include <pthread.h>

#include <stdexcept>

#include "thread_pool.h"

namespace pyconv {
namespace {

// The rest of the process can use what the CPU's cache gives back; a GPU's memory has no other taker.
constexpr size_t kCpuCacheLimit = size_t(1) << 30;

auto& devices() {
  static auto* opened = new std::map<int, Device*>;  // buffers may outlive static destructors
  return *opened;
}

std::unique_ptr<Backend> make_backend(int index) {
  if (index == kCpu) return make_cpu_backend();
  if (index < 0) throw std::invalid_argument("a device is -1 for the CPU, or the index of a GPU");
#ifdef PYCONV_WITH_GPU
  return make_gpu_backend(index);
#else
  throw std::runtime_error(kBuiltWithoutCuda);
#endif
}

// fork() waits for other threads to leave the devices, so that the child finds them unlocked and whole.
void lock_devices() {
  for (auto& [index, device] : devices()) device->mutex.lock(), device->allocator.mutex.lock();
  finish_errand();
}

void unlock_devices() {
  for (auto& [index, device] : devices()) device->allocator.mutex.unlock(), device->mutex.unlock();
}

PYCONV_AT_IMPORT void prepare_for_fork() {
  pthread_atfork(lock_devices, unlock_devices, [] {
    forget_workers();
    unlock_devices();
  });
}

}  // namespace

Device::Device(int index)
    : index(index),
      backend(make_backend(index)),
      allocator(*backend, index == kCpu ? kCpuCacheLimit : SIZE_MAX,
                index == kCpu ? Allocator::kLatest : Allocator::kLowest) {}

Device& Device::get(int index) {
  auto device = devices().find(index);
  if (device == devices().end()) device = devices().emplace(index, new Device(index)).first;
  return *device->second;
}

char* Device::arena(size_t nbytes) {
  if (nbytes > arena_bytes_) {
    release_arena();
    arena_ = static_cast<char*>(allocator.allocate(nbytes));
    arena_bytes_ = nbytes;
  }
  return arena_;
}

void Device::release_arena() {
  if (index == kCpu) backend->synchronize();
  if (arena_) allocator.release(arena_, arena_bytes_);
  arena_ = nullptr;
  arena_bytes_ = 0;
}

}  // namespace pyconv
