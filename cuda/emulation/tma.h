// The twins of Hopper's tensor maps, TMA loads and barriers in shared memory. For tests only.
#pragma once

#include <cstdint>

namespace pyconv::emulated {

// What cuda.h declares.
using cuuint32_t = uint32_t;
using cuuint64_t = uint64_t;
enum CUresult { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE };
enum CUtensorMapDataType {
  CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
  CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
  CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
};
enum CUtensorMapSwizzle { CU_TENSOR_MAP_SWIZZLE_32B = 1, CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B };
enum CUtensorMapInterleave { CU_TENSOR_MAP_INTERLEAVE_NONE };
enum CUtensorMapL2promotion { CU_TENSOR_MAP_L2_PROMOTION_L2_128B };
enum CUtensorMapFloatOOBfill { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE };

// Of four dimensions, innermost first. The real one is opaque.
struct CUtensorMap {
  const unsigned char* data;
  int element_bytes, width;
  bool im2col;
  int64_t sizes[4], strides[4];  // the strides in bytes
  int box[4];                    // for im2col: channels, pixels, 1, 1
  int steps[4], lower[2], upper[2];
};

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill);
CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill);

// The rest is called by the running thread.

// The 16 bytes that a swizzle of this width puts in the place of those at `address`.
unsigned char* swizzled_unit(uint32_t address, int width);

struct TensorLoad {
  uint32_t to;
  const CUtensorMap& map;
  bool im2col;
  int start[4], offsets[2];
};

// The destination is poison until a thread waits for the barrier.
void begin_tensor_load(const TensorLoad& load, uint32_t barrier);

void init_barrier(uint32_t barrier, int arrivals);
void fence_for_tma();
void arrive(uint32_t barrier);
void arrive_expecting(uint32_t barrier, int bytes);
void wait_for_phase(uint32_t barrier, int parity);

}  // namespace pyconv::emulated
