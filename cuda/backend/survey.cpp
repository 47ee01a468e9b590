// Finds the GPUs, and says why when there are none.
#include <stdexcept>

#include "cuda/backend/cublas.h"
#include "cuda/backend/gpu_backend.h"
#include "cuda/backend/nccl.h"
#include "cuda/backend/runtime.h"

namespace pyconv::PYCONV_GPU {
namespace {

struct Survey {
  std::vector<GpuProperties> devices;
  std::string problem;
};

std::string explain_absence(cudaError_t status) {
  if (status == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver is missing, or older than the CUDA that pyconv was built with; install or update it";
  }
  if (status == cudaErrorNoDevice || status == cudaSuccess) {
    return "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
  }
  return std::string("CUDA could not start (") + cudaGetErrorString(status) + "); check nvidia-smi";
}

Survey take_survey() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0) {
    return {{}, "no GPU is available: " + explain_absence(status) + ", or use the device 'cpu'"};
  }
  watch_for_forks();
  Survey survey;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu;
    check(cudaGetDeviceProperties(&gpu, index), "reading a GPU's properties");
    const std::string uuid(gpu.uuid.bytes, sizeof gpu.uuid.bytes);
    survey.devices.push_back({gpu.name, gpu.major, gpu.minor, gpu.multiProcessorCount, gpu.totalGlobalMem, uuid});
  }
  return survey;
}

class Runtime final : public Gpus {
 public:
  int count() override { return static_cast<int>(devices().size()); }

  GpuProperties properties(int index) override {
    if (index >= 0 && index < count()) return devices()[index];
    throw std::runtime_error("there is no GPU " + std::to_string(index) + ": this machine shows " +
                             std::to_string(count()) + ", numbered from 0");
  }

  std::unique_ptr<GpuBackend> open(int index) override {
    const GpuProperties gpu = properties(index);
    if (10 * gpu.major + gpu.minor >= 75) return make_backend(index);
    throw std::runtime_error(gpu.name +
                             " is too old: pyconv needs compute capability 7.5 or more; use the device 'cpu'");
  }

  void load_cublas(const std::string& path) override { PYCONV_GPU::load_cublas(path); }
  Collectives& collectives() override { return nccl_collectives(); }

 private:
  static const std::vector<GpuProperties>& devices() {
    refuse_in_child();
    static const Survey& survey = *new Survey(take_survey());
    if (survey.devices.empty()) throw std::runtime_error(survey.problem);
    return survey.devices;
  }
};

}  // namespace

Gpus& gpus() {
  static Runtime runtime;
  return runtime;
}

Hardware hardware(int device) {
  const GpuProperties gpu = gpus().properties(device);
  return {gpu.multiprocessors, gpu.major >= 8, gpu.major == 9};
}

}  // namespace pyconv::PYCONV_GPU
