// A row of a convolution as filters that slide one step at a time, so that neighbouring targets share their loads.
//
// At any stride and dilation, the targets of a row fall into a few evenly spaced sweeps, and the taps into phases, such
// that tap j of a phase reads entry i + j of one list of source pixels for target i of a sweep. The lists hold
// addresses, and a pixel in the padding is the address of zeros.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/conv/widening.h"
#include "cpu/pack.h"

namespace pyconv::PYCONV_TARGET {

constexpr int kLongestSlide = kRegisters == 32 ? 7 : 4;  // taps
constexpr int kShortestSpan = 4, kLongestSpan = 8;       // targets that are computed together

struct Slide {
  int64_t first_entry, first_tap, taps;
};

struct Sweep {
  int64_t first_target, targets;
  std::vector<Slide> slides;  // over one row of the source
};

// A map that may be read in whole vectors from anywhere: its last pixels have a padded copy.
struct PaddedMap {
  uintptr_t data, tail, tail_copy, zeros;

  static int64_t scratch_floats(int64_t channels) { return 2 * whole_lines(channels + 2 * kLanes); }

  PaddedMap(const float* map, int64_t floats, int64_t channels, float* scratch) {
    const int64_t copied = std::min(floats, channels + kLanes);
    zero_floats(scratch, scratch_floats(channels));
    copy_floats(map + floats - copied, scratch, copied);
    data = uintptr_t(map), tail = uintptr_t(map + floats - copied);
    tail_copy = uintptr_t(scratch), zeros = uintptr_t(scratch + scratch_floats(channels) / 2);
  }

  // Of the pixel so many bytes after `row`, or of zeros if that is negative.
  uintptr_t address(uintptr_t row, int64_t bytes) const {
    const uintptr_t at = row + bytes;
    return bytes < 0 ? zeros : at >= tail ? at - tail + tail_copy : at;
  }
};

class Slides {
 public:
  // The source is (images, height, width, channels).
  Slides(const Reading& rows, const Reading& columns, int64_t height, int64_t width, int64_t channels)
      : rows(rows), columns(columns), height_(height), line_bytes_(width * channels * sizeof(float)) {
    const int64_t stride = columns.multiplier * columns.divisor;
    tap_step = stride / std::gcd(stride, columns.dilation);
    const int64_t distance = tap_step * columns.dilation;  // between a list's numerators
    target_step = std::min(distance / columns.multiplier, columns.targets);
    const int64_t longest = ceil_div(columns.targets, target_step);
    span = std::max<int64_t>(kShortestSpan, ceil_div(longest, ceil_div(longest, kLongestSpan)));
    for (int64_t first = 0; first < target_step; ++first) {
      Sweep& sweep = sweeps.emplace_back(Sweep{first, ceil_div(columns.targets - first, target_step), {}});
      for (int64_t phase = 0; phase < std::min(tap_step, columns.taps); ++phase) {
        const int64_t origin = columns.numerator(first, phase), taps = ceil_div(columns.taps - phase, tap_step);
        if (origin % columns.divisor) continue;
        for (int64_t i = 0, parts = ceil_div(taps, kLongestSlide); i < parts; ++i) {
          const int64_t begin = split_at(taps, i, parts), end = split_at(taps, i + 1, parts);
          sweep.slides.push_back({int64_t(bytes_.size()) + begin, phase + begin * tap_step, end - begin});
        }
        for (int64_t i = 0; i < round_up(sweep.targets, span) + taps - 1; ++i) {
          const bool used = i < sweep.targets + taps - 1;
          const int64_t column = used ? (origin + i * distance) / columns.divisor : -1;
          bytes_.push_back(column >= 0 && column < width ? column * channels * sizeof(float) : -1);
        }
      }
    }
  }

  // The rows of the filter that meet the source, for one row of targets. Each has `entries()` addresses in the table.
  struct Rows {
    int64_t first, step, count;
  };

  int64_t entries() const { return bytes_.size(); }
  int64_t scratch_floats() const { return whole_lines(rows.taps * entries() * sizeof(uintptr_t) / sizeof(float)); }

  // `line` counts the rows of targets through the batch.
  Rows list_pixels(const PaddedMap map, int64_t line, uintptr_t* __restrict table) const {
    const int64_t count = entries(), *const bytes = bytes_.data(), image = line / rows.targets,
                  row = line % rows.targets;
    Rows met = {};
    for (int64_t r = 0; r < rows.taps; ++r) {
      const int64_t at = rows.numerator(row, r), source = rows.divisor == 1 ? at : at / rows.divisor;
      if (at < 0 || source * rows.divisor != at || source >= height_) continue;
      const uintptr_t first = map.data + (image * height_ + source) * line_bytes_;
      for (int64_t i = 0; i < count; ++i) table[i] = map.address(first, bytes[i]);
      if (met.count == 0) met.first = r;
      if (met.count == 1) met.step = r - met.first;
      ++met.count, table += count;
    }
    return met;
  }

  // Where, in floats, the source rows end that the targets up to this line read.
  int64_t reach(int64_t line) const {
    const int64_t last = rows.numerator(line % rows.targets, rows.taps - 1) / rows.divisor;
    return (line / rows.targets * height_ + std::clamp<int64_t>(last + 1, 0, height_)) * line_bytes_ / sizeof(float);
  }

  Reading rows, columns;
  int64_t target_step, tap_step;  // within a sweep, and within a slide
  int span;
  std::vector<Sweep> sweeps;

 private:
  int64_t height_, line_bytes_;
  std::vector<int64_t> bytes_;  // of each entry from the start of its row, or -1
};

}  // namespace pyconv::PYCONV_TARGET
