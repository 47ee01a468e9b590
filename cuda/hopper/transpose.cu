// Transposes each tap's matrix of a float32 filter, 32x32 values at a time. It waits for nothing but the filter.
#include "cuda/hopper/wgmma.h"
#include "cuda/launch.h"

namespace pyconv::PYCONV_GPU {
namespace {

struct TransposeTaps {
  static constexpr int kThreads = 256, kPitch = kWarp + 1;

  const float* from;
  float* to;
  int rows, columns;
  Divisor row_tiles, column_tiles;

  PYCONV_DEVICE void operator()() const {
    int tap = blockIdx.x;
    const int column = column_tiles.split(tap) * kWarp, row = row_tiles.split(tap) * kWarp;
    const int origin = tap * rows * columns, x = threadIdx.x % kWarp;
    float* tile = shared_memory<float>();
    for (int y = threadIdx.x / kWarp; y < least(kWarp, rows - row) && column + x < columns; y += kThreads / kWarp) {
      tile[y * kPitch + x] = from[origin + (row + y) * columns + column + x];
    }
    __syncthreads();
    for (int y = threadIdx.x / kWarp; y < least(kWarp, columns - column) && row + x < rows; y += kThreads / kWarp) {
      to[origin + (column + y) * rows + row + x] = tile[x * kPitch + y];
    }
  }
};

}  // namespace

Map transpose_filter(const Frame& frame, const Operand& filter, void* scratch) {
  const int rows = static_cast<int>(filter.shape[2]), columns = static_cast<int>(filter.shape[3]);
  const int row_tiles = ceil_div(rows, kWarp), column_tiles = ceil_div(columns, kWarp);
  const TransposeTaps kernel{
      frame.data<float>(filter), static_cast<float*>(scratch), rows, columns, row_tiles, column_tiles};
  Work work = make_work(static_cast<unsigned>(filter.shape[0] * filter.shape[1] * row_tiles * column_tiles), kernel,
                        kWarp * TransposeTaps::kPitch * sizeof(float));
  work.role = Work::kPart, work.reads = {filter};
  submit(frame, std::move(work));
  return Map(kernel.to);
}

}  // namespace pyconv::PYCONV_GPU
