#include <stdexcept>
#include <string>

#include "cuda/backend/runtime.h"
#include "cuda/hopper/tensor_map.h"

namespace pyconv::PYCONV_GPU {
namespace {

template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
#if defined(PYCONV_EMULATED) || CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr), "looking for TMA");
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), "looking for TMA");
#endif
  if (!function) throw std::runtime_error(std::string("the NVIDIA driver has no ") + name + "; update it");
  return reinterpret_cast<Function*>(function);
}

void check_encoding(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  throw std::runtime_error("the NVIDIA driver refused a tensor map, with error " + std::to_string(status));
}

// A TFLOAT32 map rounds as it loads. Under a FLOAT32 map wgmma truncates, and errors are 2.6 times larger.
CUtensorMapDataType element_type(DType type) {
  if (type == DType::Float32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return type == DType::Float16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

CUtensorMapSwizzle swizzle(Panel panel) {
  if (panel.width == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return panel.width == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

// Innermost first.
struct DenseTensor {
  cuuint64_t sizes[4], strides[3];

  DenseTensor(const std::array<int, 4>& shape, DType type) {
    for (int dim = 0; dim < 4; ++dim) sizes[dim] = shape[dim];
    for (int dim = 0; dim < 3; ++dim) strides[dim] = sizes[dim] * (dim ? strides[dim - 1] : itemsize(type));
  }
};

}  // namespace

CUtensorMap matrix_map(const Map& memory, int layers, int rows, int columns, Panel panel) {
  static const auto encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const DenseTensor tensor({columns, rows, layers, 1}, memory.type);
  const cuuint32_t box[] = {cuuint32_t(panel.width / itemsize(memory.type)), cuuint32_t(panel.rows), 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  check_encoding(encode(&map, element_type(memory.type), 4, memory.data, tensor.sizes, tensor.strides, box, steps,
                        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(panel), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

CUtensorMap patch_map(const Map& memory, int images, WindowCorners rows, WindowCorners columns, int channels,
                      Panel panel) {
  static const auto encode = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const DenseTensor tensor({channels, columns.size, rows.size, images}, memory.type);
  // The hardware takes the corners as {W, H}, although cuda.h lists them the other way round.
  const int lower[] = {columns.first, rows.first}, upper[] = {columns.overhang(), rows.overhang()};
  const cuuint32_t steps[] = {1, cuuint32_t(columns.stride), cuuint32_t(rows.stride), 1};
  CUtensorMap map;
  check_encoding(encode(&map, element_type(memory.type), 4, memory.data, tensor.sizes, tensor.strides, lower, upper,
                        panel.width / itemsize(memory.type), panel.rows, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                        swizzle(panel), CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace pyconv::PYCONV_GPU
