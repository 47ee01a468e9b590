// Checked use of the CUDA runtime.
#pragma once

#include <functional>
#include <memory>
#include <type_traits>

#include "cuda/target.h"

namespace pyconv::PYCONV_GPU {

// Throws OutOfMemory or std::runtime_error, saying what it was `doing`.
void check(cudaError_t status, const char* doing);

// CUDA does not survive fork(): a child of a process that has used it may not even free its handles.
void watch_for_forks();
bool is_forked_child();
void refuse_in_child();

// Makes the device current on this thread. Every entry into the back end starts here.
void enter(int device);

// Memory that both the host and the GPU can address, for the life of the process.
void* allocate_pinned(size_t nbytes);

template <class Handle, cudaError_t (*Destroy)(Handle)>
struct Destroyer {
  void operator()(Handle handle) const {
    if (!is_forked_child()) Destroy(handle);
  }
};

template <class Handle, cudaError_t (*Destroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
using OwnedExecutable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

OwnedEvent create_event(unsigned flags);
cudaStream_t create_stream();  // for the life of the process
OwnedExecutable instantiate(cudaGraph_t graph);
OwnedGraph capture_on(cudaStream_t stream, const std::function<void(cudaStream_t)>& library_call);

}  // namespace pyconv::PYCONV_GPU
