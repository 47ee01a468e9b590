// The implicit GEMM. A block of four warps owns a Rows x Columns tile of the result and walks its split of the depth,
// a stage at a time, gathering both factors into shared memory. The sums stay in registers, and at the end pass through
// shared memory to the epilogue. `Math` supplies the pipeline and the multiplication, which are the limit.
#pragma once

#include "cuda/gemm/stage.h"
#include "cuda/launch.h"

namespace pyconv::PYCONV_GPU {

template <class Math, class P, int Rows, int Columns>
struct GemmTile {
  static constexpr int kThreads = kGemmThreads;
  static constexpr bool kUpdates = std::is_same_v<P, UpdateProduct>;
  static constexpr int kWarpColumns = Columns < 64 ? Columns : Columns / 2;
  static constexpr int kWarpRows = Rows * Columns / kWarpColumns / 4;
  static constexpr int kRowSlots = kWarpRows / 8, kColumnSlots = kWarpColumns / 8;

  using Element = typename Math::Element;
  using A = Stage<decltype(P::a), Element, Rows>;
  using B = Stage<decltype(P::b), Element, Columns>;
  // In the shape that mma.sync wants: [i][j][2 * u + v] is row slot 2 * i + u and column slot j.
  using Sums = float[kRowSlots / 2][kColumnSlots][4];

  static constexpr int kDepth = A::kDepth, kStageElements = A::kElements + B::kElements, kResultPitch = Columns + 4;
  static constexpr size_t kPipelineBytes = Math::kStages * kStageElements * sizeof(Element);
  static constexpr size_t kResultBytes = Rows * kResultPitch * sizeof(float);
  static constexpr size_t kSharedBytes = kPipelineBytes > kResultBytes ? kPipelineBytes : kResultBytes;

  P product;
  Divisor column_tiles, row_tiles;
  int depth_per_split;

  PYCONV_DEVICE static int warp_row() { return threadIdx.x / kWarp / (Columns / kWarpColumns) * kWarpRows; }
  PYCONV_DEVICE static int warp_column() { return threadIdx.x / kWarp % (Columns / kWarpColumns) * kWarpColumns; }

  PYCONV_DEVICE void operator()() const {
    int batch = blockIdx.x;
    const int column = column_tiles.split(batch) * Columns, row = row_tiles.split(batch) * Rows;
    const int first = blockIdx.y * depth_per_split;
    const int steps = ceil_div(least(depth_per_split, product.a.depth.size - first), kDepth);
    const Epilogue& epilogue = product.epilogue;

    // The bias gradient is the sum of dy over the depth, and dy passes through here anyway.
    const int thread = threadIdx.x;
    const bool sums_column = std::is_same_v<P, WeightGradProduct> && epilogue.column_sums && row == 0 &&
                             thread < least(Columns, epilogue.columns - column);
    bool sums_row = false;
    if constexpr (kUpdates)
      sums_row = product.row_sums && column == 0 && thread < least(Rows, epilogue.rows.size - row);
    float bias_sum = 0;

    const Unscaling unscaling(sizeof(Element) == 2 ? product.scales : Unscaling::Bounds{});
    Sums sums = {}, recent = {};
    int step = 0;
    const A a(product.a, batch, row);
    const B b(product.b, batch, column);
    Math::template pipeline<GemmTile>(a, b, shared_memory<Element>(), first, steps, [&](const Element* stage) {
      Math::template multiply<GemmTile>(recent, stage, stage + A::kElements);
      if (Math::kStepsPerFold && ++step == Math::kStepsPerFold) fold(sums, recent), step = 0;
      if (sums_column) bias_sum += sum_over_depth<B>(stage + A::kElements, thread);
      if (sums_row) bias_sum += sum_over_depth<A>(stage, thread);
    });

    __syncthreads();
    float* shared = shared_memory<float>();
    if (Math::kStepsPerFold) fold(sums, recent);
    spread(Math::kStepsPerFold ? sums : recent, unscaling, shared);
    __syncthreads();
    const uint32_t origin = epilogue.origin(batch, blockIdx.y);
    const SharedTile tile{shared, kResultPitch, Rows, Columns, row, column};
    if constexpr (kUpdates) {
      if (sums_row) product.update.finish_bias(product.row_sums, row + thread, bias_sum);
      product.update.finish(epilogue, tile, origin);
    } else {
      if (sums_column) epilogue.column_sums.set(origin + column + thread, unscaling.column_sum(bias_sum));
      epilogue.finish<std::is_same_v<P, InputGradProduct>>(tile, batch, origin);
    }
  }

 private:
  template <class Share>
  PYCONV_DEVICE static float sum_over_depth(const Element* stage, int outer) {
    float sum = 0;
    PYCONV_UNROLL
    for (int k = 0; k < kDepth; ++k) sum += Math::value(stage[Share::position(outer, k)]);
    return sum;
  }

  // The rounding errors of one long running sum would add up to more than float32 promises.
  PYCONV_DEVICE static void fold(Sums& sums, Sums& recent) {
    PYCONV_UNROLL
    for (int i = 0; i < kRowSlots * kColumnSlots * 2; ++i) {
      float& part = recent[i / 4 / kColumnSlots][i / 4 % kColumnSlots][i % 4];
      sums[i / 4 / kColumnSlots][i / 4 % kColumnSlots][i % 4] += part;
      part = 0;
    }
  }

  PYCONV_DEVICE static void spread(const Sums& sums, const Unscaling& unscaling, float* result) {
    const int lane = threadIdx.x % kWarp;
    PYCONV_UNROLL
    for (int slot = 0; slot < kRowSlots; ++slot) {
      float* line = result + (warp_row() + A::dealt(lane / 4, slot)) * kResultPitch + warp_column();
      PYCONV_UNROLL
      for (int j = 0; j < kColumnSlots; ++j) {
        PYCONV_UNROLL
        for (int v = 0; v < 2; ++v)
          line[B::dealt(Math::column_group(lane, v), j)] = unscaling.product(sums[slot / 2][j][slot % 2 * 2 + v]);
      }
    }
  }
};

template <class Math, int Rows, int Columns, class P>
void launch_tiles(const Frame& frame, const P& product, const Tiling& tiling) {
  using Tile = GemmTile<Math, P, Rows, Columns>;
  const int row_tiles = ceil_div(product.a.outer.size, Rows), column_tiles = ceil_div(product.b.outer.size, Columns);
  launch(frame, dim3(row_tiles * column_tiles * product.batches, tiling.partials.splits),
         Tile{product, column_tiles, row_tiles, tiling.depth_per_split}, Tile::kSharedBytes);
}

}  // namespace pyconv::PYCONV_GPU
