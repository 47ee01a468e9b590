#include "cpu/strips/sweep.h"

#include <algorithm>
#include <utility>

#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET::strips {
namespace {

constexpr int64_t kLineBytes = 64;

// After every `period` steps along the depth, a line of each part of the next slab is prefetched.
struct Pace {
  uintptr_t at;
  int64_t part_bytes, period, countdown;
  bool past_caches;

  template <int locality>
  PYCONV_INLINE void fetch() {
    PYCONV_EACH(i, kStreams) __builtin_prefetch(reinterpret_cast<const void*>(at + i * part_bytes), 0, locality);
    at += kLineBytes;
  }
};

template <int Rows, int Vectors>
void run_tiles(const Sweep& sweep, int64_t row, int64_t end, Pace& pace, Prefetcher& ahead) {
  const int last_lanes = sweep.columns - (Vectors - 1) * kLanes;
  const auto read = [=](const float* from, int j) {
    return j + 1 < Vectors ? load(from + j * kLanes) : load(from + j * kLanes, last_lanes);
  };
  for (; row < end; row += Rows) {
    ahead.step();
    const int64_t* const c_rows = sweep.c_rows + row;
    Vec sums[Rows][Vectors];
    const float* a[Rows];
    PYCONV_EACH(i, Rows) {
      a[i] = sweep.a + sweep.a_rows[row + i] + sweep.b.depth;
      PYCONV_EACH(j, Vectors) sums[i][j] = Vec{}, prefetch_to_write(sweep.c + c_rows[i], j * kLanes);
    }
    if (sweep.addend)
      PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) __builtin_prefetch(sweep.addend + c_rows[i] + j * kLanes);

    const float* b = sweep.b.data;
    int64_t k = -sweep.b.depth, countdown = pace.countdown;
    do {
      asm("" : "+r"(k));  // keeps one index for all rows, where the compiler would step a pointer for each
      if (__builtin_expect(--countdown == 0, 0)) {
        pace.past_caches ? pace.fetch<0>() : pace.fetch<2>();
        countdown = pace.period;
        asm("" : "+m"(pace));  // leaves the registers to the rows
      }
      Vec b_row[Vectors];
      PYCONV_EACH(j, Vectors) b_row[j] = load(b + j * kLanes);
      PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] += a[i][k] * b_row[j];
      b += sweep.width;
    } while (++k);
    pace.countdown = countdown;

    float* const c = sweep.c;
    if (sweep.accumulate) PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] += read(c + c_rows[i], j);
    if (sweep.scale || sweep.bias) PYCONV_EACH(j, Vectors) {
        const Vec scale = sweep.scale ? read(sweep.scale, j) : splat(1),
                  bias = sweep.bias ? read(sweep.bias, j) : Vec{};
        PYCONV_EACH(i, Rows) sums[i][j] = fma(sums[i][j], scale, bias);
      }
    if (sweep.addend) PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] += read(sweep.addend + c_rows[i], j);
    if (sweep.clamp)
      PYCONV_EACH(i, Rows) PYCONV_EACH(j, Vectors) sums[i][j] = min(splat(sweep.ceiling), max(Vec{}, sums[i][j]));
    PYCONV_EACH(i, Rows) {
      float* const to = c + c_rows[i];
      PYCONV_EACH(j, Vectors - 1) store(to + j * kLanes, sums[i][j]);
      store(to + (Vectors - 1) * kLanes, sums[i][Vectors - 1], last_lanes);
    }
  }
}

using Tiles = decltype(&run_tiles<1, 1>);

template <int Index>
constexpr Tiles table_entry() {
  constexpr int vectors = Index / kMaxTileRows + 1, rows = Index % kMaxTileRows + 1;
  if constexpr (rows <= tile_rows(vectors)) return run_tiles<rows, vectors>;
  return nullptr;
}

template <int... Index>
Tiles find_tiles(int64_t rows, int64_t vectors, std::integer_sequence<int, Index...>) {
  static constexpr Tiles table[] = {table_entry<Index>()...};
  return table[(vectors - 1) * kMaxTileRows + rows - 1];
}

}  // namespace

void Sweep::run(Prefetcher& ahead) const {
  const int64_t tiles = sweep_tiles(rows, columns), height = rows / tiles, taller = rows % tiles * (height + 1);
  const int64_t lines = ceil_div(next.depth * width * sizeof(float), kStreams * kLineBytes);
  const int64_t period = std::max<int64_t>(1, tiles * b.depth / lines);
  Pace pace = {reinterpret_cast<uintptr_t>(next.data), lines * kLineBytes, period, 1, streams_past_caches()};
  constexpr auto all = std::make_integer_sequence<int, kTileVectors * kMaxTileRows>{};
  if (taller) find_tiles(height + 1, vectors_for(columns), all)(*this, 0, taller, pace, ahead);
  find_tiles(height, vectors_for(columns), all)(*this, taller, rows, pace, ahead);
}

}  // namespace pyconv::PYCONV_TARGET::strips
