// The micro-kernel family under every product on the CPU: matmul, direct convolution and Winograd.
//
// A tile of C, up to 8 rows by kPanel columns, stays in registers while the kernel walks the depth. Each step loads one
// row of B as vectors and broadcasts one element of A for each row, so A may lie in memory in any way and is never
// packed. The limit is the rate of multiply-adds: a tile reads so little that B can stream from the L2 cache.
#pragma once

#include <cstdint>
#include <limits>

#include "cpu/prefetch.h"
#include "cpu/simd.h"

// An unrolled loop, whose index can pick registers.
#define PYCONV_EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < count; ++i)

namespace pyconv::PYCONV_TARGET {

constexpr int kTileVectors = kRegisters == 32 ? 4 : 2;
constexpr int kPanel = kTileVectors * kLanes;  // the most columns in a tile
constexpr int kMaxTileRows = 8;
// Equal terms all round the same way, so a longer sum in float32 could break the promise of 1e-5.
constexpr int64_t kLongestSum = 640;
constexpr int64_t kMaxDepth = kLongestSum * kLongestSum;  // as a sum of such sums

// The most rows that fit in the registers beside `vectors` vectors of B.
constexpr int tile_rows(int vectors) { return vectors == kTileVectors ? 6 : kMaxTileRows; }
constexpr int64_t vectors_for(int64_t columns) { return ceil_div(columns, kLanes); }

// Where an unbroken stretch of the depth starts in A and in B: a filter tap, say, or a row of pixels.
struct Run {
  int64_t a, b;
};
constexpr Run kOneRun = {0, 0};

PYCONV_INLINE Vec clamped(Vec value, Vec ceiling) { return min(ceiling, max(Vec{}, value)); }

// c[c_rows[i] + j] = clamp(sum * scale[j] + bias[j] + addend[c_rows[i] + j]), where sum adds up
// a[a_rows[i] + run.a + k * a_step] * b[(run.b + k) * b_step + j] over all runs and k < length.
struct Tile {
  const float* a;
  const int64_t* a_rows;
  int64_t a_step;
  const float* b;  // read in whole vectors, also past `columns`
  int64_t b_step;
  const Run* runs = &kOneRun;
  int64_t run_count = 1;
  int64_t length;
  float* c;
  const int64_t* c_rows;
  int columns;

  const float* scale = nullptr;
  const float* bias = nullptr;
  const float* addend = nullptr;  // may be c itself
  bool clamp = false;             // to [0, ceiling]; a NaN stays
  float ceiling = std::numeric_limits<float>::infinity();
  Stream streams[2];  // only a streaming kernel reads these
};

using TileKernel = void (*)(const Tile&);

// For rows <= tile_rows(vectors) and vectors == vectors_for(tile.columns) <= kTileVectors.
TileKernel tile_kernel(int rows, int vectors);
// The same, for operands that come from beyond the L2 cache.
TileKernel streaming_tile_kernel(int rows, int vectors = kTileVectors);

// How many of the rows left to put in the next tile. The last two share evenly, since a thin tile waits on latency.
constexpr int next_tile_rows(int64_t left, int most) {
  return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

// Runs `tile` at any depth on any number of rows, with that many entries in a_rows and c_rows. `ahead` takes a step
// with each tile.
void multiply_rows(Tile tile, int64_t rows, Lookahead& ahead);

}  // namespace pyconv::PYCONV_TARGET
