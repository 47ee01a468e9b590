// What a kernel's Launch leaves behind: a list of work, which the back end puts on a stream or into a graph.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cuda/target.h"
#include "kernel.h"

namespace pyconv::PYCONV_GPU {

// A launch of one of our kernels, or else a call of a library, which must write nothing but scratch memory.
struct Work {
  const void* function = nullptr;
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;
  std::shared_ptr<void> arguments;
  std::function<void(cudaStream_t)> library_call;
  cudaGraph_t captured = nullptr;  // that call as a graph, if it has one that never changes
  const Fault* guard = nullptr;    // set by the back end: do nothing if this was raised

  // A work that says how little it touches need not wait for the step's other inputs, nor hold up their next writers.
  enum Role {
    kWholeStep,
    kCheck,  // the step's first work: raises all its faults, and writes nothing else
    kPart,   // touches the step's scratch memory, `reads` and `writes`
  } role = kWholeStep;
  std::vector<Operand> reads, writes;  // in those two roles; absent ones do not count
};

// Frame::stream points to one of these.
using WorkList = std::vector<Work>;

void submit(const Frame& frame, Work work);

struct Hardware {
  int multiprocessors;
  bool tensor_cores;  // with TF32 and bfloat16: from Ampere on
  bool wgmma;         // and TMA, as Hopper alone has them
};

Hardware hardware(int device);

}  // namespace pyconv::PYCONV_GPU
