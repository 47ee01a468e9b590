// `argsort`: a stable merge sort of each row that keeps only the first k. Pieces are sorted by insertion and then
// merged in pairs. Each call finds its part of a merge by bisection, so even a single row is sorted in parallel.
#include <algorithm>

#include "math/sort_call.h"
#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

// A row of `length` elements as sorted pieces of `width`, each cut to its first `kept`.
struct Pieces {
  int64_t length, kept, width;

  PYCONV_SHARED int64_t count() const { return count_runs(length, width); }
  PYCONV_SHARED int64_t room() const { return at_most(kept, width); }
  PYCONV_SHARED int64_t size(int64_t piece) const {
    return piece < count() ? at_most(room(), length - piece * width) : 0;
  }
  PYCONV_SHARED int64_t start(int64_t row, int64_t piece) const { return (row * count() + piece) * room(); }
  PYCONV_SHARED Pieces merged() const { return {length, kept, 2 * width}; }
};

template <class Entry>
void sort_pieces(const Frame& frame, const Operand& x, bool descending, Pieces pieces, Entry* entries) {
  const void* values = frame.data<void>(x);
  const DType dtype = x.dtype;
  const auto body = [=] PYCONV_SHARED(int64_t item) {
    const int64_t row = item / pieces.count(), piece = item % pieces.count(), room = pieces.room();
    const int64_t first = piece * pieces.width, count = at_most(pieces.width, pieces.length - first);
    Entry* sorted = entries + pieces.start(row, piece);
    for (int64_t i = 0; i < count; ++i) {
      const Entry entry = Entry::load(values, dtype, row * pieces.length + first + i, first + i, descending);
      if (i >= room && sorted[room - 1] < entry) continue;
      int64_t at = at_most(i, room - 1);
      for (; at > 0 && entry < sorted[at - 1]; --at) sorted[at] = sorted[at - 1];
      sorted[at] = entry;
    }
  };
  for_each(frame, x.shape[0] * pieces.count(), body, 4 * pieces.width);
}

template <class Entry>
void merge_pieces(const Frame& frame, int64_t rows, Pieces pieces, const Entry* from, Entry* to) {
  const Pieces merged = pieces.merged();
  const int64_t run = at_most(merged.room(), 8 * kRunLength), runs = count_runs(merged.room(), run);
  const auto body = [=] PYCONV_SHARED(int64_t item) {
    const int64_t row = item / runs / merged.count(), piece = item / runs % merged.count();
    const int64_t begin = item % runs * run, end = at_most(begin + run, merged.size(piece));
    if (begin >= end) return;
    const int64_t left_size = pieces.size(2 * piece), right_size = pieces.size(2 * piece + 1);
    const Entry *left = from + pieces.start(row, 2 * piece), *right = left + left_size;
    int64_t l = begin - at_most(begin, right_size);  // how many of the first `begin` come from the left
    for (int64_t most = at_most(begin, left_size); l < most;) {
      const int64_t middle = (l + most) / 2;
      if (left[middle] < right[begin - middle - 1]) {
        l = middle + 1;
      } else {
        most = middle;
      }
    }
    Entry* out = to + merged.start(row, piece);
    int64_t r = begin - l;
    while (l + r < end && l < left_size && r < right_size) {
      const int64_t from_left = left[l] < right[r];  // in arithmetic, since no branch predictor can guess it
      out[l + r] = left[left_size + r + ((l - left_size - r) & -from_left)];
      l += from_left;
      r += 1 - from_left;
    }
    for (; l + r < end && l < left_size; ++l) out[l + r] = left[l];
    for (; l + r < end; ++r) out[l + r] = right[r];
  };
  for_each(frame, rows * merged.count() * runs, body, 4 * run);
}

template <class Entry>
Launch prepare_sort(Call& call, const SortCall& sort) {
  const Operand x = sort.x, indices = sort.indices;
  const bool descending = sort.descending;
  const int64_t rows = sort.rows, kept = sort.kept;
  // With few to keep, one comparison dismisses most elements, and long pieces cost nothing.
  const Pieces first{x.shape[1], kept, kept <= 32 ? 32 + 4 * kRunLength : 4};
  int64_t capacity = first.start(rows, 0);
  for (Pieces pieces = first; pieces.count() > 1; pieces = pieces.merged()) {
    capacity = std::max(capacity, pieces.merged().start(rows, 0));
  }
  call.scratch_bytes = 2 * capacity * sizeof(Entry);
  return [=](const Frame& frame) {
    Entry *sorted = static_cast<Entry*>(frame.scratch), *spare = sorted + capacity;
    sort_pieces(frame, x, descending, first, sorted);
    for (Pieces pieces = first; pieces.count() > 1; pieces = pieces.merged()) {
      merge_pieces(frame, rows, pieces, sorted, spare);
      std::swap(sorted, spare);
    }
    int64_t* positions = frame.data<int64_t>(indices);
    for_each(frame, rows * kept, [=] PYCONV_SHARED(int64_t i) { positions[i] = sorted[i].position(); });
  };
}

Launch prepare_argsort(Call& call) {
  const SortCall sort(call);
  return sort.narrow() ? prepare_sort<NarrowEntry>(call, sort) : prepare_sort<WideEntry>(call, sort);
}

}  // namespace

PYCONV_KERNEL(argsort, prepare_argsort);

}  // namespace pyconv::PYCONV_TARGET
