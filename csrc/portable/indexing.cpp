// `gather` and `scatter`: one walk over a plain tensor and the elements of another that its indices pick.
// Elements that may land on one place are taken in order by one thread, so no atomics are needed and runs repeat.
// Rows under a single index move by memcpy.
#include <algorithm>
#include <string>

#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int kMaxIndices = 6;
enum Walked { kPlain, kPicked, kFirstIndex, kWalked = kFirstIndex + kMaxIndices };

// One dimension of the walk, and how much of it one for_each call takes.
struct IndexSpan {
  int64_t length = 1, run = 1;
  int64_t strides[kWalked] = {};

  PYCONV_SHARED int64_t runs() const { return count_runs(length, run); }
};

struct IndexWalk {
  Strided<kWalked> apart, in_order;  // the dimensions outside the two spans
  IndexSpan rows, columns;
  int indices = 0;
  int64_t extent[kMaxIndices] = {}, step[kMaxIndices] = {};  // of the dimension that each index picks from
  int changing = 0, last_changing = 0;                       // how many indices change along a row, and the last one
  bool wraps = false, faults = true;
};

struct IndexCall {
  Operand plain, picked, index[kMaxIndices];
  IndexWalk walk;

  IndexCall(Call& call, const char* plain_name, const char* picked_name, bool collides)
      : plain(call.tensor(plain_name)), picked(call.tensor(picked_name)) {
    const auto &dims = call.integers("dims"), &axes = call.integers("axes");
    call.require(plain.dtype == picked.dtype, "the dtypes differ");
    call.require(!dims.empty() && dims.size() <= kMaxIndices, "expected 1 to 6 indices");
    call.require(int(axes.size()) == plain.rank, "axes must have an entry for each dimension");
    unsigned claimed = 0;
    const auto claim = [&](int64_t dim) {
      call.require(dim >= 0 && dim < picked.rank && !(claimed >> dim & 1),
                   "dims and axes must name distinct dimensions");
      claimed |= 1u << dim;
    };
    for (const int64_t dim : dims) {
      claim(dim);
      const int k = walk.indices++;
      index[k] = call.tensor("index" + std::to_string(k));
      call.require(index[k].dtype == DType::Int64 && index[k].same_shape(plain),
                   "an index has the wrong dtype or shape");
      walk.extent[k] = picked.shape[dim];
      walk.step[k] = picked.strides[dim];
    }
    for (int d = 0; d < plain.rank; ++d) {
      if (axes[d] < 0) continue;
      claim(axes[d]);
      call.require(plain.shape[d] <= picked.shape[axes[d]], "an axis is too long");
    }
    walk.wraps = call.integer("wrap");
    call.may_fault = walk.faults = !call.integer("trusted");
    split_dimensions(axes, collides);
  }

  // Follows the memory of the picked tensor.
  void split_dimensions(const std::vector<int64_t>& axes, bool collides) {
    const int64_t finest = *std::min_element(walk.step, walk.step + walk.indices);
    const auto stride = [&](int d) { return axes[d] < 0 ? finest : picked.strides[axes[d]]; };
    std::vector<int> order;
    for (int d = 0; d < plain.rank; ++d) {
      if (plain.shape[d] > 1) order.push_back(d);
    }
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return stride(a) > stride(b); });
    Strided<kWalked>* last = nullptr;
    for (const int d : order) {
      int64_t steps[kWalked] = {plain.strides[d], axes[d] < 0 ? 0 : stride(d)};
      for (int k = 0; k < walk.indices; ++k) steps[kFirstIndex + k] = index[k].strides[d];
      last = collides && axes[d] < 0 ? &walk.in_order : &walk.apart;
      last->append(plain.shape[d], steps);
    }
    if (last) walk.columns = take_innermost(*last, kRunLength);
    walk.rows =
        take_innermost(walk.in_order.rank ? walk.in_order : walk.apart, count_runs(kRunLength, walk.columns.run));
    for (int k = 0; k < walk.indices; ++k) {
      if (walk.columns.strides[kFirstIndex + k]) ++walk.changing, walk.last_changing = k;
    }
  }

  IndexSpan take_innermost(Strided<kWalked>& dimensions, int64_t run) const {
    if (!dimensions.rank) return {};
    const int64_t length = dimensions.shape[--dimensions.rank];
    IndexSpan span{length, &dimensions == &walk.in_order ? length : at_most(length, run)};
    std::copy_n(dimensions.strides[dimensions.rank], int(kWalked), span.strides);
    return span;
  }
};

enum class Transfer { kGather, kScatter, kAdd };

template <class T, Transfer kTransfer>
struct IndexBody {
  IndexWalk walk;
  Frame frame;
  T *plain, *picked;
  const int64_t* index[kMaxIndices];

  PYCONV_SHARED void operator()(int64_t item) const {
    const IndexSpan &rows = walk.rows, &columns = walk.columns;
    const int64_t left = item % columns.runs() * columns.run, top = item / columns.runs() % rows.runs() * rows.run;
    const int64_t width = at_most(columns.run, columns.length - left), bottom = at_most(top + rows.run, rows.length);
    const auto start = walk.apart.offsets(item / columns.runs() / rows.runs());
    for (int64_t turn = 0, turns = walk.in_order.size(); turn < turns; ++turn) {
      auto at = walk.in_order.offsets(turn);
      for (int t = 0; t < kWalked; ++t) at.of[t] += start[t] + top * rows.strides[t] + left * columns.strides[t];
      for (int64_t row = top; row < bottom; ++row) {
        move_row(at, width);
        for (int t = 0; t < kWalked; ++t) at.of[t] += rows.strides[t];
      }
    }
  }

  // The position that an index names, or -1 for a bad one.
  PYCONV_SHARED PYCONV_INLINE int64_t position(int64_t given, int64_t extent) const {
    if (__builtin_expect(uint64_t(given) < uint64_t(extent), 1)) return given;
    if (walk.wraps && given < 0 && given >= -extent) return given + extent;
    if (walk.faults) raise_fault(frame, given, extent);
    return -1;
  }

  // Where in the picked tensor a column lies by all indices but `except`; negative for a bad index.
  PYCONV_SHARED PYCONV_INLINE int64_t locate(const Offsets<kWalked>& at, int64_t column, int except = -1) const {
    int64_t offset = at[kPicked] + column * walk.columns.strides[kPicked];
    for (int k = 0; k < walk.indices; ++k) {
      if (k == except) continue;
      const int64_t given = index[k][at[kFirstIndex + k] + column * walk.columns.strides[kFirstIndex + k]];
      const int64_t found = position(given, walk.extent[k]);
      if (found < 0) return -1;
      offset += found * walk.step[k];
    }
    return offset;
  }

  PYCONV_SHARED static void move(T& plain_element, T& picked_element) {
    if (kTransfer == Transfer::kGather) plain_element = picked_element;
    if (kTransfer == Transfer::kScatter) picked_element = plain_element;
    if (kTransfer == Transfer::kAdd) picked_element += plain_element;
  }

  PYCONV_SHARED PYCONV_INLINE void move_row(const Offsets<kWalked>& at, int64_t width) const {
    const int64_t plain_step = walk.columns.strides[kPlain], picked_step = walk.columns.strides[kPicked];
    T* plain_row = plain + at[kPlain];
    if (walk.changing > 1) {
      for (int64_t i = 0; i < width; ++i) {
        const int64_t offset = locate(at, i);
        if (offset >= 0) move(plain_row[i * plain_step], picked[offset]);
      }
      return;
    }
    const int k = walk.changing ? walk.last_changing : -1;
    const int64_t offset = locate(at, 0, k);
    if (offset < 0) return;
    T* picked_row = picked + offset;
    if (walk.changing) {
      const int64_t* given = index[k] + at[kFirstIndex + k];
      const int64_t given_step = walk.columns.strides[kFirstIndex + k], extent = walk.extent[k], step = walk.step[k];
      int64_t i = 0;
      if (given_step == 1 && plain_step == 1 && step == 1 && !picked_step) {  // along the rows, as it mostly is
#ifndef __CUDACC__
#pragma GCC unroll 8
#endif
        for (; i < width; ++i) {
          if (uint64_t(given[i]) >= uint64_t(extent)) break;
          move(plain_row[i], picked_row[given[i]]);
        }
      }
      for (; i < width; ++i) {
        const int64_t found = position(given[i * given_step], extent);
        if (found >= 0) move(plain_row[i * plain_step], picked_row[i * picked_step + found * step]);
      }
    } else if (kTransfer != Transfer::kAdd && width > 8 && plain_step == 1 && picked_step == 1) {
      const bool gathers = kTransfer == Transfer::kGather;
      memcpy(gathers ? plain_row : picked_row, gathers ? picked_row : plain_row, width * sizeof(T));
    } else {
      for (int64_t i = 0; i < width; ++i) move(plain_row[i * plain_step], picked_row[i * picked_step]);
    }
  }
};

template <class T, Transfer kTransfer>
Launch prepare_transfer(const IndexCall& call) {
  return [call](const Frame& frame) {
    const IndexWalk& walk = call.walk;
    IndexBody<T, kTransfer> body{walk, frame, frame.data<T>(call.plain), frame.data<T>(call.picked), {}};
    for (int k = 0; k < walk.indices; ++k) body.index[k] = frame.data<int64_t>(call.index[k]);
    for_each(frame, walk.apart.size() * walk.rows.runs() * walk.columns.runs(), body,
             walk.in_order.size() * walk.rows.run * walk.columns.run / 4);
  };
}

Launch prepare_gather(Call& call) {
  const IndexCall checked(call, "y", "x", false);
  return dispatch_bits(checked.plain.dtype,
                       [&](auto zero) { return prepare_transfer<decltype(zero), Transfer::kGather>(checked); });
}

Launch prepare_scatter(Call& call) {
  const IndexCall checked(call, "source", "y", !call.integer("unique"));
  const DType dtype = checked.plain.dtype;
  if (!call.integer("accumulate")) {
    return dispatch_bits(dtype,
                         [&](auto zero) { return prepare_transfer<decltype(zero), Transfer::kScatter>(checked); });
  }
  if (dtype == DType::Int64) return prepare_transfer<uint64_t, Transfer::kAdd>(checked);
  return dispatch_float(call, dtype,
                        [&](auto zero) { return prepare_transfer<decltype(zero), Transfer::kAdd>(checked); });
}

}  // namespace

PYCONV_KERNEL(gather, prepare_gather);
PYCONV_KERNEL(scatter, prepare_scatter);

}  // namespace pyconv::PYCONV_TARGET
