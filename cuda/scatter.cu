// A scatter in which many elements may meet. A stable sort by destination brings those that do together, in their own
// order. The last of each run then writes, or the first adds the run up, so there are no atomics and the bits repeat.
// Only the indices are sorted: the dimensions that they do not change along, such as channels, go along for free.
#include <cmath>

#include "cuda/for_each.h"
#include "cuda/index.h"
#include "math/fault.h"
#include "math/strided.h"
#include "registry.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int kMostIndices = 6;
enum ScatterTensor { kSource, kTarget, kIndex, kScatterTensors = kIndex + kMostIndices };

// The source as (lists, entries, channels). Only entries of one list may meet, and channels share their indices.
struct ScatterShape {
  Strided<kScatterTensors> lists, entries, channels;
  int indices = 0;
  int64_t extents[kMostIndices], steps[kMostIndices];
};

struct FindPlaces {
  ScatterShape shape;
  bool wraps, faults;
  const int64_t* index[kMostIndices];
  int* places;  // in the target, by list and entry; -1 for a bad index
  Frame frame;

  PYCONV_DEVICE void operator()(int64_t item) const {
    const int length = static_cast<int>(shape.entries.size());
    const auto list = shape.lists.offsets(int(item) / length), entry = shape.entries.offsets(int(item) % length);
    int64_t place = 0;
    for (int k = 0; k < shape.indices && place >= 0; ++k) {
      const int64_t given = index[k][list[kIndex + k] + entry[kIndex + k]], extent = shape.extents[k];
      const int64_t position = wraps && given < 0 ? given + extent : given;
      place = position >= 0 && position < extent ? place + position * shape.steps[k] : -1;
      if (place < 0 && faults) raise_fault(frame, given, extent);
    }
    places[item] = static_cast<int>(place);
  }
};

// The lists in sorted order. A long run is added up in pieces, which an earlier launch has summed.
template <class T>
struct SortedLists {
  Strided<2> lists, channels;
  Strided<1> entries;
  int length, piece_length, width;
  const int* places;
  const int64_t* order;
  const T* source;
  T *target, *piece_sums;

  struct Walker {
    const SortedLists& of;
    int list, rank, channel;
    int64_t source, target;

    PYCONV_DEVICE int entry(int at) const { return static_cast<int>(of.order[list * of.length + at]); }
    PYCONV_DEVICE int place(int at) const {
      return at < 0 || at >= of.length ? -1 : of.places[list * of.length + entry(at)];
    }
    PYCONV_DEVICE T value(int at) const { return of.source[source + of.entries.offsets(entry(at))[0]]; }
    PYCONV_DEVICE T& piece_sum(int piece) const {
      return of.piece_sums[(list * (of.length / of.piece_length) + piece) * of.width + channel];
    }
  };

  // Of an item among (lists, ranks, channels).
  PYCONV_DEVICE Walker walker(int item, int ranks) const {
    const int list = item / width / ranks, channel = item % width;
    const Offsets<2> outer = lists.offsets(list), inner = channels.offsets(channel);
    return {
        *this, list, item / width % ranks, channel, outer[kSource] + inner[kSource], outer[kTarget] + inner[kTarget]};
  }
};

template <class T>
struct WriteLast : SortedLists<T> {
  PYCONV_DEVICE void operator()(int64_t item) const {
    const auto mine = this->walker(int(item), this->length);
    const int place = mine.place(mine.rank);
    if (place >= 0 && mine.place(mine.rank + 1) != place) this->target[mine.target + place] = mine.value(mine.rank);
  }
};

template <class T>
struct AddPieces : SortedLists<T> {
  PYCONV_DEVICE void operator()(int64_t item) const {
    const auto mine = this->walker(int(item), this->length / this->piece_length);
    const int begin = mine.rank * this->piece_length, end = begin + this->piece_length;
    if (mine.place(begin) != mine.place(end - 1)) return;
    T sum = 0;
    for (int at = begin; at < end; ++at) sum += mine.value(at);
    mine.piece_sum(mine.rank) = sum;
  }
};

template <class T>
struct AddRuns : SortedLists<T> {
  PYCONV_DEVICE void operator()(int64_t item) const {
    const auto mine = this->walker(int(item), this->length);
    const int place = mine.place(mine.rank), piece = this->piece_length;
    if (place < 0 || mine.place(mine.rank - 1) == place) return;
    T sum = this->target[mine.target + place];
    for (int at = mine.rank; mine.place(at) == place;) {
      const bool whole_piece = at % piece == 0 && mine.place(at + piece - 1) == place;
      sum += whole_piece ? mine.piece_sum(at / piece) : mine.value(at);
      at += whole_piece ? piece : 1;
    }
    this->target[mine.target + place] = sum;
  }
};

Launch prepare_portable(const char* kernel, Call& call) {
  return find_kernel(PYCONV_QUOTE(PYCONV_GPU) "_portable", kernel)(call);
}

Strided<2> source_and_target(const Strided<kScatterTensors>& all) {
  Strided<2> both;
  for (int d = 0; d < all.rank; ++d) both.append(all.shape[d], all.strides[d]);
  return both;
}

struct ScatterCall {
  Operand source, target, index[kMostIndices];
  ScatterShape shape;
  bool wraps, faults;

  explicit ScatterCall(const Call& call)
      : source(call.tensor("source")),
        target(call.tensor("y")),
        wraps(call.integer("wrap")),
        faults(!call.integer("trusted")) {
    for (const int64_t dim : call.integers("dims")) {
      const int k = shape.indices++;
      index[k] = call.tensor("index" + std::to_string(k));
      shape.extents[k] = target.shape[dim], shape.steps[k] = target.strides[dim];
    }
    for (int d = 0; d < source.rank; ++d) {
      const int64_t axis = call.integers("axes")[d];
      int64_t steps[kScatterTensors] = {source.strides[d], axis < 0 ? 0 : target.strides[axis]}, changes = 0;
      for (int k = 0; k < shape.indices; ++k) changes |= steps[kIndex + k] = index[k].strides[d];
      (axis < 0 ? shape.entries : changes ? shape.lists : shape.channels).append(source.shape[d], steps);
    }
  }
};

template <class T, bool Accumulate>
Launch plan_scatter(Call& call, const ScatterCall& scatter) {
  const ScatterShape& shape = scatter.shape;
  const int64_t lists = shape.lists.size(), length = shape.entries.size(), width = shape.channels.size();
  const int piece_length = static_cast<int>(std::sqrt(length / 2));
  const int64_t pieces = Accumulate ? lists * (length / piece_length) * width : 0;

  Call sort;
  sort.kernel = call.kernel, sort.attributes["descending"] = int64_t{0};
  sort.tensors["x"] = {0, DType::Int32, 2, 0, {lists, length}, {length, 1}};
  sort.tensors["indices"] = {1, DType::Int64, 2, 0, {lists, length}, {length, 1}};
  const Launch argsort = prepare_portable("argsort", sort);
  const size_t order_at = ceil_div(sort.scratch_bytes, 8) * 8, sums_at = order_at + lists * length * sizeof(int64_t);
  const size_t places_at = sums_at + pieces * sizeof(T);
  call.scratch_bytes = places_at + lists * length * sizeof(int);

  return [=](const Frame& frame) {
    char* scratch = static_cast<char*>(frame.scratch);
    FindPlaces find{shape, scatter.wraps, scatter.faults, {}, reinterpret_cast<int*>(scratch + places_at), frame};
    for (int k = 0; k < shape.indices; ++k) find.index[k] = frame.data<int64_t>(scatter.index[k]);
    for_each(frame, lists * length, find);

    void* const slots[] = {find.places, scratch + order_at};
    Frame sorting = frame;
    sorting.slots = slots;
    argsort(sorting);

    const SortedLists<T> sorted{source_and_target(shape.lists),
                                source_and_target(shape.channels),
                                shape.entries.of(kSource),
                                int(length),
                                piece_length,
                                int(width),
                                find.places,
                                static_cast<int64_t*>(slots[1]),
                                frame.data<T>(scatter.source),
                                frame.data<T>(scatter.target),
                                reinterpret_cast<T*>(scratch + sums_at)};
    if constexpr (Accumulate) {
      for_each(frame, pieces, AddPieces<T>{sorted});
      for_each(frame, lists * length * width, AddRuns<T>{sorted});
    } else {
      for_each(frame, lists * length * width, WriteLast<T>{sorted});
    }
  };
}

Launch prepare_scatter(Call& call) {
  prepare_portable("scatter", call);  // for its checks
  const ScatterCall scatter(call);
  // The portable kernel gives each list a thread, which does well on short lists, and on enough to fill the GPU.
  const bool suits = scatter.shape.entries.size() > 256 && scatter.shape.lists.size() < 8192;
  if (call.integer("unique") || !suits || !is_small(scatter.source) || !is_small(scatter.target)) return {};
  const DType dtype = scatter.source.dtype;
  if (!call.integer("accumulate")) {
    return dispatch_bits(dtype, [&](auto zero) { return plan_scatter<decltype(zero), false>(call, scatter); });
  }
  if (dtype == DType::Int64) return plan_scatter<uint64_t, true>(call, scatter);
  return dtype == DType::Float32 ? plan_scatter<float, true>(call, scatter) : plan_scatter<double, true>(call, scatter);
}

}  // namespace

PYCONV_KERNEL(scatter, prepare_scatter);

}  // namespace pyconv::PYCONV_GPU
