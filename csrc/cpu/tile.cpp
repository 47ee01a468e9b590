#include "cpu/tile.h"

#include <algorithm>
#include <utility>

namespace pyconv::PYCONV_TARGET {
namespace {

// How a tile reads A. Streaming is Broadcast with prefetches.
enum class Read { Broadcast, Streaming, Vectors, PartialVector };

PYCONV_INLINE Vec clamped(Vec value, Vec ceiling) { return min(ceiling, max(Vec{}, value)); }

// The epilogue from memory, for a tile whose last vector is cut short or whose sum is long. All shapes share it.
__attribute__((noinline)) void finish_spilled(const Tile& tile, const Vec* sums, int rows, int vectors) {
  float* const c = tile.c;
  const float* const addend = tile.addend;
  const int64_t* const c_rows = tile.c_rows;
  const bool clamp = tile.clamp;
  const Vec ceiling = splat(tile.ceiling);
  for (int j = 0; j < vectors; ++j) {
    const int column = j * kLanes, lanes = std::min(kLanes, tile.columns - column);
    const Vec scale = tile.scale ? load(tile.scale + column, lanes) : splat(1.0f);
    const Vec bias = tile.bias ? load(tile.bias + column, lanes) : Vec{};
    for (int i = 0; i < rows; ++i) {
      Vec value = sums[i * vectors + j] * scale + bias;
      if (addend) value += load(addend + c_rows[i] + column, lanes);
      store(c + c_rows[i] + column, clamp ? clamped(value, ceiling) : value, lanes);
    }
  }
}

template <int Rows, int Vectors, Read How>
void run_tile(const Tile& tile) {
  Vec sums[Rows][Vectors];
  const float* a[Rows];
  PYCONV_EACH(i, Rows) {
    a[i] = tile.a + tile.a_rows[i];
    PYCONV_EACH(j, Vectors) sums[i][j] = Vec{};
  }

  if (How <= Read::Streaming && tile.addend)
    PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) __builtin_prefetch(tile.addend + tile.c_rows[i] + j * kLanes);

  const int64_t a_step = tile.a_step, b_step = tile.b_step;
  const float* ahead[] = {tile.streams[0].at, tile.streams[1].at};
  for (const Run *run = tile.runs, *last = run + tile.run_count; run != last; ++run) {
    const float* b = tile.b + run->b * b_step;
    int64_t at = run->a, left = tile.length;
    do {
      asm("" : "+r"(at));  // keeps one index for all rows, where the compiler would step a pointer for each
      if constexpr (How == Read::Streaming) {
        PYCONV_EACH(i, 2) __builtin_prefetch(ahead[i], 0, 2), ahead[i] += tile.streams[i].step;
      }
      Vec b_row[Vectors];
      PYCONV_EACH(j, Vectors) b_row[j] = How == Read::PartialVector ? load(b, tile.columns) : load(b + j * kLanes);
      PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) {
        if constexpr (How <= Read::Streaming) sums[i][j] += a[i][at] * b_row[j];
        if constexpr (How == Read::Vectors) sums[i][j] += load(a[i] + at + j * kLanes) * b_row[j];
        if constexpr (How == Read::PartialVector) sums[i][j] += load(a[i] + at, tile.columns) * b_row[j];
      }
      at += a_step, b += b_step;
    } while (--left);
  }

  if (How == Read::PartialVector || (How <= Read::Streaming && tile.columns < Vectors * kLanes)) {
    Vec spilled[Rows * Vectors];
    PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) spilled[i * Vectors + j] = sums[i][j];
    return finish_spilled(tile, spilled, Rows, Vectors);
  }
  if (tile.scale) PYCONV_EACH(j, Vectors) PYCONV_EACH(i, Rows) sums[i][j] *= load(tile.scale + j * kLanes);
  if (tile.bias) PYCONV_EACH(j, Vectors) PYCONV_EACH(i, Rows) sums[i][j] += load(tile.bias + j * kLanes);
  if (tile.addend)
    PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] += load(tile.addend + tile.c_rows[i] + j * kLanes);
  if (tile.clamp) PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] = clamped(sums[i][j], splat(tile.ceiling));
  float* const c = tile.c;
  const int64_t* const c_rows = tile.c_rows;
  PYCONV_EACH(i, Rows) {
    float* const row = c + c_rows[i];
    PYCONV_EACH(j, Vectors) store(row + j * kLanes, sums[i][j]);
  }
}

template <Read How, int Index>
constexpr TileKernel table_entry() {
  constexpr int vectors = Index / kMaxTileRows + 1, rows = Index % kMaxTileRows + 1;
  constexpr bool wanted = How != Read::Streaming || vectors == kTileVectors;
  if constexpr (wanted && rows <= tile_rows(vectors)) return run_tile<rows, vectors, How>;
  return nullptr;
}

template <Read How, int... Index>
const TileKernel* make_table(std::integer_sequence<int, Index...>) {
  static constexpr TileKernel table[] = {table_entry<How, Index>()...};
  return table;
}

// The kernels of one width, indexed by rows - 1.
template <Read How>
const TileKernel* kernels(int vectors) {
  constexpr int widths = How == Read::PartialVector ? 1 : kTileVectors;
  return make_table<How>(std::make_integer_sequence<int, widths * kMaxTileRows>{}) + (vectors - 1) * kMaxTileRows;
}

// Cuts the depth into stretches of at most kLongestSum, and adds up their sums.
void run_long_tile(const Tile& tile, TileKernel kernel, int rows, int vectors) {
  Vec sums[kMaxTileRows * kTileVectors];
  int64_t sum_rows[kMaxTileRows];
  PYCONV_EACH(i, kMaxTileRows) sum_rows[i] = i * vectors * kLanes;
  Tile part = tile;
  part.c = reinterpret_cast<float*>(sums), part.c_rows = sum_rows;
  part.scale = part.bias = part.addend = nullptr, part.clamp = false;
  const int64_t runs = std::max<int64_t>(1, kLongestSum / tile.length);
  for (int64_t run = 0; run < tile.run_count; run += runs) {
    part.runs = tile.runs + run, part.run_count = std::min(runs, tile.run_count - run);
    for (int64_t k = 0; k < tile.length; k += kLongestSum) {
      part.a = tile.a + k * tile.a_step, part.b = tile.b + k * tile.b_step;
      part.length = std::min(kLongestSum, tile.length - k);
      kernel(part);
      part.addend = part.c;
    }
  }
  finish_spilled(tile, sums, rows, vectors);
}

}  // namespace

TileKernel tile_kernel(int rows, int vectors) { return kernels<Read::Broadcast>(vectors)[rows - 1]; }

TileKernel streaming_tile_kernel(int rows) { return kernels<Read::Streaming>(kTileVectors)[rows - 1]; }

void multiply_rows(Tile tile, int64_t rows, bool channelwise, Lookahead& ahead) {
  const int vectors = vectors_for(tile.columns), most = tile_rows(vectors);
  const TileKernel* by_rows = !channelwise            ? kernels<Read::Broadcast>(vectors)
                              : tile.columns < kLanes ? kernels<Read::PartialVector>(1)
                                                      : kernels<Read::Vectors>(vectors);
  const bool is_long = tile.run_count * tile.length > kLongestSum;
  while (rows) {
    const int count = next_tile_rows(rows, most);
    ahead.first.step(), ahead.second.step();
    is_long ? run_long_tile(tile, by_rows[count - 1], count, vectors) : by_rows[count - 1](tile);
    tile.a_rows += count, tile.c_rows += count, rows -= count;
  }
}

}  // namespace pyconv::PYCONV_TARGET
