// The one way to start a kernel. A kernel is a struct of its arguments, with `kThreads` and a device `operator()`.
#pragma once

#include <type_traits>

#include "cuda/intrinsics.h"
#include "cuda/work.h"

namespace pyconv::PYCONV_GPU {

#ifndef PYCONV_EMULATED
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads) entry(const __grid_constant__ Kernel kernel, const Fault* guard) {
  if (!guard || !guard->raised) kernel();
}

template <class Kernel>
const void* entry_point() {
  return reinterpret_cast<const void*>(&entry<Kernel>);
}
#else
template <class Kernel>
const void* entry_point() {
  static_assert(std::is_trivially_copyable_v<Kernel>, "the driver copies arguments as bytes");
  const auto run = [](const void* kernel, const void* guard) {
    if (!guard || !static_cast<const Fault*>(guard)->raised) (*static_cast<const Kernel*>(kernel))();
  };
  static Function function{run, sizeof(Kernel)};
  return &function;
}
#endif

template <class Kernel>
Work make_work(dim3 grid, const Kernel& kernel, size_t shared_bytes = 0) {
  static_assert(sizeof(Kernel) <= 4080, "a kernel's arguments are limited to 4 KB");
  // Not make_shared, whose code would be compiled anew for every kernel.
  void (*const destroy)(void*) = [](void* arguments) { delete static_cast<Kernel*>(arguments); };
  std::shared_ptr<void> arguments(static_cast<void*>(new Kernel(kernel)), destroy);
  return {entry_point<Kernel>(), grid, Kernel::kThreads, shared_bytes, std::move(arguments)};
}

template <class Kernel>
void launch(const Frame& frame, dim3 grid, const Kernel& kernel, size_t shared_bytes = 0) {
  submit(frame, make_work(grid, kernel, shared_bytes));
}

}  // namespace pyconv::PYCONV_GPU
