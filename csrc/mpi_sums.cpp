#include "mpi_sums.h"

#include <algorithm>
#include <climits>
#include <thread>

#define PYCONV_TARGET portable

namespace pyconv {
namespace {

using Iallreduce = int (*)(uintptr_t from, void* to, int count, uintptr_t type, uintptr_t op, uintptr_t communicator,
                           uintptr_t* request);
using Test = int (*)(uintptr_t* request, int* done, void* status);

struct Sum {
  const void* data;
  uintptr_t request;
};

Mpi mpi;
thread_local std::vector<Sum> sums;

bool is_done(Sum& sum) {
  int done = 0;
  int64_t status[16];  // larger than any library's MPI_Status
  reinterpret_cast<Test>(mpi.test)(&sum.request, &done, status);
  return done;
}

Launch prepare_start(Call& call) {
  const Operand x = call.tensor("x");
  call.require(mpi.iallreduce, "there is no process group");
  call.require(x.dense() && x.size() <= INT_MAX, "x must be dense, with fewer than 2^31 elements");
  call.require(x.dtype == DType::Float32 || x.dtype == DType::Float64 || x.dtype == DType::Int64,
               "x must be float32, float64 or int64");
  return [=](const Frame& frame) { start_sum(frame.data<void>(x), int(x.size()), x.dtype); };
}

Launch prepare_wait(Call& call) {
  return [x = call.tensor("x")](const Frame& frame) { finish_sum(frame.data<void>(x)); };
}

}  // namespace

void connect_mpi(const Mpi& library) { mpi = library; }

void start_sum(void* data, int count, DType dtype) {
  const uintptr_t type = dtype == DType::Float32 ? mpi.float32 : dtype == DType::Float64 ? mpi.float64 : mpi.int64;
  Sum& sum = sums.emplace_back(Sum{data, 0});
  reinterpret_cast<Iallreduce>(mpi.iallreduce)(mpi.in_place, data, count, type, mpi.sum, mpi.communicator,
                                               &sum.request);
}

void advance_sums() { sums.erase(std::remove_if(sums.begin(), sums.end(), is_done), sums.end()); }

void finish_sum(const void* data) {
  while (std::any_of(sums.begin(), sums.end(), [&](const Sum& sum) { return sum.data == data; })) {
    advance_sums();
    std::this_thread::yield();  // with more ranks than cores, the one that this waits for may need the core
  }
}

void finish_sums() {
  while (!sums.empty()) finish_sum(sums.front().data);
}

PYCONV_KERNEL(all_reduce_start, prepare_start);
PYCONV_KERNEL(all_reduce_wait, prepare_wait);

}  // namespace pyconv
