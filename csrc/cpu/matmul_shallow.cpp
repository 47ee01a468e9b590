// A large linear layer's weight gradient: a product only as deep as the batch, whose result far exceeds the caches.
//
// Every line of the result comes from memory before it can be written. So it is computed a few long rows at a time,
// while the tiles prefetch the next rows. The limit is the rate of multiply-adds, or memory below a depth of about 32.
#include "cpu/matmul_shallow.h"

#include "cpu/pack.h"
#include "cpu/tasks.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kBlockFloats = 64 << 10;  // of packed B
constexpr int64_t kDeepest = 256, kLeastResult = 1 << 21;
constexpr int kRows = tile_rows(kTileVectors), kRowGroup = 8 * kRows;

class Shallow {
 public:
  Shallow(const MatmulCall& op, int threads) : op_(op), threads_(threads) {
    // A tile can prefetch a row of this width, at a line for each step.
    const int64_t widest = std::clamp<int64_t>(std::min(16 * op.K, kBlockFloats / op.K) / kPanel * kPanel, 256, 1024);
    width_ = round_up(ceil_div(op.N, ceil_div(op.N, widest)), kPanel);
    blocks_ = ceil_div(op.N, width_);
    // Each thread keeps its rows, as in the update that follows, unless they would be too few to pay for packing.
    parts_ = op.M > kRowGroup * (threads - 1) ? threads : std::clamp<int64_t>(threads / blocks_, 1, op.M / kRows);
  }

  int64_t scratch_floats() const { return threads_ * thread_floats(); }

  void run(const Frame& frame) const {
    for_each_task(parts_ * blocks_, threads_, [&](int64_t task, int thread) {
      const int64_t column = task % blocks_ * width_;
      run_block(frame, share(op_.M, task / blocks_, parts_), column, std::min(width_, op_.N - column),
                static_cast<float*>(frame.scratch) + thread * thread_floats());
    });
  }

 private:
  int64_t thread_floats() const { return spaced(whole_lines(op_.K * (width_ + kRowGroup))); }

  void run_block(const Frame& frame, Range rows, int64_t column, int64_t width, float* space) const {
    const int64_t N = op_.N, depth = op_.K, *const a_strides = op_.a.strides, *const b_strides = op_.b.strides;
    const float *a = frame.data<float>(op_.a), *b = frame.data<float>(op_.b) + column * b_strides[2];
    float *const c = frame.data<float>(op_.c), *const packed_b = space, *const packed_a = space + depth * width_;
    for (int64_t j = 0; j < width; j += kPanel)
      pack_panel(b + j * b_strides[2], b_strides[1], b_strides[2], depth, std::min<int64_t>(kPanel, width - j),
                 packed_b + j * depth);

    int64_t a_rows[kRows], c_rows[kRows];
    for (int i = 0; i < kRows; ++i) a_rows[i] = i, c_rows[i] = i * N;
    Tile tile;
    tile.a_rows = a_rows, tile.c_rows = c_rows, tile.length = depth;
    const int64_t step = std::min<int64_t>(16, ceil_div(width, depth)), panels = ceil_div(width, kPanel);

    for (int64_t row = rows.begin; row < rows.end; row += kRows) {
      const int64_t in_group = (row - rows.begin) % kRowGroup, count = std::min<int64_t>(kRows, rows.end - row);
      if (in_group == 0) {
        const int64_t group = std::min<int64_t>(kRowGroup, rows.end - row);
        pack_panel(a + row * a_strides[1], a_strides[2], a_strides[1], depth, group, packed_a);
        tile.a_step = whole_vectors(group);
      }
      tile.a = packed_a + in_group;
      const int64_t wanted = std::min<int64_t>(kRows, rows.end - row - count);
      const auto next_row = [&](int64_t i) { return Stream{c + (row + count + i) * N + column, step}; };
      for (int64_t panel = 0, fetched = 0; panel < panels; ++panel) {
        const int64_t j = panel * kPanel;
        tile.columns = std::min<int64_t>(kPanel, width - j);
        tile.b = packed_b + j * depth, tile.b_step = whole_vectors(tile.columns), tile.c = c + row * N + column + j;
        const int64_t due = ceil_div(wanted * (panel + 1), panels);
        if (fetched < due && tile.b_step == kPanel) {
          tile.streams[0] = tile.streams[1] = next_row(fetched++);
          if (fetched < due) tile.streams[1] = next_row(fetched++);
          streaming_tile_kernel(count)(tile);
        } else {
          tile_kernel(count, vectors_for(tile.columns))(tile);
        }
      }
    }
  }

  MatmulCall op_;
  int threads_;
  int64_t width_, blocks_, parts_;
};

}  // namespace

Launch prepare_shallow_matmul(Call& call, const MatmulCall& op) {
  if (op.B > 1 || op.K > kDeepest || op.M * op.N < kLeastResult || op.M < kRowGroup || op.N < 4 * kPanel) return {};
  const Shallow shallow(op, call.threads);
  call.scratch_bytes = shallow.scratch_floats() * sizeof(float);
  return [=](const Frame& frame) { shallow.run(frame); };
}

}  // namespace pyconv::PYCONV_TARGET
