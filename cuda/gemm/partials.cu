#include "cuda/gemm/partials.h"
#include "cuda/launch.h"

namespace pyconv::PYCONV_GPU {
namespace {

struct SumPartials {
  static constexpr int kThreads = 256, kColumns = 32;
  static constexpr size_t kSharedBytes = kThreads * sizeof(Floats<4>);

  Partials partials;
  Epilogue epilogue;
  Divisor column_tiles, row_tiles;

  PYCONV_DEVICE void operator()() const {
    const int tile_rows = partials.tile_rows(), sharers = 32 / tile_rows;
    int batch = blockIdx.x;
    const int first_column = column_tiles.split(batch) * kColumns, first_row = row_tiles.split(batch) * tile_rows;
    const int column = first_column + threadIdx.x % 8 * 4, row = first_row + threadIdx.x / 8 % tile_rows;
    const int sharer = threadIdx.x / 8 / tile_rows;
    const bool sums_columns = epilogue.column_sums && row == partials.rows;

    Floats<4> sum = {};
    if (column < partials.pitch && (row < partials.rows || sums_columns)) {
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
    const uint32_t origin = epilogue.origin(batch, 0);
    if (sharer == 0) {
      for (int other = 1; other < sharers; ++other) sum = sum + load<4>(mine + other * tile_rows * kColumns);
      store(mine, sum);
      for (int i = 0; sums_columns && i < least(4, epilogue.columns - column); ++i) {
        epilogue.column_sums.set(origin + column + i, mine[i]);
      }
    }
    __syncthreads();
    if (first_row < partials.rows) {
      epilogue.finish({tile, kColumns, tile_rows, kColumns, first_row, first_column}, batch, origin);
    }
  }
};

}  // namespace

void sum_partials(const Frame& frame, const Partials& partials, const Epilogue& epilogue) {
  const int column_tiles = ceil_div(partials.pitch, SumPartials::kColumns);
  const int row_tiles = ceil_div(partials.rows + (epilogue.column_sums ? 1 : 0), partials.tile_rows());
  launch(frame, column_tiles * row_tiles * partials.batches, SumPartials{partials, epilogue, column_tiles, row_tiles},
         SumPartials::kSharedBytes);
}

}  // namespace pyconv::PYCONV_GPU
