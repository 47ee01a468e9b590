#include "cpu/conv/chunks.h"

namespace pyconv::PYCONV_TARGET {

Chunks::Chunks(const ConvShape& shape, int64_t pixels)
    : unit_(shape.pool == FusedPool::None ? 1 : 2),
      images_(shape.N),
      rows_(shape.stored_rows()),
      columns_(shape.stored_columns()),
      channels_(shape.K) {
  const int64_t units = std::max<int64_t>(1, pixels / (unit_ * unit_));
  strips_ = ceil_div(columns_, units);
  bands_ = ceil_div(rows_, std::max<int64_t>(1, units / columns_));
  groups_ = ceil_div(images_, std::max<int64_t>(1, units / (rows_ * columns_)));
  largest_ = {
      0, 0, 0, ceil_div(images_, groups_), ceil_div(rows_, bands_) * unit_, ceil_div(columns_, strips_) * unit_};
}

Chunk Chunks::operator[](int64_t index) const {
  const int64_t group = index / per_group(), band = index / strips_ % bands_, strip = index % strips_;
  const int64_t n = split_at(images_, group, groups_), p = split_at(rows_, band, bands_),
                q = split_at(columns_, strip, strips_);
  return {n,
          p * unit_,
          q * unit_,
          split_at(images_, group + 1, groups_) - n,
          (split_at(rows_, band + 1, bands_) - p) * unit_,
          (split_at(columns_, strip + 1, strips_) - q) * unit_};
}

Patch::Extent::Extent(const ConvAxis& axis, int64_t taps, int64_t outputs)
    : gap(taps == 1 ? axis.stride : 1),
      stride(axis.stride / gap),
      reach((taps - 1) * axis.dilation + 1),
      size(covering(outputs)) {}

Patch::Patch(const ConvShape& shape, const Chunk& largest, int64_t pixel_floats)
    : shape_(shape),
      images_(largest.images),
      pixel_floats_(pixel_floats),
      rows_(shape.rows, shape.R, largest.rows),
      columns_(shape.columns, shape.S, largest.columns) {}

int64_t Patch::list_windows(const Chunk& chunk, int32_t* origins) const {
  const int64_t step = pixel(0, 0, 2), windows = chunk.columns / 2;
  for (int64_t image = 0; image < chunk.images; ++image)
    for (int64_t row = 0; row < chunk.rows; row += 2)
      for (int64_t i = 0, origin = pixel(image, row, 0); i < windows; ++i, origin += step) *origins++ = origin;
  return chunk.pixels() / 4;
}

// visit(row, map, begin, end): the patch row at `row` has its pixels [begin, end) inside the map, from `map` on.
template <class Visit>
void Patch::for_each_row(const Chunk& chunk, Visit visit) const {
  const int64_t top = shape_.rows.input(chunk.p, 0), left = shape_.columns.input(chunk.q, 0);
  const int64_t width = columns_.covering(chunk.columns), gap = columns_.gap;
  const auto before = [&](int64_t w) { return std::min(width, ceil_div(std::max<int64_t>(0, w - left), gap)); };
  const int64_t begin = before(0), end = before(shape_.W);
  for (int64_t image = 0; image < chunk.images; ++image) {
    for (int64_t row = 0; row < rows_.covering(chunk.rows); ++row) {
      const int64_t h = top + row * rows_.gap, at = (image * rows_.size + row) * columns_.size * pixel_floats_;
      if (h < 0 || h >= shape_.H || begin == end)
        visit(at, 0, 0, 0);
      else
        visit(at, (((chunk.n + image) * shape_.H + h) * shape_.W + left + begin * gap) * shape_.C, begin, end);
    }
  }
}

void Patch::fill(const float* x, const Chunk& chunk, int64_t channels, float* patch) const {
  const int64_t step = columns_.gap * shape_.C, pitch = pixel_floats_, width = columns_.covering(chunk.columns);
  for_each_row(chunk, [=](int64_t at, int64_t map, int64_t begin, int64_t end) {
    float* row = patch + at;
    zero_floats(row, begin * pitch);
    if (step == channels && pitch == channels) {
      copy_floats(x + map, row + begin * pitch, (end - begin) * pitch);
    } else {
      for (int64_t i = begin; i < end; ++i, map += step) copy_floats(x + map, row + i * pitch, channels);
    }
    zero_floats(row + end * pitch, (width - end) * pitch);
  });
}

Prefetcher Patch::prefetcher(const float* x, const Chunk& chunk, int64_t channels, int64_t steps) const {
  const auto row = [&](int64_t n, int64_t h) { return n * shape_.H + std::clamp<int64_t>(h, 0, shape_.H - 1); };
  const int64_t first = row(chunk.n, shape_.rows.input(chunk.p, 0));
  const int64_t last = row(chunk.n + chunk.images - 1, shape_.rows.input(chunk.p + chunk.rows - 1, shape_.R - 1));
  const int64_t count = (last + 1 - first) * shape_.W / columns_.gap;
  if (count > 2 * pixels()) return {};  // whole rows would be mostly waste
  return {x + first * shape_.W * shape_.C, count, channels, columns_.gap * shape_.C, steps};
}

void Patch::add_to(float* dx, const Chunk& chunk, int64_t channels, const float* patch) const {
  const int64_t step = columns_.gap * shape_.C, pitch = pixel_floats_;
  for_each_row(chunk, [=](int64_t at, int64_t map, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i, map += step) add_floats(patch + at + i * pitch, dx + map, channels);
  });
}

}  // namespace pyconv::PYCONV_TARGET
