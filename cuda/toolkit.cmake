# Checks the nvcc that was found, and makes it CMake's compiler for CUDA.

set(remedy "To use another CUDA toolkit, set CUDA_HOME to its folder. To build for the CPU alone:
  pip install . -C cmake.define.PYCONV_CUDA=OFF")
if(NOT PYCONV_NVCC)
  message(FATAL_ERROR "PYCONV_CUDA is on, but ${nvcc_name} was not found. ${remedy}")
endif()
execute_process(COMMAND ${PYCONV_NVCC} --version OUTPUT_VARIABLE banner)
if(banner MATCHES "release ([0-9]+\\.[0-9]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.1)
  message(FATAL_ERROR "${PYCONV_NVCC} is from CUDA ${CMAKE_MATCH_1}, but pyconv needs 12.1 or later. ${remedy}")
endif()
message(STATUS "Building the CUDA kernels with ${PYCONV_NVCC}. ${remedy}") # it may yet refuse the C++ compiler
set(CMAKE_CUDA_COMPILER ${PYCONV_NVCC})

# NVIDIA's wheels keep the runtime in lib, but their nvcc looks for it in lib64.
get_filename_component(toolkit_libraries ${PYCONV_NVCC}/../../lib ABSOLUTE)
if(EXISTS ${toolkit_libraries}/libcudart_static.a)
  set(ENV{LIBRARY_PATH} "${toolkit_libraries}:$ENV{LIBRARY_PATH}") # for CMake's trial of the compiler
  target_link_directories(_pyconv PRIVATE ${toolkit_libraries})
endif()

set_target_properties(_pyconv PROPERTIES CUDA_ARCHITECTURES OFF) # it only links what cuda/CMakeLists.txt compiles
