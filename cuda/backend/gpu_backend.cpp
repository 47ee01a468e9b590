// One GPU. All its work goes through one stream, so memory that the cache hands out again needs no waiting.
#include "cuda/backend/gpu_backend.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cuda/backend/replay.h"

namespace pyconv::PYCONV_GPU {
namespace {

// Steps take turns through a ring of scratch memory, and so rarely wait for each other. Those that need next to none
// have a ring of their own, or an optimizer's step might wait for a convolution that it has nothing to do with.
constexpr size_t kSmallScratch = 2 << 10, kSmallRing = 128 << 10, kLargeRing = 32 << 20;

// A ring of pinned buffers, so that an upload returns as soon as the host's bytes are copied.
class Staging {
 public:
  Staging() : memory_(static_cast<char*>(allocate_pinned(kChunks * kChunkBytes))) {
    for (OwnedEvent& event : emptied_) event = create_event(cudaEventDisableTiming);
  }

  void upload(char* to, const char* from, size_t nbytes, cudaStream_t stream) {
    for (size_t done = 0; done < nbytes; done += kChunkBytes, next_ = (next_ + 1) % kChunks) {
      const size_t bytes = std::min(kChunkBytes, nbytes - done);
      char* chunk = memory_ + next_ * kChunkBytes;
      check(cudaEventSynchronize(emptied_[next_].get()), "waiting to upload");
      std::memcpy(chunk, from + done, bytes);
      check(cudaMemcpyAsync(to + done, chunk, bytes, cudaMemcpyHostToDevice, stream), "uploading");
      check(cudaEventRecord(emptied_[next_].get(), stream), "uploading");
    }
  }

 private:
  static constexpr size_t kChunks = 8, kChunkBytes = 1 << 20;

  char* memory_;
  std::array<OwnedEvent, kChunks> emptied_;
  size_t next_ = 0;
};

class Event final : public GpuEvent {
 public:
  Event(int device, cudaStream_t stream) : device_(device), stream_(stream), event_(create_event(cudaEventDefault)) {}

  void record() override { check(cudaEventRecord(handle(), stream_), "recording an event"); }
  void wait() override { check(cudaEventSynchronize(handle()), "waiting for an event"); }

  bool reached() override {
    const cudaError_t status = cudaEventQuery(handle());
    if (status != cudaErrorNotReady) check(status, "asking after an event");
    return status == cudaSuccess;
  }

  float milliseconds_until(GpuEvent& end) override {
    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, handle(), static_cast<Event&>(end).event_.get()), "timing two events");
    return milliseconds;
  }

 private:
  cudaEvent_t handle() {
    enter(device_);
    return event_.get();
  }

  int device_;
  cudaStream_t stream_;
  OwnedEvent event_;
};

class Gpu final : public GpuBackend {
 public:
  explicit Gpu(int device) : device_(device), queue_(graph_counts) {}

  void* allocate(size_t nbytes) override {
    enter(device_);
    void* memory;
    const cudaError_t status = cudaMalloc(&memory, nbytes);
    if (status == cudaErrorMemoryAllocation) return cudaGetLastError(), nullptr;
    check(status, "allocating memory");
    return memory;
  }

  // A failure here is sticky, so the next checked call reports it.
  void free(void* memory, size_t) noexcept override {
    if (is_forked_child()) return;
    cudaSetDevice(device_);
    cudaStreamSynchronize(queue_.stream);
    cudaFree(memory);
  }

  void upload(void* memory, const void* host, size_t nbytes) override {
    enter(device_);
    queue_.mailbox.discard();
    staging_.upload(static_cast<char*>(memory), static_cast<const char*>(host), nbytes, queue_.stream);
  }

  void download(void* host, const void* memory, size_t nbytes) override {
    enter(device_);
    if (nbytes == 0 || queue_.mailbox.collect(host, memory, nbytes, queue_.stream)) return;
    check(cudaMemcpyAsync(host, memory, nbytes, cudaMemcpyDeviceToHost, queue_.stream), "downloading");
    synchronize();
  }

  void synchronize() override {
    enter(device_);
    check(cudaStreamSynchronize(queue_.stream), "waiting for the GPU");
  }

  std::vector<std::string> targets() const override {
    return {PYCONV_QUOTE(PYCONV_GPU), PYCONV_QUOTE(PYCONV_GPU) "_portable"};
  }

  size_t place_scratch(const Program& program, size_t nbytes) const override {
    const bool small = nbytes <= kSmallScratch;
    const size_t first = Control::bytes(program.scalar_count) + (small ? 0 : kSmallRing);
    const auto last = std::find_if(program.steps.rbegin(), program.steps.rend(),
                                   [&](const Step& step) { return (step.scratch_bytes <= kSmallScratch) == small; });
    if (last == program.steps.rend()) return first;
    const size_t next = (last->scratch_offset + last->scratch_bytes + 255) / 256 * 256;
    return next + nbytes <= first + (small ? kSmallRing : kLargeRing) ? next : first;
  }

  Fault run(Program& program, Frame frame, double* seconds) override {
    enter(device_);
    if (program.steps.empty()) return {};
    if (!program.state) program.state = std::make_shared<Replay>(program, queue_);
    return static_cast<Replay*>(program.state.get())->run(frame, seconds);
  }

  std::unique_ptr<GpuEvent> make_event() override {
    enter(device_);
    return std::make_unique<Event>(device_, queue_.stream);
  }

  std::pair<size_t, size_t> free_and_total_memory() override {
    enter(device_);
    size_t free, total;
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    return {free, total};
  }

 private:
  const int device_;
  Queue queue_;
  Staging staging_;
};

}  // namespace

std::unique_ptr<GpuBackend> make_backend(int device) {
  enter(device);
  return std::make_unique<Gpu>(device);
}

}  // namespace pyconv::PYCONV_GPU
