// `box_iou` and `nms`, on boxes given as (x1, y1, x2, y2).
//
// Suppression is serial by definition, so it goes in blocks of 64 boxes: one thread settles a block from bit masks,
// and then all threads test the later boxes against its survivors. Scratch does not grow with the boxes.
#include <cmath>

#include "math/layer_checks.h"
#include "portable/for_each.h"
#include "portable/runs.h"

namespace pyconv::PYCONV_TARGET {
namespace {

template <class T>
struct Corners {
  T left, top, right, bottom;

  PYCONV_SHARED T area() const { return (right - left) * (bottom - top); }

  // NaN for two boxes without area, which is above no threshold.
  PYCONV_SHARED T iou(const Corners& other) const {
    const T shared = overlap(left, right, other.left, other.right) * overlap(top, bottom, other.top, other.bottom);
    return shared / (area() + other.area() - shared);
  }

  PYCONV_SHARED static T overlap(T begin, T end, T other_begin, T other_end) {
    const T last = end < other_end ? end : other_end, first = begin > other_begin ? begin : other_begin;
    return (last > first ? last : first) - first;
  }
};

template <class T>
Launch prepare_overlaps(const Operand& a, const Operand& b, const Operand& y) {
  const int64_t rows = a.shape[1], columns = b.shape[1], runs = count_runs(columns, kRunLength);
  return [=](const Frame& frame) {
    const Corners<T>*first = frame.data<Corners<T>>(a), *second = frame.data<Corners<T>>(b);
    T* to = frame.data<T>(y);
    const auto body = [=] PYCONV_SHARED(int64_t item) {
      const int64_t row = item / runs, begin = item % runs * kRunLength, end = at_most(begin + kRunLength, columns);
      const Corners<T> box = first[row], *others = second + row / rows * columns;
      for (int64_t column = begin; column < end; ++column) to[row * columns + column] = box.iou(others[column]);
    };
    for_each(frame, a.shape[0] * rows * runs, body, at_most(kRunLength, columns));
  };
}

Launch prepare_box_iou(Call& call) {
  const Operand a = dense_tensor(call, "a", 3), b = dense_tensor(call, "b", 3);
  call.require(a.shape[2] == 4 && b.shape[2] == 4 && a.shape[0] == b.shape[0] && a.dtype == b.dtype,
               "a and b must be batches of boxes, of one length and dtype");
  const Operand y = sized_tensor(call, "y", a.dtype, a.shape[0] * a.shape[1] * b.shape[1]);
  return dispatch_float(call, a.dtype, [&](auto zero) { return prepare_overlaps<decltype(zero)>(a, b, y); });
}

constexpr int64_t kBoxBlock = 64, kBoxRun = at_most(kRunLength, 64);

// The boxes of a settled block that can suppress later ones: those kept from its last group. One array a
// coordinate, so that a box is tested against them in vectors.
template <class T>
struct BoxSurvivors {
  T left[kBoxBlock], top[kBoxBlock], right[kBoxBlock], bottom[kBoxBlock];
  int64_t count, group;

  PYCONV_SHARED void add(const Corners<T>& box) {
    left[count] = box.left, top[count] = box.top, right[count] = box.right, bottom[count] = box.bottom;
    ++count;
  }

  PYCONV_SHARED bool suppress(const Corners<T>& box, double threshold) const {
    T most = T(-INFINITY), overlaps[kBoxBlock];
    for (int64_t k = 0; k < count; ++k) overlaps[k] = box.iou({left[k], top[k], right[k], bottom[k]});
    for (int64_t k = 0; k < count; ++k) most = overlaps[k] > most ? overlaps[k] : most;
    return most > threshold;
  }
};

template <class T>
Launch prepare_suppression(Call& call, const Operand& x) {
  const int64_t images = x.shape[0], length = x.shape[1];
  const Operand keep = sized_tensor(call, "keep", DType::Bool, images * length);
  const Operand groups = sized_optional(call, "groups", DType::Int64, images * length);
  const int threshold = call.scalar("threshold");
  call.scratch_bytes = images * (sizeof(BoxSurvivors<T>) + kBoxBlock * sizeof(uint64_t));
  return [=](const Frame& frame) {
    const Corners<T>* boxes = frame.data<Corners<T>>(x);
    const int64_t* group = frame.data<int64_t>(groups);
    const double* limit = frame.scalars + threshold;
    uint8_t* kept = frame.data<uint8_t>(keep);
    BoxSurvivors<T>* survivors = static_cast<BoxSurvivors<T>*>(frame.scratch);
    uint64_t* rivals = reinterpret_cast<uint64_t*>(survivors + images);

    for (int64_t begin = 0; begin < length; begin += kBoxBlock) {
      const int64_t size = at_most(kBoxBlock, length - begin), later = length - begin - size;
      const auto find_rivals = [=] PYCONV_SHARED(int64_t item) {
        const int64_t first = item / size * length + begin, at = first + item % size;
        uint64_t mask = 0;
        for (int64_t other = first; kept[at] && other < at; ++other) {
          const bool comparable = kept[other] && (!group || group[other] == group[at]);
          if (comparable && boxes[at].iou(boxes[other]) > *limit) mask |= uint64_t(1) << (other - first);
        }
        rivals[item] = mask;
      };
      const auto settle = [=] PYCONV_SHARED(int64_t image) {
        const int64_t first = image * length + begin;
        BoxSurvivors<T>& block = survivors[image];
        block.count = 0, block.group = group ? group[first + size - 1] : 0;
        uint64_t alive = 0;
        for (int64_t k = 0; k < size; ++k) {
          if (rivals[image * size + k] & alive) kept[first + k] = false;
          if (!kept[first + k]) continue;
          alive |= uint64_t(1) << k;
          if (!group || group[first + k] == block.group) block.add(boxes[first + k]);
        }
      };
      const auto sweep = [=] PYCONV_SHARED(int64_t item) {
        const int64_t image = item / count_runs(later, kBoxRun), run = item % count_runs(later, kBoxRun);
        const int64_t first = (image + 1) * length - later, end = first + at_most((run + 1) * kBoxRun, later);
        const BoxSurvivors<T>& block = survivors[image];
        for (int64_t at = first + run * kBoxRun; at < end && (!group || group[at] == block.group); ++at) {
          if (kept[at] && block.suppress(boxes[at], *limit)) kept[at] = false;
        }
      };
      for_each(frame, images * size, find_rivals, kBoxBlock);
      for_each(frame, images, settle, kBoxBlock);
      if (later) for_each(frame, images * count_runs(later, kBoxRun), sweep, kBoxRun * kBoxBlock);
    }
  };
}

Launch prepare_nms(Call& call) {
  const Operand boxes = dense_tensor(call, "boxes", 3);
  call.require(boxes.shape[2] == 4, "a box has four coordinates");
  return dispatch_float(call, boxes.dtype, [&](auto zero) { return prepare_suppression<decltype(zero)>(call, boxes); });
}

}  // namespace

PYCONV_KERNEL(box_iou, prepare_box_iou);
PYCONV_KERNEL(nms, prepare_nms);

}  // namespace pyconv::PYCONV_TARGET
