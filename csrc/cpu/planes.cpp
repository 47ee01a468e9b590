#include "cpu/planes.h"

#include <algorithm>

#include "cpu/sweep.h"

namespace pyconv::PYCONV_TARGET {
namespace {

Plane turned(const Plane& plane) {
  return {plane.columns, plane.rows, plane.from_column, plane.from_row, plane.to_column, plane.to_row};
}

// From a few separate channels to whole pixels, and back. With a constant count the compiler finds the shuffles.
template <int kChannels, class From, class To>
void interleave(const From* __restrict from, int64_t from_channel, To* __restrict to, int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int c = 0; c < kChannels; ++c) to[i * kChannels + c] = convert<To>(from[c * from_channel + i]);
  }
}

template <int kChannels, class From, class To>
void separate(const From* __restrict from, To* __restrict to, int64_t to_channel, int64_t pixels) {
  PYCONV_INDEPENDENT
  for (int64_t i = 0; i < pixels; ++i) {
    for (int c = 0; c < kChannels; ++c) to[c * to_channel + i] = convert<To>(from[i * kChannels + c]);
  }
}

template <int kChannels, class From, class To>
bool transpose_channels(const From* from, To* to, const Plane& plane) {
  if (plane.columns == kChannels && plane.to_row == kChannels) {
    interleave<kChannels>(from, plane.from_column, to, plane.rows);
  } else if (plane.rows == kChannels && plane.from_column == kChannels) {
    separate<kChannels>(from, to, plane.to_row, plane.columns);
  } else {
    return false;
  }
  return true;
}

PYCONV_INLINE Vec load_lanes(const float* from, int count) { return load(from, count); }
PYCONV_INLINE Vec load_lanes(const uint8_t* from, int count) { return to_float(load_bytes(from, count)); }

template <class From>
PYCONV_INLINE void transpose_square(const From* from, int64_t from_column, float* to, int64_t to_row, int rows,
                                    int columns) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = i < columns ? load_lanes(from + i * from_column, rows) : Vec{};
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i < rows) store(to + i * to_row, square[i], columns);
  }
}

// The source runs down the columns, and the result along the rows.
template <class From>
void transpose_plane(const From* from, float* to, const Plane plane) {
  for (int64_t row = 0; row < plane.rows; row += kLanes) {
    for (int64_t column = 0; column < plane.columns; column += kLanes) {
      const int rows = std::min<int64_t>(kLanes, plane.rows - row);
      const int columns = std::min<int64_t>(kLanes, plane.columns - column);
      const From* source = from + column * plane.from_column + row;
      float* result = to + row * plane.to_row + column;
      if (rows == kLanes && columns == kLanes) {
        transpose_square(source, plane.from_column, result, plane.to_row, kLanes, kLanes);
      } else {
        transpose_square(source, plane.from_column, result, plane.to_row, rows, columns);
      }
    }
  }
}

// False for the types and shapes that have no vector code.
template <class From, class To>
bool try_transpose(const From* from, To* to, const Plane& plane) {
  constexpr bool kFromPixels = std::is_same_v<From, float> || std::is_same_v<From, uint8_t>;
  if constexpr (kFromPixels && std::is_same_v<To, float>) {
    if (!transpose_channels<3>(from, to, plane) && !transpose_channels<2>(from, to, plane) &&
        !transpose_channels<4>(from, to, plane)) {
      transpose_plane(from, to, plane);
    }
    return true;
  } else if constexpr (kFromPixels && std::is_same_v<To, uint8_t>) {
    return transpose_channels<3>(from, to, plane);
  }
  return false;
}

template <class From, class To>
PYCONV_INLINE void convert_row(const From* from, To* to, int64_t count) {
  int64_t i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; i + 8 <= count; i += 8)
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; i + 8 <= count; i += 8) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
  for (; i < count; ++i) to[i] = convert<To>(from[i]);
}

constexpr int reversed(int lane) { return kLanes - 1 - lane; }

// The next floats of a row that runs forwards or backwards.
PYCONV_INLINE Vec load_along(const float* from, int64_t i, int64_t step) {
  return step > 0 ? load(from + i) : shuffle<reversed>(load(from - i - (kLanes - 1)), Vec{});
}

// For rows of floats that are dense on both sides. The library's copy would cost a call for each.
template <bool kStreams>
void copy_rows(const float* from, float* to, const Plane plane) {
  for (int64_t row = 0; row < plane.rows; ++row, from += plane.from_row, to += plane.to_row) {
    const auto move = [&](int64_t i) { store(to + i, load_along(from, i, plane.from_column)); };
    const int64_t last = plane.columns - kLanes;
    if (kStreams && can_stream(to) && plane.columns % kLanes == 0) {
      for (int64_t i = 0; i <= last; i += kLanes) stream(to + i, load_along(from, i, plane.from_column));
      continue;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < last; i += kLanes) move(i);
    move(last);
  }
}

template <class From, class To, bool kStreams = false>
void copy_plane(const void* source, void* result, const Plane& given, DType, DType) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(result);
  Plane plane = given;
  const bool repeats_few = plane.from_column == 0 && plane.columns <= 4;  // one value for each channel of a pixel
  if (plane.from_row == 1 && (plane.from_column > 1 || repeats_few) && plane.to_column == 1 && plane.rows > 1) {
    if (try_transpose(from, to, plane)) return;
  }
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, float>) {
    if (plane.to_column == 1 && std::abs(plane.from_column) == 1 && plane.columns >= kLanes)
      return copy_rows<kStreams>(from, to, plane);
  }
  if (plane.columns < 8 && plane.rows > plane.columns) plane = turned(plane);  // short loops cost more than strides
  for (int64_t row = 0; row < plane.rows; ++row, from += plane.from_row, to += plane.to_row) {
    if (plane.to_column == 1 && plane.from_column == 1) {
      if constexpr (std::is_same_v<From, To>) {
        memmove(to, from, plane.columns * sizeof(To));
      } else {
        convert_row(from, to, plane.columns);
      }
    } else if (plane.to_column == 1 && plane.from_column == 0) {
      std::fill_n(to, plane.columns, convert<To>(*from));
    } else if (std::is_same_v<From, To> && plane.to_column == 1 && plane.from_column == -1) {
      for (int64_t i = 0, count = plane.columns; i < count; ++i) to[i] = convert<To>(from[-i]);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < plane.columns; ++i) to[i * plane.to_column] = convert<To>(from[i * plane.from_column]);
    }
  }
}

// For the pairs of dtypes that are too rare for code of their own.
template <class Wide>
void copy_any_plane(const void* from, void* to, const Plane& plane, DType from_type, DType to_type) {
  for (int64_t row = 0; row < plane.rows; ++row) {
    for (int64_t i = 0; i < plane.columns; ++i) {
      const Wide value = load_as<Wide>(from, from_type, row * plane.from_row + i * plane.from_column);
      store_as(to, to_type, row * plane.to_row + i * plane.to_column, value);
    }
  }
}

auto choose_copy(DType from, DType to, bool streams) {
  using Byte = uint8_t;  // bool's loads do not vectorize
  if (from == to && itemsize(from) == 4) return streams ? copy_plane<float, float, true> : copy_plane<float, float>;
  if (from == to && itemsize(from) == 2) return copy_plane<uint16_t, uint16_t>;
  if (from == to && itemsize(from) == 8) return copy_plane<int64_t, int64_t>;
  if (from == DType::Bool && to != DType::Bool) from = DType::UInt8;
  if (from == to) return copy_plane<Byte, Byte>;
#define PYCONV_PAIR(FromName, From, ToName, To) \
  if (from == DType::FromName && to == DType::ToName) return copy_plane<From, To>;
#define PYCONV_BOTH_WAYS(OneName, One, OtherName, Other) \
  PYCONV_PAIR(OneName, One, OtherName, Other) PYCONV_PAIR(OtherName, Other, OneName, One)
  PYCONV_BOTH_WAYS(Float32, float, UInt8, Byte)
  PYCONV_BOTH_WAYS(Float32, float, Int32, int32_t)
  PYCONV_BOTH_WAYS(Float32, float, Int64, int64_t)
  PYCONV_BOTH_WAYS(Float32, float, Float16, Float16)
  PYCONV_BOTH_WAYS(Float32, float, BFloat16, BFloat16)
  PYCONV_BOTH_WAYS(Float32, float, Float64, double)
  PYCONV_BOTH_WAYS(Int64, int64_t, UInt8, Byte)
  PYCONV_BOTH_WAYS(Int64, int64_t, Int32, int32_t)
  PYCONV_PAIR(Float32, float, Bool, bool)
  PYCONV_PAIR(Float64, double, Bool, bool)
  PYCONV_PAIR(Int64, int64_t, Bool, bool)
  PYCONV_PAIR(UInt8, Byte, Float64, double)
#undef PYCONV_BOTH_WAYS
#undef PYCONV_PAIR
  return is_floating(from) ? copy_any_plane<double> : copy_any_plane<int64_t>;
}

}  // namespace

PlaneCopier::PlaneCopier(DType from, DType to, bool streams)
    : copy_(choose_copy(from, to, streams)), from_(from), to_(to) {}

void PlaneCopier::operator()(const void* from, void* to, Plane plane) const {
  if (plane.to_row == 1 && plane.to_column != 1) plane = turned(plane);
  copy_(from, to, plane, from_, to_);
}

Sequence::Sequence(const Operand& operand, const Strided<1>& walk, DType wide)
    : slot_(operand.slot),
      offset_bytes_(operand.offset_bytes),
      dtype_(operand.dtype),
      stored_size_(itemsize(operand.dtype)),
      wide_size_(itemsize(wide)),
      walk_(walk.rank ? walk : Strided<1>{1, {1}, {{1}}}),
      reader_(operand.dtype, wide),
      writer_(wide, operand.dtype) {
  native_ = operand.dtype == wide && walk_.strides[walk_.rank - 1][0] == 1;
}

Sequence::Repetition Sequence::repetition(int64_t longest_period) const {
  int64_t span = walk_.size();
  for (int d = 0; d < walk_.rank; span /= walk_.shape[d++]) {
    if (!walk_.strides[d][0] && span / walk_.shape[d] <= longest_period) return {span / walk_.shape[d], span};
  }
  return {};
}

// Cuts a stretch into planes of the two innermost dimensions: visit(offset, position in the stretch, plane), where the
// plane describes a gather.
template <class Visit>
void Sequence::for_each_plane(int64_t begin, int64_t count, const Visit& visit) const {
  const int last = walk_.rank - 1;
  const int64_t width = walk_.shape[last], step = walk_.strides[last][0];
  if (last == 0) return visit(begin * step, 0, Plane{1, count, 0, step, count, 1});
  const int64_t height = walk_.shape[last - 1], row_step = walk_.strides[last - 1][0];
  for (int64_t done = 0; done < count;) {
    const int64_t row = (begin + done) / width, column = (begin + done) % width, left = count - done;
    const int64_t columns = std::min(width - column, left);
    const int64_t rows = columns < width ? 1 : std::min(height - row % height, left / width);
    visit(walk_.offsets(begin + done)[0], done, Plane{rows, columns, row_step, step, columns, 1});
    done += rows * columns;
  }
}

void Sequence::gather(const Frame& frame, int64_t begin, int64_t count, void* buffer) const {
  for_each_plane(begin, count, [&](int64_t offset, int64_t position, const Plane& plane) {
    reader_(address(frame, offset), static_cast<char*>(buffer) + position * wide_size_, plane);
  });
}

void Sequence::scatter(const Frame& frame, int64_t begin, int64_t count, const void* buffer) const {
  for_each_plane(begin, count, [&](int64_t offset, int64_t position, const Plane& plane) {
    writer_(static_cast<const char*>(buffer) + position * wide_size_, address(frame, offset),
            {plane.rows, plane.columns, plane.to_row, plane.to_column, plane.from_row, plane.from_column});
  });
}

}  // namespace pyconv::PYCONV_TARGET
