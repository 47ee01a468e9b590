// All the inline PTX but Hopper's, and the other things that only a GPU can do. The emulation runs a twin of each.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda/target.h"
#include "math/numbers.h"

#ifdef PYCONV_EMULATED
#include "cuda/emulation/tensor_core.h"
#endif

namespace pyconv::PYCONV_GPU {

constexpr int kWarp = 32;

// V neighbouring elements, moved by one instruction.
template <class T, int V>
struct alignas(sizeof(T) * V) Pack {
  T at[V];

  PYCONV_DEVICE T& operator[](int i) { return at[i]; }
  PYCONV_DEVICE const T& operator[](int i) const { return at[i]; }
};

#ifndef PYCONV_EMULATED

template <class T>
PYCONV_DEVICE T* shared_memory() {
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

template <int V, class T>
PYCONV_DEVICE Pack<T, V> load(const T* from) {
  return *reinterpret_cast<const Pack<T, V>*>(from);
}

template <int V, class T>
PYCONV_DEVICE void store(T* to, const Pack<T, V>& value) {
  *reinterpret_cast<Pack<T, V>*>(to) = value;
}

// The value of lane `this lane ^ mask`. All 32 lanes call it.
template <class T>
PYCONV_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(0xffffffffu, value, mask);
}

// Waits until `threads` threads, in whole warps, have reached this barrier. Barrier 0 is that of __syncthreads.
PYCONV_DEVICE void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Makes this thread's earlier writes visible to the host before its later ones.
PYCONV_DEVICE void fence_for_host() { __threadfence_system(); }

PYCONV_DEVICE uint32_t high_product(uint32_t a, uint32_t b) { return __umulhi(a, b); }

PYCONV_DEVICE float from_float16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

PYCONV_DEVICE uint16_t to_float16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// The rest needs Ampere or later.

PYCONV_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy from global to shared memory. If not `valid` it writes zeros, and ignores `from`.
template <int Bytes>
PYCONV_DEVICE void copy_async(void* to, const void* from, bool valid) {
#define PYCONV_COPY(cache)                                                           \
  asm volatile("{.reg .pred ignore; setp.eq.u32 ignore, %3, 0; cp.async." cache      \
               ".shared.global [%0], [%1], %2, ignore;}" ::"r"(shared_address(to)),  \
               "l"(__cvta_generic_to_global(from)), "n"(Bytes), "r"(uint32_t{valid}) \
               : "memory")
  if constexpr (Bytes == 16) PYCONV_COPY("cg");
  if constexpr (Bytes != 16) PYCONV_COPY("ca");
#undef PYCONV_COPY
}

// Closes this thread's group of copies.
PYCONV_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the newest `Leave`.
template <int Leave>
PYCONV_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Leave) : "memory");
}

// Four 8x8 matrices of 16-bit values; lane 8m + r points to line r of matrix m, in shared memory. From each matrix a
// lane gets the values 2t and 2t + 1 of line g, or if `Transposed`, value g of the lines 2t and 2t + 1.
template <bool Transposed>
PYCONV_DEVICE Pack<uint32_t, 4> load_matrices(const uint16_t* line) {
  Pack<uint32_t, 4> words;
#define PYCONV_LOAD(form)                                                       \
  asm volatile("ldmatrix.sync.aligned." form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) \
               : "r"(shared_address(line))                                      \
               : "memory")
  if constexpr (Transposed) PYCONV_LOAD("m8n8.x4.trans");
  if constexpr (!Transposed) PYCONV_LOAD("m8n8.x4");
#undef PYCONV_LOAD
  return words;
}

// d[i][j] += a[i] * b[j], for tiles of 16x8, 8x8 and 16x8 words, spread over a warp. A word of a or b is one TF32
// value, or two 16-bit values that are neighbours in the sum. With g = lane / 4 and t = lane % 4, a lane holds
//   a: (g, t) (g+8, t) (g, t+4) (g+8, t+4)    b: (t, g) (t+4, g)    d: (g, 2t) (g, 2t+1) (g+8, 2t) (g+8, 2t+1)
template <DType Type, int I, int J>
PYCONV_DEVICE void mma(float (&d)[I][J][4], const uint32_t (&a)[I][4], const uint32_t (&b)[J][2]) {
#define PYCONV_MMA(form)                                                                             \
  asm volatile("mma.sync.aligned." form ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(d[i][j][0]), "+f"(d[i][j][1]), "+f"(d[i][j][2]), "+f"(d[i][j][3])              \
               : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "r"(b[j][0]), "r"(b[j][1]))
  PYCONV_UNROLL
  for (int i = 0; i < I; ++i) {
    PYCONV_UNROLL
    for (int j = 0; j < J; ++j) {
      if constexpr (Type == DType::Float32) PYCONV_MMA("m16n8k8.row.col.f32.tf32.tf32");
      if constexpr (Type == DType::Float16) PYCONV_MMA("m16n8k16.row.col.f32.f16.f16");
      if constexpr (Type == DType::BFloat16) PYCONV_MMA("m16n8k16.row.col.f32.bf16.bf16");
    }
  }
#undef PYCONV_MMA
}

#else  // The twins.

template <class T>
T* shared_memory() {
  return static_cast<T*>(block_memory());
}

template <int V, class T>
Pack<T, V> load(const T* from) {
  if (reinterpret_cast<uintptr_t>(from) % sizeof(Pack<T, V>)) trap("a misaligned load");
  Pack<T, V> value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <int V, class T>
void store(T* to, const Pack<T, V>& value) {
  if (reinterpret_cast<uintptr_t>(to) % sizeof value) trap("a misaligned store");
  std::memcpy(to, &value, sizeof value);
}

template <class T>
T shuffle_xor(T value, int mask) {
  struct Lane {
    T given, taken;
    int mask;
  } mine{value, value, mask};
  const auto exchange = [](void* const* lanes) {
    for (int i = 0; i < kWarp; ++i) {
      Lane& lane = *static_cast<Lane*>(lanes[i]);
      lane.taken = static_cast<Lane*>(lanes[i ^ lane.mask])->given;
    }
  };
  with_warp(exchange, &mine);
  return mine.taken;
}

inline void fence_for_host() {}

inline uint32_t high_product(uint32_t a, uint32_t b) { return static_cast<uint32_t>(uint64_t{a} * b >> 32); }
inline float from_float16(uint16_t bits) { return bit_cast<Float16>(bits); }
inline uint16_t to_float16(float value) { return Float16(value).bits; }

template <int Bytes>
void copy_async(void* to, const void* from, bool valid) {
  begin_copy(to, from, Bytes, valid);
}

inline void commit_copies() { commit_copy_group(); }

template <int Leave>
void wait_for_copies() {
  finish_copy_groups(Leave);
}

template <bool Transposed>
Pack<uint32_t, 4> load_matrices(const uint16_t* line) {
  if (reinterpret_cast<uintptr_t>(line) % 16) trap("a misaligned ldmatrix");
  MatrixLoad mine{Transposed, line, {}};
  with_warp(deal_matrices, &mine);
  return {mine.words[0], mine.words[1], mine.words[2], mine.words[3]};
}

template <DType Type, int I, int J>
void mma(float (&d)[I][J][4], const uint32_t (&a)[I][4], const uint32_t (&b)[J][2]) {
  TileProduct mine{Type, I, J, d[0][0], a[0], b[0]};
  with_warp(multiply_tiles, &mine);
}

#endif

}  // namespace pyconv::PYCONV_GPU
