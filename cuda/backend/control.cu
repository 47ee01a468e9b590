#include "cuda/backend/control.h"
#include "cuda/index.h"
#include "cuda/launch.h"

namespace pyconv::PYCONV_GPU {
namespace {

struct OpenRun {
  static constexpr int kThreads = 256;

  Control* control;
  uint64_t serial;
  int first, count;
  double scalars[kThreads];

  PYCONV_DEVICE void operator()() const {
    const int i = threadIdx.x;
    if (first + i == 0) *control = {{}, serial};
    if (i < count) control->scalars()[first + i] = scalars[i];
  }
};

struct PostLetter {
  static constexpr int kThreads = kWarp;

  Letter* letter;
  const Control* control;
  const unsigned char* content;
  int nbytes;

  PYCONV_DEVICE void operator()() const {
    if (static_cast<int>(threadIdx.x) < nbytes) letter->content[threadIdx.x] = content[threadIdx.x];
    fence_for_host();
    __syncthreads();
    if (threadIdx.x == 0) *static_cast<volatile uint64_t*>(&letter->serial) = control->serial;
  }
};

}  // namespace

WorkList open_run(Control* control, uint64_t serial, const double* scalars, int count) {
  WorkList work;
  for (int first = 0; first == 0 || first < count; first += OpenRun::kThreads) {
    OpenRun kernel{control, serial, first, least(count - first, int{OpenRun::kThreads}), {}};
    for (int i = 0; i < kernel.count; ++i) kernel.scalars[i] = scalars[first + i];
    work.push_back(make_work(1, kernel));
  }
  return work;
}

Work post(Letter* letter, const Control* control, const void* content, size_t nbytes) {
  return make_work(1,
                   PostLetter{letter, control, static_cast<const unsigned char*>(content), static_cast<int>(nbytes)});
}

}  // namespace pyconv::PYCONV_GPU
