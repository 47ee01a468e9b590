// Copies and converts two-dimensional pieces of tensors: the inner loop of `copy`, and how `map` and `reduce` read and
// write whatever is not already a row of their own type.
#pragma once

#include <algorithm>

#include "math/numbers.h"
#include "math/strided.h"

namespace pyconv::PYCONV_TARGET {

// Strides count elements.
struct Plane {
  int64_t rows, columns;
  int64_t from_row, from_column;
  int64_t to_row, to_column;
};

class PlaneCopier {
 public:
  // With `streams`, whole rows of floats pass the caches by; see cpu/sweep.h.
  PlaneCopier(DType from, DType to, bool streams = false);

  // The plane should fit the first-level cache, unless both sides run along its rows.
  void operator()(const void* from, void* to, Plane plane) const;

 private:
  void (*copy_)(const void* from, void* to, const Plane& plane, DType from_type, DType to_type);
  DType from_, to_;
};

// A strided tensor seen as one sequence of elements of the type `wide`, in the order of `walk`.
class Sequence {
 public:
  Sequence(const Operand& operand, const Strided<1>& walk, DType wide);

  // Whether every stretch lies in memory as it is.
  bool plain() const { return native_ && walk_.rank == 1; }

  // Whether every stretch does once it is trimmed.
  bool always_found() const { return native_ && (walk_.rank == 1 || walk_.shape[walk_.rank - 1] >= 192); }

  // Shortens a stretch that would only just miss being found: to the end of its row, if the rows are long.
  int64_t trimmed(int64_t begin, int64_t count) const {
    const int64_t run = walk_.shape[walk_.rank - 1];
    return walk_.rank > 1 && always_found() ? std::min(count, run - begin % run) : count;
  }

  // Within each `span` of elements, the sequence repeats every `period`.
  struct Repetition {
    int64_t period = 0, span = 0;
  };

  // The longest span whose period is within the limit; zeros if there is none.
  Repetition repetition(int64_t longest_period) const;

  // The tensor's own memory if the stretch lies there as it is, else null.
  void* find(const Frame& frame, int64_t begin, int64_t count) const {
    if (!native_) return nullptr;
    if (walk_.rank == 1) return address(frame, begin);
    const int64_t run = walk_.shape[walk_.rank - 1];
    return begin % run + count <= run ? address(frame, walk_.offsets(begin)[0]) : nullptr;
  }

  void gather(const Frame& frame, int64_t begin, int64_t count, void* buffer) const;
  void scatter(const Frame& frame, int64_t begin, int64_t count, const void* buffer) const;

  template <class T>
  T element(const Frame& frame, int64_t position) const {
    return load_as<T>(address(frame, 0), dtype_, walk_.offsets(position)[0]);
  }

  template <class T>
  const T* read(const Frame& frame, int64_t begin, int64_t count, T* buffer) const {
    if (const void* found = find(frame, begin, count)) return static_cast<const T*>(found);
    gather(frame, begin, count, buffer);
    return buffer;
  }

 private:
  char* address(const Frame& frame, int64_t offset) const {
    return static_cast<char*>(frame.slots[slot_]) + offset_bytes_ + offset * stored_size_;
  }

  template <class Visit>
  void for_each_plane(int64_t begin, int64_t count, const Visit& visit) const;

  int slot_;
  int64_t offset_bytes_;
  DType dtype_;
  int stored_size_, wide_size_;
  bool native_;  // the innermost dimension is dense, and of the wide type
  Strided<1> walk_;
  PlaneCopier reader_, writer_;
};

}  // namespace pyconv::PYCONV_TARGET
