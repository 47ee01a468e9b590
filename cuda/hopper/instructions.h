// The inline PTX that needs sm_90a: barriers in shared memory, TMA loads and wgmma. The emulation has a twin of each.
// What the comments here say of the hardware was seen on an H100. Addresses are those of `shared_address`.
#pragma once

#include "cuda/hopper/tensor_map.h"

#ifdef PYCONV_EMULATED
#include "cuda/emulation/warpgroup.h"
#endif

namespace pyconv::PYCONV_GPU {

#ifndef PYCONV_EMULATED

// For a value that all lanes share. Once the compiler knows that, it no longer recomputes it between the wgmmas.
PYCONV_DEVICE uint32_t uniform(uint32_t value) { return __shfl_sync(0xffffffffu, value, 0); }

// True in one lane of the warp.
PYCONV_DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// A barrier's phase ends once it has had its arrivals, and the bytes that they announced.
PYCONV_DEVICE void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes this thread's writes to shared memory, new barriers among them, visible to TMA.
PYCONV_DEVICE void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

PYCONV_DEVICE void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// A load always counts its whole panel, also the part outside the tensor.
PYCONV_DEVICE void arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

PYCONV_DEVICE bool has_phase_ended(uint32_t barrier, int parity) {
  uint32_t ended;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
               : "=r"(ended)
               : "r"(barrier), "r"(parity)
               : "memory");
  return ended;
}

// Parity 1 passes at once on a new barrier. After half a minute it fails the launch, rather than hang the GPU.
PYCONV_DEVICE void wait_for_phase(uint32_t barrier, int parity) {
  if (has_phase_ended(barrier, parity)) return;
  for (const long long start = clock64(); !has_phase_ended(barrier, parity);) {
    if (clock64() - start > 1ll << 36) __trap();
  }
}

PYCONV_DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Starts to load a panel of a `matrix_map`.
PYCONV_DEVICE void load_matrix_panel(uint32_t to, const CUtensorMap& map, uint32_t barrier, int layer, int row,
                                     int column) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, 0}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(column), "r"(row), "r"(layer)
      : "memory");
}

// Starts to load a panel of a `patch_map`. Its first window has the top-left input (n, h, w), and the copy walks on by
// itself, across the ends of lines and images. From each window it takes the pixel that lies (down, right) further on.
PYCONV_DEVICE void load_patch_panel(uint32_t to, const CUtensorMap& map, uint32_t barrier, int n, int h, int w,
                                    int channel, uint16_t down, uint16_t right) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(channel), "r"(w), "r"(h), "r"(n), "h"(right), "h"(down)
      : "memory");
}

// A batch of wgmmas stands between these two.
PYCONV_DEVICE void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PYCONV_DEVICE void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all batches but the newest `Leave`.
template <int Leave>
PYCONV_DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Leave) : "memory");
}

// Keeps the compiler from moving a use of the sums to where wgmmas are in flight.
template <int Count>
PYCONV_DEVICE void pin_registers(float (&d)[Count]) {
  PYCONV_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// clang-format off
#define PYCONV_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define PYCONV_NAMES_32 PYCONV_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define PYCONV_NAMES_64 PYCONV_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
                                        ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define PYCONV_NAMES_96 PYCONV_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
                                        ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define PYCONV_NAMES_128 PYCONV_NAMES_96 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define PYCONV_SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define PYCONV_SUMS_16(i) PYCONV_SUMS_4(i), PYCONV_SUMS_4(i + 4), PYCONV_SUMS_4(i + 8), PYCONV_SUMS_4(i + 12)
#define PYCONV_SUMS_32(i) PYCONV_SUMS_16(i), PYCONV_SUMS_16(i + 16)
#define PYCONV_SUMS_64(i) PYCONV_SUMS_32(i), PYCONV_SUMS_32(i + 32)
#define PYCONV_SUMS_96(i) PYCONV_SUMS_64(i), PYCONV_SUMS_32(i + 64)
#define PYCONV_SUMS_128(i) PYCONV_SUMS_64(i), PYCONV_SUMS_64(i + 64)
#define PYCONV_WGMMA_AS(columns, count, types, operands)                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" PYCONV_NAMES_##count "}, " operands ";" \
               : PYCONV_SUMS_##count(0) : "l"(a), "l"(b), "n"(int{!LeftByDepth}), "n"(int{!RightByDepth}))
// The three ones say: add to d, and negate neither factor.
#define PYCONV_WGMMA(columns, count, factors, layouts)                                                      \
  if constexpr (Count == count && Type == DType::Float32)                                                   \
    PYCONV_WGMMA_AS(columns, count, "k8.f32.tf32.tf32", factors ", 1, 1, 1");                               \
  if constexpr (Count == count && Type == DType::Float16)                                                   \
    PYCONV_WGMMA_AS(columns, count, "k16.f32.f16.f16", factors ", 1, 1, 1, " layouts);                      \
  if constexpr (Count == count && Type == DType::BFloat16)                                                  \
    PYCONV_WGMMA_AS(columns, count, "k16.f32.bf16.bf16", factors ", 1, 1, 1, " layouts)
// clang-format on

// Four warps start d += a * b, for 64 rows, 2 * Count columns and a slice of 32 bytes of depth. The factors are
// descriptors of shared memory (see SharedFactor). d[4j + 2u + v] is the sum in
//   row 16 * (warp % 4) + 8u + lane / 4    and column 8j + 2 * (lane % 4) + v.
template <DType Type, bool LeftByDepth, bool RightByDepth, int Count>
PYCONV_DEVICE void wgmma(float (&d)[Count], uint64_t a, uint64_t b) {
  static_assert(is_half(Type) || (LeftByDepth && RightByDepth), "TF32 factors must be contiguous along the depth");
  static_assert(Count == 16 || (Count % 32 == 0 && Count <= 128));
  PYCONV_WGMMA(32, 16, "%16, %17", "%18, %19");
  PYCONV_WGMMA(64, 32, "%32, %33", "%34, %35");
  PYCONV_WGMMA(128, 64, "%64, %65", "%66, %67");
  PYCONV_WGMMA(192, 96, "%96, %97", "%98, %99");
  PYCONV_WGMMA(256, 128, "%128, %129", "%130, %131");
}

#else  // The twins. Those of the barriers have the same names in emulation/tma.h.

inline uint32_t uniform(uint32_t value) {
  if (shuffle_xor(value, kWarp - 1) != value) trap("a value that should be uniform is not");
  return value;
}

inline bool elect_one() { return threadIdx.x % kWarp == 5; }
inline void prefetch_map(const CUtensorMap&) {}

inline void load_matrix_panel(uint32_t to, const CUtensorMap& map, uint32_t barrier, int layer, int row, int column) {
  begin_tensor_load({to, map, false, {column, row, layer, 0}, {}}, barrier);
}

inline void load_patch_panel(uint32_t to, const CUtensorMap& map, uint32_t barrier, int n, int h, int w, int channel,
                             uint16_t down, uint16_t right) {
  begin_tensor_load({to, map, true, {channel, w, h, n}, {right, down}}, barrier);
}

template <int Leave>
void wait_for_wgmmas() {
  finish_wgmma_batches(Leave);
}

template <int Count>
void pin_registers(float (&)[Count]) {}

template <DType Type, bool LeftByDepth, bool RightByDepth, int Count>
void wgmma(float (&d)[Count], uint64_t a, uint64_t b) {
  begin_wgmma({Type, 2 * Count, {a, b}, {LeftByDepth, RightByDepth}}, d);
}

#endif

}  // namespace pyconv::PYCONV_GPU
