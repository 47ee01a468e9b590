// Every source in cuda/ is compiled for the GPU and for its emulation, with the namespace PYCONV_GPU naming which.
#pragma once

#ifdef PYCONV_EMULATED
#include "cuda/emulation/runtime.h"
#define PYCONV_DEVICE inline
#define PYCONV_OUTLINED inline
#define PYCONV_UNROLL
#define PYCONV_UNROLL_4
#define PYCONV_NO_UNROLL
#else
#include <cuda_runtime_api.h>
#define PYCONV_DEVICE __device__ __forceinline__
#define PYCONV_OUTLINED static __device__ __noinline__
#define PYCONV_UNROLL _Pragma("unroll")
#define PYCONV_UNROLL_4 _Pragma("unroll 4")
#define PYCONV_NO_UNROLL _Pragma("unroll 1")
#endif
