cmake_minimum_required(VERSION 3.24)
project(pyconv LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # it would mix the instruction sets

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(known_isas baseline avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(known_isas neon)
else()
  set(known_isas baseline)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)

# The toolkit that the environment names comes first, then the one on the PATH, and last the system's.
set(nvcc_name nvcc)
if(CMAKE_CUDA_COMPILER)
  set(nvcc_name ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(nvcc_name $ENV{CUDACXX})
endif()
find_program(PYCONV_NVCC ${nvcc_name} HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(PYCONV_NVCC)
  set(found_nvcc ON)
endif()
set(PYCONV_ISAS "${known_isas}" CACHE STRING "The instruction sets to build the CPU kernels for")
option(PYCONV_CUDA "Build the CUDA kernels" ${found_nvcc})
option(PYCONV_EMULATION "Build the CUDA kernels for the CPU, to test them without a GPU" OFF)
set(PYCONV_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc .)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wno-psabi;-fno-math-errno;-fno-trapping-math>")
if(CMAKE_CXX_COMPILER_ID MATCHES Clang) # conditions use & and | so as not to branch; loops that call libm stay scalar
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-bitwise-instead-of-logical;-Wno-bitwise-conditional-parentheses>"
                      "$<$<COMPILE_LANGUAGE:CXX>:-Wno-pass-failed>")
endif()
set(untuned_level -O2)
if(PYCONV_SANITIZE)
  set(untuned_level -O1) # for the tuned kernels too: instrumented code is slow to optimise
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${PYCONV_SANITIZE};-fno-sanitize-recover=all;-g1;-O1>")
  add_link_options(-fsanitize=${PYCONV_SANITIZE})
endif()

file(GLOB runtime_sources CONFIGURE_DEPENDS csrc/*.cpp csrc/recorder/*.cpp)
file(GLOB_RECURSE PYCONV_PORTABLE_SOURCES CONFIGURE_DEPENDS csrc/portable/*.cpp)
file(GLOB_RECURSE tuned_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)

pybind11_add_module(_pyconv NO_EXTRAS ${runtime_sources})
target_compile_options(_pyconv PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${untuned_level}>)
target_link_libraries(_pyconv PRIVATE Threads::Threads)

# Compiles kernels into the namespace pyconv::<name>.
function(pyconv_add_kernels name)
  add_library(${name}_kernels OBJECT ${ARGN})
  target_compile_definitions(${name}_kernels PRIVATE PYCONV_TARGET=${name})
  target_link_libraries(_pyconv PRIVATE ${name}_kernels)
endfunction()

pyconv_add_kernels(portable ${PYCONV_PORTABLE_SOURCES})
target_compile_options(portable_kernels PRIVATE ${untuned_level})

if(PYCONV_CUDA)
  include(cuda/toolkit.cmake)
endif()
if(PYCONV_CUDA OR PYCONV_EMULATION)
  include(cuda/CMakeLists.txt)
endif()

# Makes GCC interleave independent vectors' polynomials.
set_source_files_properties(csrc/cpu/map_chains.cpp csrc/cpu/map_loops.cpp PROPERTIES COMPILE_OPTIONS
                            "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# Of an inline function that several objects hold (std::vector's, say) the linker keeps the first copy. With the
# instruction sets linked last, oldest first, that copy runs wherever any of its callers can. They are archives
# because those come after every object file.
foreach(isa IN LISTS known_isas)
  if(isa IN_LIST PYCONV_ISAS)
    add_library(${isa}_kernels STATIC ${tuned_sources})
    target_compile_definitions(${isa}_kernels PRIVATE PYCONV_TARGET=${isa})
    target_compile_options(${isa}_kernels PRIVATE ${${isa}_flags} -ffp-contract=fast)
    target_link_libraries(_pyconv PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,${isa}_kernels>)
  endif()
endforeach()

install(TARGETS _pyconv LIBRARY DESTINATION .)
# Type checkers find the stub of an installed top-level module only in a package of this name (PEP 561).
install(FILES csrc/_pyconv.pyi DESTINATION _pyconv-stubs RENAME __init__.pyi)
