# The CUDA back end and its emulation. One build may hold both; see docs/gpu.md.

file(GLOB_RECURSE gpu_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
file(GLOB_RECURSE gpu_host_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
file(GLOB emulation_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/emulation/*.cpp)
list(REMOVE_ITEM gpu_host_sources ${emulation_sources} ${CMAKE_CURRENT_LIST_DIR}/bindings.cpp)
set(tensor_core_sources ${CMAKE_CURRENT_LIST_DIR}/gemm/tensor_cores.cu)
file(GLOB hopper_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/hopper/*.cu)
list(REMOVE_ITEM gpu_kernel_sources ${tensor_core_sources} ${hopper_sources})

target_sources(_pyconv PRIVATE ${CMAKE_CURRENT_LIST_DIR}/bindings.cpp)
target_compile_definitions(_pyconv PRIVATE PYCONV_WITH_GPU)
target_link_libraries(_pyconv PRIVATE ${CMAKE_DL_LIBS})

# Compiles the remaining arguments as one file, whose suffix picks the compiler. Most of a compiler's time on a small
# source goes to the standard headers, and nvcc reads them three times.
function(pyconv_add_gpu_batch file gpu target)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE includes)
  string(JOIN "" includes ${includes})
  file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/gpu/${file} CONTENT "${includes}" @ONLY)
  get_filename_component(name ${file} NAME_WE)
  add_library(${name} OBJECT ${CMAKE_BINARY_DIR}/gpu/${file})
  target_compile_definitions(${name} PRIVATE PYCONV_GPU=${gpu} PYCONV_TARGET=${target})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O1;-Wno-subobject-linkage>")
  target_link_libraries(_pyconv PRIVATE ${name})
endfunction()

if(PYCONV_CUDA)
  # Machine code for these, which also serves later GPUs of the same major version; the driver compiles the embedded
  # PTX for any other, once.
  set(PYCONV_CUDA_CODE "75;80;90;120" CACHE STRING "The compute capabilities to build machine code for")
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG") # for the host's code, which only prepares launches
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
    list(FILTER PYCONV_CUDA_CODE EXCLUDE REGEX "^1..")
  endif()

  # One virtual architecture a file, since each costs a whole compilation.
  function(pyconv_add_cuda_batch file target oldest)
    pyconv_add_gpu_batch(${file} cuda ${target} ${ARGN})
    if(oldest MATCHES "a$") # instructions of that one generation, so its PTX is of no use to any other
      set(code sm_${oldest})
    else()
      set(code compute_${oldest})
      foreach(capability IN LISTS PYCONV_CUDA_CODE)
        if(capability GREATER_EQUAL oldest)
          string(APPEND code ",sm_${capability}")
        endif()
      endforeach()
    endif()
    get_filename_component(name ${file} NAME_WE)
    target_compile_options(${name} PRIVATE --extended-lambda --expt-relaxed-constexpr -Xfatbin=-compress-all
                                           --Werror=cross-execution-space-call,ext-lambda-captures-this
                                           "--generate-code=arch=compute_${oldest},code=[${code}]")
  endfunction()

  pyconv_add_cuda_batch(cuda_tensor_cores.cu cuda 80 ${tensor_core_sources})
  pyconv_add_cuda_batch(cuda_hopper.cu cuda 90a ${hopper_sources})
  pyconv_add_cuda_batch(cuda_kernels.cu cuda 75 ${gpu_kernel_sources})
  pyconv_add_cuda_batch(cuda_portable.cu cuda_portable 75 ${PYCONV_PORTABLE_SOURCES})
  pyconv_add_gpu_batch(cuda_host.cpp cuda cuda ${gpu_host_sources})
  target_include_directories(cuda_host SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(_pyconv PRIVATE PYCONV_WITH_CUDA)
endif()

if(PYCONV_EMULATION)
  pyconv_add_gpu_batch(emulated_kernels.cpp emulated emulated ${gpu_kernel_sources} ${tensor_core_sources})
  pyconv_add_gpu_batch(emulated_hopper.cpp emulated emulated ${hopper_sources})
  pyconv_add_gpu_batch(emulated_portable.cpp emulated emulated_portable ${PYCONV_PORTABLE_SOURCES})
  pyconv_add_gpu_batch(emulated_host.cpp emulated emulated ${gpu_host_sources})
  pyconv_add_gpu_batch(emulated_driver.cpp emulated emulated ${emulation_sources})
  foreach(name emulated_kernels emulated_hopper emulated_portable emulated_host emulated_driver)
    target_compile_definitions(${name} PRIVATE PYCONV_EMULATED)
  endforeach()
  # GCC would keep values in the registers that a switch of fibers seems to leave alone.
  target_compile_options(emulated_driver PRIVATE -O2 $<$<CXX_COMPILER_ID:GNU>:-fno-ipa-ra>)
  target_compile_definitions(_pyconv PRIVATE PYCONV_WITH_EMULATION)
endif()
