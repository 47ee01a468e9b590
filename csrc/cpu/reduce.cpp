// Sees x as [outer][length][inner], reduced along the middle. With inner = 1 each result folds a row; otherwise the
// lanes of a vector run down neighbouring columns. No lane adds more than 32 floats before its sum moves on in a
// double. For `map_sum`, a program computes x as it is read. Limited by memory.
#include <optional>

#include "cpu/map_interpreter.h"
#include "cpu/planes.h"
#include "cpu/reduce_loops.h"
#include "cpu/spacing.h"
#include "cpu/sweep.h"
#include "cpu/vectors.h"

namespace pyconv::PYCONV_TARGET {
namespace {

using namespace reduce_loops;

constexpr int kBlock = 4096;             // elements gathered at once
constexpr int kWidth = 1024;             // results in hand at once
constexpr int64_t kNearCache = 1 << 17;  // elements that a core's own cache surely holds

// How x and y are walked, whatever the type and the operation.
struct Layout {
  Strided<1> x, y;
  int64_t length, inner = 1, outer;

  explicit Layout(const ReduceCall& reduce) : y(reduce.kept.of(1)), length(reduce.reduced.size()) {
    int64_t finest = INT64_MAX;
    for (int d = 0; d < reduce.reduced.rank; ++d) {
      if (reduce.reduced.strides[d][0]) finest = std::min(finest, reduce.reduced.strides[d][0]);
    }
    const Strided<2>& kept = reduce.kept;
    int split = kept.rank;
    while (split > 0 && kept.strides[split - 1][0] && kept.strides[split - 1][0] < finest) inner *= kept.shape[--split];
    if (inner * length < 32) split = kept.rank, inner = 1;  // too little for vectors either way
    outer = kept.size() / inner;
    for (int d = 0; d < split; ++d) x.append(kept.shape[d], kept.strides[d]);
    for (int d = 0; d < reduce.reduced.rank; ++d) x.append(reduce.reduced.shape[d], reduce.reduced.strides[d]);
    for (int d = split; d < kept.rank; ++d) x.append(kept.shape[d], kept.strides[d]);
  }
};

template <class T, ReduceOp op>
class Reducer {
  using Loop = Loops<T, op>;
  using Wide = typename Loop::Wide;
  using Index = typename Loop::Index;

  struct Results {
    Wide values[kWidth];
    int64_t indices[kWidth];

    PYCONV_INLINE Reduction<Wide> get(int i) const { return {values[i], gives_index(op) ? indices[i] : 0}; }
    PYCONV_INLINE void set(int i, Reduction<Wide> result) {
      values[i] = result.value;
      if constexpr (gives_index(op)) indices[i] = result.index;
    }
    PYCONV_INLINE void append(int i, Reduction<Wide> later) {
      Reduction<Wide> result = get(i);
      result.append(op, later);
      set(i, result);
    }
  };

  // One thread's access to x.
  struct Source {
    const Frame& frame;
    std::optional<Interpreter<float>::Cursor> cursor;
  };

 public:
  Reducer(Call& call, const ReduceCall& reduce, const Layout& layout, const MapCall* map = nullptr)
      : x_(reduce.x, layout.x, kDTypeOf<T>),
        y_(reduce.y, layout.y, gives_index(op) ? DType::Int64 : kDTypeOf<Wide>),
        length_(layout.length),
        inner_(layout.inner),
        outer_(layout.outer),
        squares_(reduce.squares) {
    width_ = inner_ > 1 ? std::min<int64_t>(inner_, kWidth) : std::clamp<int64_t>(kBlock / length_, 1, kWidth);
    tiles_ = inner_ > 1 ? outer_ * ceil_div(inner_, width_) : ceil_div(outer_, width_);
    if (map) program_.emplace(*map);
    threads_ = streaming_threads(reduce.x.size() * (map ? ceil_div(program_->cost(), 4) : 1), call.threads);
    const int turns = reduce.x.size() / threads_ > kNearCache ? 4 : 1;  // parts for each thread to sweep over
    parts_ = tiles_ < 4 * threads_ ? std::clamp<int64_t>(length_ / 8, 1, turns * threads_) : 1;
    stretch_ = ceil_div(kStretchBytes, ceil_div(reduce.x.size() * sizeof(T), parts_ * tiles_));
    partial_bytes_ = parts_ > 1 ? parts_ * tiles_ * sizeof(Results) : 0;
    call.scratch_bytes = partial_bytes_ + (map ? threads_ * spaced(program_->workspace()) * sizeof(float) : 0);
    call.keep_denormals = true;
  }

  void operator()(const Frame& frame) const {
    auto* partial = static_cast<Results*>(frame.scratch);
    float* workspaces = static_cast<float*>(frame.scratch) + partial_bytes_ / sizeof(float);
    parallel(threads_, [&](int thread, int threads) {
      Source source{frame, std::nullopt};
      if (program_) source.cursor.emplace(*program_, frame, workspaces + thread * spaced(program_->workspace()));
      Results own;
      sweep(share(parts_ * tiles_, thread, threads), stretch_, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const Range outputs = tile(task % tiles_), along = share(length_, task / tiles_, parts_);
          Results& results = parts_ > 1 ? partial[task] : own;
          inner_ > 1 ? reduce_columns(source, outputs, along, results) : reduce_rows(source, outputs, along, results);
          if (parts_ == 1) write(frame, outputs, results);
        }
      });
    });
    for (int64_t t = 0; t < tiles_ && parts_ > 1; ++t) {
      const Range outputs = tile(t);
      for (int64_t part = 1; part < parts_; ++part) {
        for (int i = 0; i < outputs.end - outputs.begin; ++i) partial[t].append(i, partial[part * tiles_ + t].get(i));
      }
      write(frame, outputs, partial[t]);
    }
  }

 private:
  Range tile(int64_t index) const {
    const int64_t row = inner_ > 1 ? inner_ : outer_, across = ceil_div(row, width_);
    const int64_t start = index / across * row, column = index % across * width_;
    return {start + column, start + std::min(row, column + width_)};
  }

  // Rows of a vector or more are squared on their way into the sum, and all else as it is read.
  bool squares_late(int64_t row_length) const { return op == ReduceOp::kSum && squares_ && row_length >= Loop::kSize; }

  PYCONV_INLINE Reduction<Wide> fold_row(const T* row, int64_t length) const {
    if (squares_late(length)) return {Loop::template row_value<true>(row, int(length)), 0};
    return Loop::row(row, int(length));
  }

  const T* read(Source& source, int64_t begin, int64_t count, T* buffer, int64_t row_length = 0) const {
    if constexpr (std::is_same_v<T, float>) {
      if (program_) return program_->run(*source.cursor, {begin, begin + count}, buffer), buffer;
    }
    const T* values = x_.read(source.frame, begin, count, buffer);
    if (!squares_ || squares_late(row_length)) return values;
    PYCONV_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) buffer[i] = values[i] * values[i];
    return buffer;
  }

  void write(const Frame& frame, Range outputs, const Results& results) const {
    const void* from = gives_index(op) ? static_cast<const void*>(results.indices) : results.values;
    y_.scatter(frame, outputs.begin, outputs.end - outputs.begin, from);
  }

  void reduce_rows(Source& source, Range outputs, Range along, Results& results) const {
    constexpr int kLongest = 4 * kDepth * Loop::kSize;
    alignas(64) T buffer[kBlock];
    const int count = int(outputs.end - outputs.begin);
    if (length_ <= kLongest && parts_ == 1) {
      const T* rows = read(source, outputs.begin * length_, count * length_, buffer, length_);
      if (length_ < Loop::kSize && count >= Loop::kSize) return reduce_short_rows(rows, count, results);
      for (int i = 0; i < count; ++i) results.set(i, fold_row(rows + i * length_, length_));
      return;
    }
    for (int i = 0; i < count; ++i) {
      for (int64_t at = along.begin, size; at < along.end; at += size) {
        const int64_t start = (outputs.begin + i) * length_ + at;
        size = x_.trimmed(start, std::min<int64_t>(kLongest, along.end - at));
        auto piece = fold_row(read(source, start, size, buffer, size), size);
        piece.index += at;
        at == along.begin ? results.set(i, piece) : results.append(i, piece);
      }
    }
  }

  // Rows that do not fill a vector are turned into columns.
  void reduce_short_rows(const T* rows, int count, Results& results) const {
    alignas(64) T columns[kBlock], values[kWidth];
    alignas(64) Index indices[kWidth];
    turn_(rows, columns, {length_, count, 1, length_, count, 1});
    Loop::columns(columns, count, int(length_), count, values, indices);
    for (int i = 0; i < count; ++i) results.set(i, {values[i], gives_index(op) ? indices[i] : 0});
  }

  void reduce_columns(Source& source, Range outputs, Range along, Results& results) const {
    alignas(64) T buffer[kBlock], values[kWidth];
    alignas(64) Index indices[kWidth];
    const int count = int(outputs.end - outputs.begin);
    const int64_t corner = outputs.begin / inner_ * length_ * inner_ + outputs.begin % inner_;
    // A few columns, such as an image's channels, fill the vectors with `side` rows side by side.
    const int side = count == inner_ && count < 2 * kLanes && along.end - along.begin >= 8 * kLanes ? kLanes : 1;
    // Wide rows are streams of their own, and the prefetcher follows only so many.
    const bool in_place = x_.plain() && !squares_ && !program_, apart = !in_place && count < inner_;
    const int deepest = in_place ? (inner_ > 256 ? 8 : kDepth) : std::min(kDepth, kBlock / (side * count));
    for (int64_t at = along.begin; at < along.end;) {
      const int group = int(std::min<int64_t>(side, along.end - at)), width = group * count;
      const int rows = int(std::min<int64_t>(deepest, (along.end - at) / group));
      const T* top = apart ? buffer : read(source, corner + at * inner_, rows * width, buffer);
      for (int row = 0; apart && row < rows; ++row) {
        T* line = buffer + row * width;
        if (const T* found = read(source, corner + (at + row) * inner_, width, line); found != line)
          std::copy_n(found, width, line);
      }
      Loop::columns(top, apart ? width : group * inner_, rows, width, values, indices);
      const auto piece = [&](int i) {
        return Reduction<Wide>{values[i], gives_index(op) ? at + indices[i] * group : 0};
      };
      if (at == along.begin) {
        for (int i = 0; i < width; ++i) results.set(i, piece(i));
      } else {
        for (int i = 0; i < width; ++i) results.append(i, piece(i));
      }
      at += rows * group;
    }
    for (int row = 1; row < side; ++row) {
      for (int i = 0; i < count; ++i) {
        Reduction<Wide> first = results.get(i), later = results.get(row * count + i);
        later.index += row;
        if (gives_index(op) && later.index < first.index) std::swap(first, later);
        first.append(op, later);
        results.set(i, first);
      }
    }
  }

  Sequence x_, y_;
  std::optional<Interpreter<float>> program_;
  PlaneCopier turn_{kDTypeOf<T>, kDTypeOf<T>};
  int64_t length_, inner_, outer_;
  bool squares_;
  int64_t width_, tiles_;  // a tile is `width_` neighbouring results
  int64_t parts_;          // of the length, when there are too few tiles to go round
  int64_t stretch_;        // tasks
  int64_t partial_bytes_;
  int threads_;
};

template <class T>
Launch prepare_typed(Call& call, const ReduceCall& reduce) {
  const Layout layout(reduce);
  if (reduce.op == ReduceOp::kSum) return Reducer<T, ReduceOp::kSum>(call, reduce, layout);
  if (reduce.op == ReduceOp::kMax) return Reducer<T, ReduceOp::kMax>(call, reduce, layout);
  if (reduce.op == ReduceOp::kMin) return Reducer<T, ReduceOp::kMin>(call, reduce, layout);
  if constexpr (std::is_same_v<T, float>) {
    if (reduce.op == ReduceOp::kArgMax) return Reducer<T, ReduceOp::kArgMax>(call, reduce, layout);
    if (reduce.op == ReduceOp::kArgMin) return Reducer<T, ReduceOp::kArgMin>(call, reduce, layout);
  } else {
    if (reduce.op == ReduceOp::kProd) return Reducer<T, ReduceOp::kProd>(call, reduce, layout);
  }
  return {};
}

Launch prepare_reduce(Call& call) {
  const ReduceCall reduce(call);
  // float holds every value of 16 bits, and the sum of as many bytes as a loop takes. But a part of a
  // product may overflow it where the whole does not.
  const int size = itemsize(reduce.x.dtype);
  const bool fits = reduce.x.dtype == DType::Float32 || size == 1 ||
                    (size == 2 && (reduce.op != ReduceOp::kSum || is_floating(reduce.x.dtype)));
  if (fits && reduce.op != ReduceOp::kProd) return prepare_typed<float>(call, reduce);
  return reduce.floating() ? prepare_typed<double>(call, reduce) : prepare_typed<int64_t>(call, reduce);
}

// The map's result, which is never stored, counts as row-major.
Launch prepare_map_sum(Call& call) {
  Operand x = call.tensor("in0");
  x.dtype = DType::Float32;
  for (int64_t d = x.rank - 1, stride = 1; d >= 0; stride *= x.shape[d--]) x.strides[d] = stride;
  Call whole = call;
  whole.tensors["x"] = whole.tensors["out0"] = x;
  whole.attributes["op"] = std::string("sum");
  const MapCall map(whole);
  const ReduceCall reduce(whole);
  const Layout layout(reduce);
  call.require(map.compute == DType::Float32 && map.program.outputs == 1, "expected one result, in float32");
  call.require(layout.x.rank <= 1, "the summed dimensions must be neighbours, with 32 elements or more");
  return Reducer<float, ReduceOp::kSum>(call, reduce, layout, &map);
}

}  // namespace

PYCONV_KERNEL(map_sum, prepare_map_sum);
PYCONV_KERNEL(reduce, prepare_reduce);

}  // namespace pyconv::PYCONV_TARGET
