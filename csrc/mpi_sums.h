// Sums over the ranks of a job, through the MPI library that mpi4py has loaded. The build needs no MPI.
#pragma once

#include <cstdint>

#include "kernel.h"

namespace pyconv {

// The addresses of two functions, and handles. A handle is an int in MPICH and a pointer in Open MPI; either
// travels in one register.
struct Mpi {
  uintptr_t iallreduce, test;
  uintptr_t communicator, in_place, sum, float32, float64, int64;
};

// The communicator's errors must be fatal: a sum that has begun cannot be taken back.
void connect_mpi(const Mpi& mpi);

// Starts to sum `data` in place. All ranks start their sums in one order.
void start_sum(void* data, int count, DType dtype);
void finish_sum(const void* data);

// Whether a kernel of this name calls MPI, which only the program's own threads may do.
inline bool is_sum(const std::string& kernel) { return kernel == "all_reduce_start" || kernel == "all_reduce_wait"; }

// For the sums that this thread has started. MPI moves data only while it is called, so the executor advances them
// after each step, and finishes them before their memory goes to other uses.
void advance_sums();
void finish_sums();

}  // namespace pyconv
