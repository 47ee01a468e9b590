#pragma once

#include "cuda/gpu.h"
#include "cuda/work.h"

namespace pyconv::PYCONV_GPU {

std::unique_ptr<GpuBackend> make_backend(int device);

}  // namespace pyconv::PYCONV_GPU
