// The weight gradient of a depthwise layer. Its limit is memory, so both maps are read in place, a few rows at a time.
// For each class of pixels that use the same taps, a tile's rows are those taps and its depth is those pixels.
#include "cpu/conv/depthwise_grad.h"

#include "cpu/conv/panels.h"
#include "cpu/conv/sums.h"
#include "cpu/conv/tap_classes.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kBandPixels = 64;

class DepthwiseGrad {
 public:
  explicit DepthwiseGrad(const ConvShape& shape)
      : shape_(shape),
        rows_(Reading::forward(shape.P, shape.R, shape.rows), shape.H, shape.P),
        columns_(Reading::forward(shape.Q, shape.S, shape.columns), shape.W, shape.Q),
        panels_(split_panels(shape, 1, 1, kTileVectors)) {}

  int64_t bands() const { return ceil_div(shape_.N * shape_.P, ceil_div(kBandPixels, shape_.Q)); }
  int64_t table_floats() const { return whole_lines(2 * shape_.R * shape_.S * sizeof(int64_t) / sizeof(float)); }

  void add_band(const float* x, const float* dy, int64_t band, float* dw, float* dbias, int64_t* tables) const {
    const int64_t C = shape_.C, lines = shape_.N * shape_.P;
    const int64_t begin = split_at(lines, band, bands()), end = split_at(lines, band + 1, bands());
    int64_t *const a_rows = tables, *const c_rows = tables + shape_.R * shape_.S;
    Run runs[kBandPixels];
    Tile tile;
    tile.a_rows = a_rows, tile.a_step = shape_.columns.stride * C, tile.b_step = C, tile.runs = runs,
    tile.c_rows = c_rows;
    Lookahead none;
    for (const TapClass& row : rows_.classes) {
      tile.run_count = 0;
      for (int64_t line = begin; line < end; ++line) {
        const int64_t n = line / shape_.P, p = line % shape_.P;
        if (std::binary_search(row.members.begin(), row.members.end(), p))
          runs[tile.run_count++] = {(n * shape_.H + rows_.base(p)) * shape_.W * C, line * shape_.Q};
      }
      if (tile.run_count == 0) continue;
      // The members of a class with any taps follow each other.
      for (const TapClass& column : columns_.classes) {
        const int64_t q = column.members[0];
        int64_t taps = 0;
        for (int64_t r = 0; r < row.taps; ++r) {
          for (int64_t s = 0; s < column.taps; ++s, ++taps) {
            const int64_t down = row.first_distance + r * rows_.distance_step;
            const int64_t across = columns_.base(q) + column.first_distance + s * columns_.distance_step;
            a_rows[taps] = (down * shape_.W + across) * C;
            c_rows[taps] = ((row.first_tap + r) * shape_.S + column.first_tap + s) * C;
          }
        }
        tile.length = column.members.size();
        for (const Panel& panel : panels_) {
          tile.a = x + panel.column, tile.b = dy + q * C + panel.column, tile.columns = panel.columns;
          tile.addend = tile.c = dw + panel.column;
          multiply_rows(tile, taps, true, none);
        }
      }
    }
    if (dbias) add_rows(dy + begin * shape_.Q * C, (end - begin) * shape_.Q, C, C, dbias);
  }

 private:
  ConvShape shape_;
  Axis rows_, columns_;
  std::vector<Panel> panels_;
};

}  // namespace

Launch prepare_depthwise_weight_grad(Call& call, const ConvCall& op) {
  if (!is_depthwise(op.shape) || op.shape.pool != FusedPool::None || op.shape.Q > kLongestSum) return {};
  const DepthwiseGrad gradient(op.shape);
  const SmallSums sums(op, gradient.bands(), threads_for(call, op.shape));
  call.scratch_bytes = sums.scratch_floats(gradient.table_floats()) * sizeof(float);
  return [=](const Frame& frame) {
    sums.run(frame, gradient.table_floats(), [&](int64_t band, float* dw, float* dbias, float* space) {
      gradient.add_band(frame.data<float>(op.input), frame.data<float>(op.output), band, dw, dbias,
                        reinterpret_cast<int64_t*>(space));
    });
  };
}

}  // namespace pyconv::PYCONV_TARGET
