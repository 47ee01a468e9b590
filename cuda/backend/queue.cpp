#include "cuda/backend/queue.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace pyconv::PYCONV_GPU {

void submit(const Frame& frame, Work work) { static_cast<WorkList*>(frame.stream)->push_back(std::move(work)); }

Mailbox::Mailbox() : letters_(static_cast<Letter*>(allocate_pinned(kLetters * sizeof(Letter)))), expected_(kLetters) {
  std::fill_n(letters_, kLetters, Letter{});
  void* address;
  check(cudaHostGetDevicePointer(&address, letters_, 0), "mapping host memory");
  device_letters_ = static_cast<Letter*>(address);
}

bool Mailbox::collect(void* host, const void* source, size_t nbytes, cudaStream_t stream) const {
  const auto found = std::find(expected_.begin(), expected_.end(), std::pair(source, nbytes));
  if (found == expected_.end()) return false;
  const Letter& letter = letters_[found - expected_.begin()];
  const auto arrived = [&] { return __atomic_load_n(&letter.serial, __ATOMIC_ACQUIRE) == serial_; };
  while (!arrived()) {
    // The query shows a failed GPU, and makes drivers that batch their launches send them.
    const cudaError_t status = cudaStreamQuery(stream);
    if (status != cudaErrorNotReady) check(status, "waiting for a result");
    if (status == cudaSuccess && !arrived()) throw std::runtime_error("the GPU finished without sending a result");
    std::this_thread::yield();
  }
  std::memcpy(host, letter.content, nbytes);
  return true;
}

void Queue::prepare(const Work& work) {
  if (!work.function) return;
  const auto known = shared_limits_.find(work.function);
  if (known != shared_limits_.end() && known->second >= work.shared_bytes) return;
  check(cudaFuncSetAttribute(work.function, cudaFuncAttributeMaxDynamicSharedMemorySize, int(work.shared_bytes)),
        "loading a kernel");
  shared_limits_[work.function] = work.shared_bytes;
}

}  // namespace pyconv::PYCONV_GPU
