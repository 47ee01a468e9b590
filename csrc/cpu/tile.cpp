#include "cpu/tile.h"

#include <algorithm>
#include <utility>

namespace pyconv::PYCONV_TARGET {
namespace {

// Whether masks cost nothing, so that every tile can treat its last vector as cut short.
constexpr bool kFreeMasks = kLanes == 16;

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

template <int Rows, int Vectors, bool Streaming>
void run_tile(const Tile& tile) {
  Vec sums[Rows][Vectors];
  const float* a[Rows];
  PYCONV_EACH(i, Rows) {
    a[i] = tile.a + tile.a_rows[i];
    asm("" : "+r"(a[i]));
    PYCONV_EACH(j, Vectors) sums[i][j] = Vec{};
  }

  if (tile.addend)
    PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) __builtin_prefetch(tile.addend + tile.c_rows[i] + j * kLanes);

  const int64_t a_step = tile.a_step, b_step = tile.b_step;
  // Registers run short, and the compiler would rather park these in vectors than read them from memory.
  const std::conditional_t<(Streaming && Rows > 6), volatile int64_t, int64_t> steps[] = {tile.streams[0].step,
                                                                                          tile.streams[1].step, b_step};
  const float* ahead[] = {tile.streams[0].at, tile.streams[1].at};
  for (const Run *run = tile.runs, *last = run + tile.run_count; run != last; ++run) {
    const float* b = tile.b + run->b * b_step;
    int64_t at = run->a, left = tile.length;
    do {
      // Keeps one index for all rows, where the compiler would step a pointer for each, and the count in a register.
      asm("" : "+r"(at), "+r"(left), "+r"(b));
      if constexpr (Streaming) {
        PYCONV_EACH(i, 2) __builtin_prefetch(ahead[i], 0, 2), ahead[i] += steps[i];
      }
      Vec b_row[Vectors];
      PYCONV_EACH(j, Vectors) b_row[j] = load(b + j * kLanes);
      PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] += a[i][at] * b_row[j];
      at += a_step, b += steps[2];
    } while (--left);
  }

  if (!kFreeMasks && tile.columns < Vectors * kLanes) {
    Vec spilled[Rows * Vectors];
    PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) spilled[i * Vectors + j] = sums[i][j];
    return finish_spilled(tile, spilled, Rows, Vectors);
  }
  const int last_lanes = tile.columns - (Vectors - 1) * kLanes;
  const auto get = [&](const float* row, int j) __attribute__((always_inline)) {
    return kFreeMasks && j == Vectors - 1 ? load(row + j * kLanes, last_lanes) : load(row + j * kLanes);
  };
  if (tile.scale) PYCONV_EACH(j, Vectors) PYCONV_EACH(i, Rows) sums[i][j] *= get(tile.scale, j);
  if (tile.bias) PYCONV_EACH(j, Vectors) PYCONV_EACH(i, Rows) sums[i][j] += get(tile.bias, j);
  if (tile.addend) PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] += get(tile.addend + tile.c_rows[i], j);
  if (tile.clamp) PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] = clamped(sums[i][j], splat(tile.ceiling));
  float* const c = tile.c;
  const int64_t* const c_rows = tile.c_rows;
  PYCONV_EACH(i, Rows) {
    float* const row = c + c_rows[i];
    PYCONV_EACH(j, Vectors)
    kFreeMasks&& j == Vectors - 1 ? store(row + j * kLanes, sums[i][j], last_lanes)
                                  : store(row + j * kLanes, sums[i][j]);
  }
}

template <bool Streaming, int Index>
constexpr TileKernel table_entry() {
  constexpr int vectors = Index / kMaxTileRows + 1, rows = Index % kMaxTileRows + 1;
  if constexpr (rows <= tile_rows(vectors)) return run_tile<rows, vectors, Streaming>;
  return nullptr;
}

template <bool Streaming, int... Index>
const TileKernel* make_table(std::integer_sequence<int, Index...>) {
  static constexpr TileKernel table[] = {table_entry<Streaming, Index>()...};
  return table;
}

// The kernels of one width, indexed by rows - 1.
template <bool Streaming>
const TileKernel* kernels(int vectors) {
  return make_table<Streaming>(std::make_integer_sequence<int, kTileVectors * kMaxTileRows>{}) +
         (vectors - 1) * kMaxTileRows;
}

// Cuts the depth into stretches of at most kLongestSum, and adds up their sums.
void run_long_tile(const Tile& tile, TileKernel kernel, int rows, int vectors) {
  Vec sums[kMaxTileRows * kTileVectors];
  int64_t sum_rows[kMaxTileRows];
  PYCONV_EACH(i, kMaxTileRows) sum_rows[i] = i * vectors * kLanes;
  Tile part = tile;
  part.c = reinterpret_cast<float*>(sums), part.c_rows = sum_rows;
  part.columns = vectors * kLanes;
  part.scale = part.bias = part.addend = nullptr, part.clamp = false;
  const int64_t runs = std::max<int64_t>(1, kLongestSum / tile.length);
  for (int64_t run = 0; run < tile.run_count; run += runs) {
    part.runs = tile.runs + run, part.run_count = std::min(runs, tile.run_count - run);
    for (int64_t k = 0; k < tile.length; k += kLongestSum) {
      part.a = tile.a + k * tile.a_step, part.b = tile.b + k * tile.b_step;
      part.length = std::min(kLongestSum, tile.length - k);
      kernel(part);
      part.addend = part.c;
      for (Stream& stream : part.streams) stream.at += part.run_count * part.length * stream.step;
    }
  }
  finish_spilled(tile, sums, rows, vectors);
}

}  // namespace

TileKernel tile_kernel(int rows, int vectors) { return kernels<false>(vectors)[rows - 1]; }

TileKernel streaming_tile_kernel(int rows, int vectors) { return kernels<true>(vectors)[rows - 1]; }

void multiply_rows(Tile tile, int64_t rows, Lookahead& ahead) {
  const int vectors = vectors_for(tile.columns), most = tile_rows(vectors);
  const int64_t depth = tile.run_count * tile.length;
  const bool streaming = vectors > 1 && depth && (ahead.first.active() || ahead.second.active());
  const TileKernel* by_rows = streaming ? kernels<true>(vectors) : kernels<false>(vectors);
  while (rows) {
    const int count = next_tile_rows(rows, most);
    if (streaming) {
      tile.streams[0] = ahead.first.stream(depth), tile.streams[1] = ahead.second.stream(depth);
    } else {
      ahead.first.step(), ahead.second.step();
    }
    depth > kLongestSum ? run_long_tile(tile, by_rows[count - 1], count, vectors) : by_rows[count - 1](tile);
    tile.a_rows += count, tile.c_rows += count, rows -= count;
  }
}

}  // namespace pyconv::PYCONV_TARGET
