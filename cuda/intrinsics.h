// All the inline PTX, and the other things that only a GPU can do. Each has a plain twin, which the emulation runs.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda/target.h"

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

// Makes this thread's earlier writes visible to the host before its later ones.
PYCONV_DEVICE void fence_for_host() { __threadfence_system(); }

// The rest needs Ampere or later.

// Starts to copy V floats from global to shared memory, or zeros if not `valid`. `from` is a real address either way.
template <int V>
PYCONV_DEVICE void copy_async(float* to, const float* from, bool valid) {
  const unsigned address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  const size_t source = __cvta_generic_to_global(from);
  const int bytes = valid ? 4 * V : 0;
  if constexpr (V == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(bytes) : "memory");
  } else {
    static_assert(V == 1);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(source), "r"(bytes) : "memory");
  }
}

// Closes this thread's group of copies.
PYCONV_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the newest `Leave`.
template <int Leave>
PYCONV_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Leave) : "memory");
}

// Tensor cores drop a float's low 13 bits. Rounding first takes the bias out of that error.
PYCONV_DEVICE uint32_t round_to_tf32(float value) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// d[i][j] += a[i] * b[j], for tiles of 16x8, 8x8 and 16x8, spread over a warp. With g = lane / 4 and t = lane % 4,
// a lane holds a: (g, t) (g+8, t) (g, t+4) (g+8, t+4);  b: (t, g) (t+4, g);  d: (g, 2t) (g, 2t+1) (g+8, 2t) (g+8,
// 2t+1).
template <int I, int J>
PYCONV_DEVICE void mma_tf32(float (&d)[I][J][4], const uint32_t (&a)[I][4], const uint32_t (&b)[J][2]) {
  PYCONV_UNROLL
  for (int i = 0; i < I; ++i) {
    PYCONV_UNROLL
    for (int j = 0; j < J; ++j) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+f"(d[i][j][0]), "+f"(d[i][j][1]), "+f"(d[i][j][2]), "+f"(d[i][j][3])
          : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "r"(b[j][0]), "r"(b[j][1]));
    }
  }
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

template <int V>
void copy_async(float* to, const float* from, bool valid) {
  begin_copy(to, from, 4 * V, valid);
}

inline void commit_copies() { commit_copy_group(); }

template <int Leave>
void wait_for_copies() {
  finish_copy_groups(Leave);
}

inline uint32_t round_to_tf32(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, 4);
  return value != value ? 0x7fffe000u : (bits + 0x1000u) & 0xffffe000u;
}

template <int I, int J>
void mma_tf32(float (&d)[I][J][4], const uint32_t (&a)[I][4], const uint32_t (&b)[J][2]) {
  struct Lane {
    float (*d)[J][4];
    const uint32_t (*a)[4];
    const uint32_t (*b)[2];
  } mine{d, a, b};
  const auto multiply = [](void* const* lanes) {
    float left[16 * I][8], right[8][8 * J], product[16 * I][8 * J] = {};
    for (int index = 0; index < kWarp; ++index) {
      const Lane& lane = *static_cast<Lane*>(lanes[index]);
      const int g = index / 4, t = index % 4;
      for (int e = 0; e < 4 * I; ++e) {
        std::memcpy(&left[16 * (e / 4) + g + 8 * (e % 2)][t + 4 * (e % 4 / 2)], &lane.a[e / 4][e % 4], 4);
      }
      for (int e = 0; e < 2 * J; ++e) std::memcpy(&right[t + 4 * (e % 2)][8 * (e / 2) + g], &lane.b[e / 2][e % 2], 4);
    }
    for (int m = 0; m < 16 * I; ++m) {
      for (int k = 0; k < 8; ++k) {
        for (int n = 0; n < 8 * J; ++n) product[m][n] += left[m][k] * right[k][n];
      }
    }
    for (int index = 0; index < kWarp; ++index) {
      const Lane& lane = *static_cast<Lane*>(lanes[index]);
      const int g = index / 4, t = index % 4;
      for (int i = 0; i < I; ++i) {
        for (int j = 0; j < J; ++j) {
          for (int e = 0; e < 4; ++e) lane.d[i][j][e] += product[16 * i + g + 8 * (e / 2)][8 * j + 2 * t + e % 2];
        }
      }
    }
  };
  with_warp(multiply, &mine);
}

#endif

}  // namespace pyconv::PYCONV_GPU
