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

struct IndexWalk {
  Strided<kWalked> apart, in_order;  // without the innermost dimension
  int64_t length = 1, run = 1;       // of the innermost dimension, and of one call's part of it
  int64_t inner[kWalked] = {};
  int indices = 0;
  int64_t extent[kMaxIndices] = {}, step[kMaxIndices] = {};  // of the dimension that each index picks from
  bool whole_rows = true;                                    // no index changes along the innermost dimension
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
    if (!last) return;
    const int innermost = --last->rank;
    walk.length = last->shape[innermost];
    walk.run = last == &walk.in_order ? walk.length : at_most(walk.length, kRunLength);
    std::copy_n(last->strides[innermost], int(kWalked), walk.inner);
    walk.whole_rows = std::all_of(walk.inner + kFirstIndex, walk.inner + kWalked, [](int64_t step) { return !step; });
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
    const int64_t runs = count_runs(walk.length, walk.run), begin = item % runs * walk.run;
    const int64_t count = at_most(walk.run, walk.length - begin), turns = walk.in_order.size();
    const auto start = walk.apart.offsets(item / runs);
    for (int64_t turn = 0; turn < turns; ++turn) {
      auto at = walk.in_order.offsets(turn);
      for (int t = 0; t < kWalked; ++t) at.of[t] += start[t] + begin * walk.inner[t];
      if (walk.whole_rows) {
        move_row(at, count);
      } else if (walk.indices == 1) {
        move_elements(at, count, 1);
      } else {
        move_elements(at, count, walk.indices);
      }
    }
  }

  // The offset that the indices of the i-th element from `at` pick, or -1 for a bad index.
  PYCONV_SHARED PYCONV_INLINE int64_t pick(const Offsets<kWalked>& at, int64_t i, int indices) const {
    int64_t offset = at[kPicked] + i * walk.inner[kPicked];
    for (int k = 0; k < indices; ++k) {
      const int64_t given = index[k][at[kFirstIndex + k] + i * walk.inner[kFirstIndex + k]];
      const int64_t position = given < 0 && walk.wraps ? given + walk.extent[k] : given;
      if (uint64_t(position) >= uint64_t(walk.extent[k])) {
        if (walk.faults) raise_fault(frame, given, walk.extent[k]);
        return -1;
      }
      offset += position * walk.step[k];
    }
    return offset;
  }

  PYCONV_SHARED static void move(T& plain_element, T& picked_element) {
    if (kTransfer == Transfer::kGather) plain_element = picked_element;
    if (kTransfer == Transfer::kScatter) picked_element = plain_element;
    if (kTransfer == Transfer::kAdd) picked_element += plain_element;
  }

  PYCONV_SHARED PYCONV_INLINE void move_elements(const Offsets<kWalked>& at, int64_t count, int indices) const {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = pick(at, i, indices);
      if (offset >= 0) move(plain[at[kPlain] + i * walk.inner[kPlain]], picked[offset]);
    }
  }

  PYCONV_SHARED void move_row(const Offsets<kWalked>& at, int64_t count) const {
    const int64_t offset = pick(at, 0, walk.indices), plain_step = walk.inner[kPlain],
                  picked_step = walk.inner[kPicked];
    if (offset < 0) return;
    T *plain_row = plain + at[kPlain], *picked_row = picked + offset;
    if (kTransfer != Transfer::kAdd && count > 8 && plain_step == 1 && picked_step == 1) {
      const bool gathers = kTransfer == Transfer::kGather;
      memcpy(gathers ? plain_row : picked_row, gathers ? picked_row : plain_row, count * sizeof(T));
    } else {
      for (int64_t i = 0; i < count; ++i) move(plain_row[i * plain_step], picked_row[i * picked_step]);
    }
  }
};

template <class T, Transfer kTransfer>
Launch prepare_transfer(const IndexCall& call) {
  return [call](const Frame& frame) {
    const IndexWalk& walk = call.walk;
    IndexBody<T, kTransfer> body{walk, frame, frame.data<T>(call.plain), frame.data<T>(call.picked), {}};
    for (int k = 0; k < walk.indices; ++k) body.index[k] = frame.data<int64_t>(call.index[k]);
    for_each(frame, walk.apart.size() * count_runs(walk.length, walk.run), body, walk.run * walk.in_order.size());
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
