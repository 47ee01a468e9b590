// Matrix products of any strides, on the micro-kernel.
//
// Only the right operand is packed, a block at a time into each thread's L2 cache; the left is read in place. A product
// is therefore computed transposed when that packs less or fills the vectors better, which is how a linear layer's
// forward pass streams its weight once, with no packing pass. Where the large operand must be the right one, its next
// block is prefetched by the tiles. The limit is the rate of multiply-adds, or memory below about 32 rows.
#include <numeric>

#include "cpu/epilogue.h"
#include "cpu/matmul_dot.h"
#include "cpu/matmul_double.h"
#include "cpu/matmul_shallow.h"
#include "cpu/pack.h"
#include "cpu/tasks.h"
#include "math/matmul_call.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int64_t kBlockFloats = 96 << 10;    // of packed B
constexpr int64_t kStreamFloats = 32 << 10;   // the same, where the cache also holds the next block
constexpr int64_t kRowGroup = 48;             // rows that visit all panels of a block together
constexpr int64_t kStreamRows = 256;          // up to here, B's way from memory counts
constexpr int64_t kInPlaceRows = 12;          // up to here, packing B does not pay
constexpr int64_t kDotRows = 3 * kLanes / 4;  // up to here, a side is too thin to fill a vector

struct Strides {
  int64_t batch, outer, depth;
};

// (rows, depth) times (depth, columns): a times b, or b transposed times a transposed.
struct Product {
  bool transposed;
  int64_t rows, columns, depth;
  Strides left, right;

  Product(const MatmulCall& op, bool transposed)
      : transposed(transposed),
        rows(op.M),
        columns(op.N),
        depth(op.K),
        left{op.a.strides[0], op.M > 1 ? op.a.strides[1] : 1, op.K > 1 ? op.a.strides[2] : 1},
        right{op.b.strides[0], op.N > 1 ? op.b.strides[2] : 1, op.K > 1 ? op.b.strides[1] : 1} {
    if (transposed) std::swap(rows, columns), std::swap(left, right);
  }

  // Roughly, in cycles.
  double cost() const {
    const double vectors = vectors_for(columns);
    const double pack = right.outer == 1 ? 2 : right.depth == 1 ? 8 : 32;
    return depth * vectors * (0.5 * rows + pack) + (left.depth == 1 ? 0 : 0.25 * rows * depth) +
           (transposed ? 6 * rows * vectors : 0);
  }
};

struct Data {
  const float *left, *right, *bias;
  float* c;
};

// Rows of the right operand that are still to be prefetched.
struct Rows {
  const float* next = nullptr;
  int64_t left = 0, stride = 0;

  const float* take() { return left-- > 0 ? std::exchange(next, next + stride) : next; }
};

void add_bias_and_activate(const float* bias, const Activation& activation, float* c, int64_t rows, int64_t columns,
                           int64_t stride) {
  for (int64_t row = 0; bias && row < rows; ++row) add_floats(bias, c + row * stride, columns);
  if (activation.kind != Activation::kNone) activate_rows(activation, c, rows, columns, stride);
}

class Tiled {
 public:
  Tiled(const Product& product, int64_t batch, const Activation& activation, int threads)
      : p_(product), batch_(batch), activation_(activation), threads_(threads) {
    split_work();
    const int64_t rows = ceil_div(p_.rows, row_parts_),
                  columns = ceil_div(vectors_for(p_.columns), column_parts_) * kLanes;
    in_place_ = rows <= kInPlaceRows && p_.right.outer == 1 && p_.columns % kLanes == 0;
    streams_ = !in_place_ && rows <= kStreamRows && p_.right.outer == 1 && p_.depth * columns > kBlockFloats;
    // A block that comes from memory is wide and shallow, since memory is fastest in long rows.
    const int64_t floats = streams_ || in_place_ ? kStreamFloats : kBlockFloats;
    const int64_t widest = std::max<int64_t>(in_place_  ? 1024
                                             : streams_ ? 512
                                                        : 256,
                                             floats / p_.depth / kPanel * kPanel);
    block_columns_ = std::min(columns, round_up(ceil_div(columns, ceil_div(columns, widest)), kPanel));
    // A left operand that runs along the depth wants long rows for the same reason.
    const int64_t fitting = std::min(floats / block_columns_, p_.left.depth == 1 && !streams_ ? floats : kLongestSum);
    const int64_t deepest = std::max(fitting, ceil_div(p_.depth, kLongestSum));
    block_depth_ = ceil_div(p_.depth, ceil_div(p_.depth, deepest));
    packs_left_ = p_.left.outer == 1 && p_.left.depth > kRowGroup && block_columns_ > kPanel && rows > kLanes;
    result_floats_ = p_.transposed ? whole_lines(rows * block_columns_) : 0;
  }

  int64_t scratch_floats() const { return threads_ * thread_floats(); }

  void run(const Data& data, float* scratch) const {
    for_each_task(batch_ * row_parts_ * column_parts_, threads_, [&](int64_t task, int thread) {
      const int64_t item = task / (row_parts_ * column_parts_);
      const Data own = {data.left + item * p_.left.batch, data.right + item * p_.right.batch, data.bias,
                        data.c + item * p_.rows * p_.columns};
      const Range rows = share(p_.rows, task / column_parts_ % row_parts_, row_parts_);
      const Range vectors = share(vectors_for(p_.columns), task % column_parts_, column_parts_);
      const int64_t end = std::min(p_.columns, vectors.end * kLanes);
      for (int64_t column = vectors.begin * kLanes; column < end; column += block_columns_)
        run_columns(own, rows, {column, std::min(end, column + block_columns_)}, end,
                    scratch + thread * thread_floats());
    });
  }

 private:
  // Each task packs its own columns, so rows are split only as far as that pays.
  void split_work() {
    // Rows are how the layers before and after share out their work, which keeps a small result in one core's cache.
    const int64_t packing_rows = p_.depth * p_.columns <= kBlockFloats && p_.rows >= 32 * threads_ ? 0 : 16;
    constexpr int64_t kReadingColumns = 8, kMostTransposedRows = 4096;
    const int64_t wanted = batch_ >= 4 * threads_ ? 1 : threads_ / std::gcd<int64_t>(batch_, threads_);
    const int64_t vectors = vectors_for(p_.columns);
    const auto cost = [&](int64_t row_parts, int64_t column_parts) {
      return (ceil_div(p_.rows, row_parts) + packing_rows) *
             (ceil_div(vectors, column_parts) * kLanes + kReadingColumns);
    };
    for (int64_t row_parts = 1; row_parts <= std::min(wanted, p_.rows); ++row_parts) {
      const int64_t column_parts = std::min(vectors, wanted / row_parts);
      if (cost(row_parts, column_parts) < cost(row_parts_, column_parts_))
        row_parts_ = row_parts, column_parts_ = column_parts;
    }
    if (p_.transposed) row_parts_ *= ceil_div(p_.rows, row_parts_ * kMostTransposedRows);
  }

  int64_t packed_floats() const { return whole_lines(block_depth_ * block_columns_); }
  int64_t thread_floats() const {
    return spaced(packed_floats() + result_floats_ + (packs_left_ ? block_depth_ * kRowGroup : 0));
  }

  // The block after the one at (k, columns), in a task whose columns stop at `last`.
  Rows next_block(const float* right, int64_t k, Range columns, int64_t last) const {
    if ((k += block_depth_) >= p_.depth) k = 0, columns = {columns.end, std::min(last, columns.end + block_columns_)};
    if (!streams_ || columns.begin == last) return {};
    return {right + k * p_.right.depth + columns.begin, std::min(block_depth_, p_.depth - k), p_.right.depth};
  }

  void run_columns(const Data& data, Range rows, Range columns, int64_t last, float* space) const {
    float *const packed = space, *const result = packed + packed_floats(), *const packed_left = result + result_floats_;
    const int64_t height = rows.end - rows.begin, width = columns.end - columns.begin;
    float* const c = p_.transposed ? result : data.c + rows.begin * p_.columns + columns.begin;
    const int64_t c_row = p_.transposed ? block_columns_ : p_.columns;
    const int64_t vectors = vectors_for(width), panels = ceil_div(vectors, kTileVectors);
    const auto panel_start = [&](int64_t panel) { return std::min(width, split_at(vectors, panel, panels) * kLanes); };
    const Epilogue epilogue(activation_);

    int64_t a_rows[kMaxTileRows], c_rows[kMaxTileRows];
    for (int i = 0; i < kMaxTileRows; ++i) a_rows[i] = i * p_.left.outer, c_rows[i] = i * c_row;
    Tile tile;
    Lookahead none;
    tile.a_rows = a_rows, tile.c_rows = c_rows;

    for (int64_t k = 0; k < p_.depth; k += block_depth_) {
      const int64_t depth = tile.length = std::min(block_depth_, p_.depth - k);
      const bool finishes = k + depth == p_.depth && !p_.transposed;
      if (finishes) epilogue.set_clamp(tile);
      const float* right = data.right + k * p_.right.depth + columns.begin * p_.right.outer;
      Rows ahead = next_block(data.right, k, columns, last);
      const bool two_streams = panels * ceil_div(height, tile_rows(kTileVectors)) < ahead.left;

      for (int64_t first = 0, count; first < height; first += count) {
        count = streams_ && !packs_left_ ? height : next_tile_rows(height - first, kRowGroup);
        const float* left = data.left + (rows.begin + first) * p_.left.outer + k * p_.left.depth;
        tile.a_step = p_.left.depth;
        if (packs_left_) {
          pack_panel(left, p_.left.depth, 1, depth, count, packed_left);
          left = packed_left, tile.a_step = whole_vectors(count);
        }
        for (int64_t panel = 0; panel < panels; ++panel) {
          const int64_t column = panel_start(panel);
          tile.columns = panel_start(panel + 1) - column;
          tile.b = right + column * p_.right.outer, tile.b_step = p_.right.depth;
          if (!in_place_) {
            // A panel that is used only once stays in the L1 cache.
            float* const place = count == height ? packed : packed + column * depth;
            if (first == 0) pack_panel(tile.b, p_.right.depth, p_.right.outer, depth, tile.columns, place);
            tile.b = place, tile.b_step = whole_vectors(tile.columns);
          }
          if (finishes && data.bias) tile.bias = data.bias + columns.begin + column;
          const int tile_vectors = vectors_for(tile.columns);
          for (int64_t row = 0, tall; row < count; row += tall) {
            tall = next_tile_rows(count - row, tile_rows(tile_vectors));
            tile.a = left + row * p_.left.outer, tile.c = c + (first + row) * c_row + column;
            tile.addend = k ? tile.c : nullptr;
            if (ahead.left > 0 && tile_vectors == kTileVectors) {
              tile.streams[0] = tile.streams[1] = {ahead.take(), ceil_div(width, depth)};
              if (two_streams) tile.streams[1].at = ahead.take();
              streaming_tile_kernel(tall)(tile);
            } else if (depth <= kLongestSum) {
              tile_kernel(tall, tile_vectors)(tile);
            } else {
              multiply_rows(tile, tall, none);
            }
          }
        }
        if (finishes) epilogue.activate(c + first * c_row, count, width, c_row);
      }
    }

    if (!p_.transposed) return;
    float* const target = data.c + columns.begin * p_.rows + rows.begin;
    transpose_matrix(result, c_row, target, p_.rows, width, height, false);
    add_bias_and_activate(data.bias ? data.bias + rows.begin : nullptr, activation_, target, width, height, p_.rows);
  }

  Product p_;
  int64_t batch_;
  Activation activation_;
  int threads_;
  int64_t row_parts_ = 1, column_parts_ = 1, block_columns_, block_depth_, result_floats_;
  bool streams_, in_place_, packs_left_;
};

// The product's rows are the tall side.
Launch prepare_dots(const MatmulCall& op, const Product& p, const Activation& activation, int threads) {
  const int64_t parts = std::min<int64_t>(ceil_div(p.rows, 4), ceil_div(threads, op.B));
  return [=](const Frame& frame) {
    const float *left = frame.data<float>(p.transposed ? op.b : op.a), *bias = frame.data<float>(op.bias);
    const float* right = frame.data<float>(p.transposed ? op.a : op.b);
    for_each_task(op.B * parts, threads, [&](int64_t task, int) {
      const int64_t item = task / parts, c_tall = p.transposed ? 1 : op.N, c_thin = p.transposed ? op.N : 1;
      const Range rows = share(p.rows, task % parts, parts);
      const int64_t count = rows.end - rows.begin;
      float* c = frame.data<float>(op.c) + item * op.M * op.N + rows.begin * c_tall;
      multiply_dots({left + item * p.left.batch + rows.begin * p.left.outer, count, p.left.outer, c_tall},
                    {right + item * p.right.batch, p.columns, p.right.outer, c_thin}, p.depth, c);
      if (p.transposed) {
        add_bias_and_activate(bias ? bias + rows.begin : nullptr, activation, c, op.M, count, op.N);
      } else {
        add_bias_and_activate(bias, activation, c, count, op.N, op.N);
      }
    });
  };
}

bool splits_depth(const MatmulCall& op, int threads) {
  const bool small_result = op.M * op.N <= 128 * 128 && op.K >= 64 * (op.M + op.N);
  return op.K > kMaxDepth || (threads > 1 && op.K >= 8192 * threads && small_result);
}

Launch prepare_matmul(Call& call);

// A small result from a great depth: pieces of the depth are multiplied as a batch, and then added up in order.
Launch prepare_pieces(Call& call, const MatmulCall& op, const Activation& activation) {
  const int64_t pieces = round_up(ceil_div(op.K, kMaxDepth / 8), call.threads), length = op.K / pieces;
  const int64_t floats = op.M * op.N, rest = op.K - pieces * length, sum_floats = whole_lines((pieces + 1) * floats);
  // Slots 0 to 2 are a, b and the sums.
  const auto prepare = [&](int64_t first, int64_t count, int64_t depth) {
    const auto at = [](int64_t elements) { return elements * int64_t(sizeof(float)); };
    const int64_t *a = op.a.strides, *b = op.b.strides;
    Call part;
    part.kernel = call.kernel, part.threads = call.threads;
    part.tensors = {
        {"a", {0, DType::Float32, 3, at(first * length * a[2]), {count, op.M, depth}, {length * a[2], a[1], a[2]}}},
        {"b", {1, DType::Float32, 3, at(first * length * b[1]), {count, depth, op.N}, {length * b[1], b[1], b[2]}}},
        {"c", {2, DType::Float32, 3, at(first * floats), {count, op.M, op.N}, {floats, op.N, 1}}}};
    const Launch launch = prepare_matmul(part);
    call.scratch_bytes = std::max(call.scratch_bytes, at(sum_floats) + part.scratch_bytes);
    return launch;
  };
  const Launch whole = prepare(0, pieces, length), last = rest ? prepare(pieces, 1, rest) : Launch();
  return [=](const Frame& frame) {
    float *const sums = static_cast<float*>(frame.scratch), *const c = frame.data<float>(op.c);
    void* const slots[] = {frame.data<float>(op.a), frame.data<float>(op.b), sums};
    Frame own = frame;
    own.slots = slots, own.scratch = sums + sum_floats;
    whole(own);
    if (last) last(own);
    parallel_for(op.M, 1 + 8192 / (pieces * op.N), [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * op.N; at < end * op.N; at += op.N) {
        copy_floats(sums + at, c + at, op.N);
        for (int64_t i = 1; i < pieces + (rest > 0); ++i) add_floats(sums + i * floats + at, c + at, op.N);
        add_bias_and_activate(frame.data<float>(op.bias), activation, c + at, 1, op.N, op.N);
      }
    });
  };
}

Launch prepare_matmul(Call& call) {
  const MatmulCall op(call);
  const Activation activation = parse_activation(call);
  if (op.c.dtype == DType::Float64) return prepare_double_matmul(call, op, activation);
  if (op.B == 1 && splits_depth(op, call.threads)) return prepare_pieces(call, op, activation);
  if (op.K > kMaxDepth) return {};
  if (!op.bias && activation.kind == Activation::kNone)
    if (Launch shallow = prepare_shallow_matmul(call, op)) return shallow;
  // Reading an element takes about as long as 16 multiply-adds.
  const int threads = threads_for(call, double(op.B) * op.K * (op.M * op.N + 16 * (op.M + op.N)));
  const Product plain(op, false), flipped(op, true);
  if (plain.left.depth == 1 && plain.right.depth == 1 && std::min(op.M, op.N) <= kDotRows &&
      op.K >= 16 * std::min(op.M, op.N))
    return prepare_dots(op, op.M < op.N ? flipped : plain, activation, threads);

  const Product& product = flipped.cost() < plain.cost() ? flipped : plain;
  const Tiled tiled(product, op.B, activation, threads);
  call.scratch_bytes = tiled.scratch_floats() * sizeof(float);
  const Operand &left = product.transposed ? op.b : op.a, &right = product.transposed ? op.a : op.b;
  return [=](const Frame& frame) {
    tiled.run({frame.data<float>(left), frame.data<float>(right), frame.data<float>(op.bias), frame.data<float>(op.c)},
              static_cast<float*>(frame.scratch));
  };
}

}  // namespace

PYCONV_KERNEL(matmul, prepare_matmul);

}  // namespace pyconv::PYCONV_TARGET
