#include "cuda/gemm/partials.h"
#include "cuda/launch.h"
#include "cuda/update.h"

namespace pyconv::PYCONV_GPU {
namespace {

// A block adds up one tile, in shared memory.
struct TileOfSums {
  static constexpr int kThreads = 256, kColumns = 32;
  static constexpr size_t kSharedBytes = kThreads * sizeof(Floats<4>);

  Partials partials;
  Epilogue epilogue;
  Divisor column_tiles, row_tiles;

  unsigned blocks() const { return column_tiles.value * row_tiles.value * partials.batches; }

  // Calls `finish_column(at, sum)` for each of the column sums in the tile, and then `finish(tile, batch, origin)`.
  template <class FinishColumn, class Finish>
  PYCONV_DEVICE void add(FinishColumn finish_column, Finish finish) const {
    const int tile_rows = partials.tile_rows(), sharers = 32 / tile_rows;
    int batch = blockIdx.x;
    const int first_column = column_tiles.split(batch) * kColumns, first_row = row_tiles.split(batch) * tile_rows;
    const int column = first_column + threadIdx.x % 8 * 4, row = first_row + threadIdx.x / 8 % tile_rows;
    const int sharer = threadIdx.x / 8 / tile_rows;

    Floats<4> sum = {};
    if (column < partials.pitch && row < partials.rows + (epilogue.column_sums ? 1 : 0)) {
      const float* from = partials.data + batch * partials.batch_stride() + size_t(row) * partials.pitch + column;
      PYCONV_UNROLL_4
      for (int split = sharer; split < partials.splits; split += sharers) {
        sum = sum + load<4>(from + split * partials.split_stride());
      }
    }
    float* tile = shared_memory<float>();
    float* mine = tile + threadIdx.x * 4;
    store(mine, sum);
    __syncthreads();
    if (sharer == 0) {
      for (int other = 1; other < sharers; ++other) sum = sum + load<4>(mine + other * tile_rows * kColumns);
      store(mine, sum);
    }
    __syncthreads();
    const uint32_t origin = epilogue.origin(batch, 0);
    const int last_row = partials.rows - first_row, x = kThreads - 1 - threadIdx.x;  // the last warp has least to do
    if (epilogue.column_sums && last_row < tile_rows && x < least(kColumns + 0, epilogue.columns - first_column)) {
      finish_column(origin + first_column + x, tile[last_row * kColumns + x]);
    }
    if (last_row > 0) finish(SharedTile{tile, kColumns, tile_rows, kColumns, first_row, first_column}, batch, origin);
  }
};

template <bool SumsNormGrads>
struct SumPartials : TileOfSums {
  PYCONV_DEVICE void operator()() const {
    add([&](uint32_t at, float sum) { epilogue.column_sums.set(at, sum); },
        [&](const SharedTile& tile, int batch, uint32_t origin) {
          epilogue.finish<SumsNormGrads>(tile, batch, origin);
        });
  }
};

struct SumPartialsAndUpdate : TileOfSums {
  LayerUpdate update;

  PYCONV_DEVICE void operator()() const {
    add([&](uint32_t at, float sum) { update.finish_bias(epilogue.column_sums, at, sum); },
        [&](const SharedTile& tile, int, uint32_t origin) { update.finish(epilogue, tile, origin); });
  }
};

}  // namespace

void sum_partials(const Frame& frame, const Partials& partials, const Epilogue& epilogue) {
  const TileOfSums tile{partials, epilogue, ceil_div(partials.pitch, TileOfSums::kColumns),
                        ceil_div(partials.rows + (epilogue.column_sums ? 1 : 0), partials.tile_rows())};
  epilogue.norm.sums ? launch(frame, tile.blocks(), SumPartials<true>{tile}, tile.kSharedBytes)
                     : launch(frame, tile.blocks(), SumPartials<false>{tile}, tile.kSharedBytes);
}

bool add_update(Work& work, const LayerUpdate& update) {
  if (work.function != entry_point<SumPartials<false>>()) return false;
  const SumPartialsAndUpdate kernel{*static_cast<const SumPartials<false>*>(work.arguments.get()), update};
  work = make_work(work.grid, kernel, work.shared_bytes);
  return true;
}

}  // namespace pyconv::PYCONV_GPU
