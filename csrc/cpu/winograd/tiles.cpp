#include "cpu/winograd/tiles.h"

#include "cpu/epilogue.h"
#include "cpu/simd_math.h"

namespace pyconv::PYCONV_TARGET::winograd {
namespace {

using Window = TiledMap::Window;

constexpr int kMaxSquareSide = 14;

// Copies up to kBand channels of a window to `stage`, in whole vectors and with the pool undone.
void stage_pixels(const TiledMap& map, const Window& at, const float* data, const uint8_t* winners, int64_t channels,
                  float* stage) {
  const float part = map.pool == FusedPool::Avg ? 0.25f : 1.0f;
  for (int y = at.first_row; y < at.end_row; ++y) {
    for (int x = at.first_column; x < at.end_column; ++x) {
      const int64_t offset = map.offset(at, y, x);
      const int corner = 2 * ((at.top + y) & 1) + ((at.left + x) & 1);
      float* to = stage + (y * map.side + x) * kBand;
      for (int64_t c = 0; c < channels; c += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, channels - c);
        const Vec value = load(data + offset + c, lanes);
        store(to + c, winners ? (load_bytes(winners + offset + c, lanes) == corner ? value : Vec{}) : value * part);
      }
    }
  }
}

void add_pixels(const float* const* pixels, int count, int64_t offset, int64_t channels, float* sums) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vec sum{};
    for (int i = 0; i < count; ++i) sum += load(pixels[i] + offset + c);
    store(sums + c, load(sums + c) + sum);
  }
}

// Finishes one vector of channels of a square. kind is the activation's, or -1 to look it up.
template <int kind>
void finish(const TileWriter& writer, const Window& at, const float* stage, int64_t pitch, int64_t channel, int lanes,
            const Target& target) {
  const TiledMap& map = writer.map;
  const Activation activation = kind < 0 ? writer.activation : Activation{Activation::Kind(kind)};
  const Vec scale = target.scale ? load(target.scale + channel, lanes) : splat(1);
  const Vec bias = target.bias ? load(target.bias + channel, lanes) : Vec{};
  const int64_t channels = map.channels, addend_pitch = writer.addend_columns * channels;
  const int64_t addend_at = (at.image * writer.addend_rows + at.top) * addend_pitch + at.left * channels + channel;
  const float* const addend = target.addend;
  const auto value = [&](int y, int x) {
    Vec sum = load(stage + y * pitch + x * kBand) * scale + bias;
    if (addend) sum += load(addend + (addend_at + y * addend_pitch + x * channels), lanes);
    return activate(activation, sum);
  };

  const FusedPool pool = map.pool;
  const int first = at.first_column, end = at.end_column;
  for (int y = at.first_row; y < at.end_row; y += 1 + map.halvings()) {
    const int64_t offset = map.offset(at, y, first) + channel;
    float* to = target.data + offset;
    if (pool == FusedPool::None) {
      for (int x = first; x < end; ++x, to += channels) store(to, value(y, x), lanes);
      continue;
    }
    uint8_t* winners = target.winners ? target.winners + offset : nullptr;
    for (int x = first; x < end; x += 2, to += channels) {
      const Vec corners[] = {value(y, x), value(y, x + 1), value(y + 1, x), value(y + 1, x + 1)};
      IVec winner{};
      store(to, pool_window(pool, corners, winner), lanes);
      if (winners) store_bytes(winners, winner, lanes), winners += channels;
    }
  }
}

}  // namespace

Window TiledMap::window(int64_t tile, int window_side) const {
  const int64_t square = grid.square == 1 ? tile : tile / 4, within = grid.square == 1 ? 0 : tile % 4;
  const int64_t line = square / grid.columns;
  const int64_t y = top + (line % grid.rows * grid.square + within / 2) * step;
  const int64_t x = left + (square % grid.columns * grid.square + within % 2) * step;
  const auto clip = [&](int64_t at) { return int(std::clamp<int64_t>(at, 0, window_side)); };
  return {
      line / grid.rows, y, x, clip(-y), clip((rows << halvings()) - y), clip(-x), clip((columns << halvings()) - x)};
}

void TileReader::read(const float* data, const uint8_t* winners, Range tiles, Range channels, const Planes& planes,
                      float* to, float* sums) const {
  const int side = map_.side, count = side * side;
  const float* zeros = zeros_.data() + -reinterpret_cast<uintptr_t>(zeros_.data()) / sizeof(float) % kLine;
  // Whole vectors of a plain map are read where they lie.
  const int64_t staged_from = map_.halvings() ? 0 : map_.channels / kLanes * kLanes;
  const float *in_place[kMaxSide * kMaxSide], *staged[kMaxSide * kMaxSide];
  alignas(64) float stage[kMaxSide * kMaxSide * kBand];

  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, to += planes.width) {
    const Window at = map_.window(tile, side);
    const auto point_at = [&](const float** pixels, const float* base, int64_t first, int64_t pitch, int64_t stride) {
      if ((at.end_row - at.first_row) * (at.end_column - at.first_column) < count) std::fill_n(pixels, count, zeros);
      for (int y = at.first_row; y < at.end_row; ++y) {
#pragma GCC unroll 1
        for (int x = at.first_column; x < at.end_column; ++x)
          pixels[y * side + x] = base + (first + y * pitch + x * stride);
      }
    };
    if (channels.begin < staged_from) {
      point_at(in_place, data, map_.offset(at, 0, 0), map_.columns * map_.channels, map_.channels);
    }
    if (channels.end > staged_from) point_at(staged, stage, 0, side * kBand, kBand);

    float* chunk = to;
    for (int64_t begin = channels.begin; begin < channels.end; begin += planes.width, chunk += planes.chunk) {
      const int64_t end = std::min(begin + planes.width, channels.end);
      for (int64_t c = begin, width; c < end; c += width) {
        const bool direct = c < staged_from;
        width = std::min(end, direct ? staged_from : c + kBand) - c;
        if (!direct) stage_pixels(map_, at, data + c, winners ? winners + c : nullptr, width, stage);
        const float* const* pixels = direct ? in_place : staged;
        expand_(pixels, direct ? c : 0, width, chunk + (c - begin), planes.plane);
        if (sums) add_pixels(pixels, count, direct ? c : 0, width, sums + (c - channels.begin));
      }
    }
  }
}

void TileReader::read_together(const float* data, const uint8_t* winners, Range tiles, const Planes& planes, float* to,
                               int threads) const {
  const int64_t size = ceil_div(length(tiles), 4 * threads);
  for_each_task(ceil_div(length(tiles), size), threads, [&](int64_t task, int) {
    read(data, winners, piece(tiles.begin + task * size, size, tiles.end), {0, map_.channels}, planes,
         to + task * size * planes.width);
  });
}

void TileWriter::write(const float* from, const Planes& planes, Range tiles, Range channels,
                       const Target& target) const {
  const int square = map.grid.square, side = square * map.side;
  const int64_t pitch = side * kBand, width = channels.end - channels.begin;
  const auto finish_vector = activation.kind == Activation::kNone   ? finish<Activation::kNone>
                             : activation.kind == Activation::kRelu ? finish<Activation::kRelu>
                                                                    : finish<-1>;
  alignas(64) float stage[kMaxSquareSide * kMaxSquareSide * kBand];
  for (int64_t tile = tiles.begin; tile < tiles.end; tile += square * square) {
    for (int i = 0; i < square * square; ++i, from += planes.width) {
      contract(from, planes.plane, width, stage + (i / 2 * pitch + i % 2 * kBand) * map.side, pitch);
    }
    const Window at = map.window(tile, side);
    for (int64_t c = 0; c < width; c += kLanes) {
      finish_vector(*this, at, stage + c, pitch, channels.begin + c, std::min<int64_t>(kLanes, width - c), target);
    }
  }
}

void Lookahead::fetch(int64_t tile) const {
  const Window at = map_.window(tile, map_.side);
  // The tiles above and to the left have brought in what this one shares with them.
  const int overlap = map_.side - map_.step, stride = 1 + map_.halvings();
  const int first_row = at.top == map_.top ? at.first_row : std::max(overlap, at.first_row);
  const int first_column = at.left == map_.left ? at.first_column : std::max(overlap, at.first_column);
  for (int y = first_row; y < at.end_row; y += stride) {
    for (int x = first_column; x < at.end_column; x += stride) {
      fetch_floats(data_ + map_.offset(at, y, x) + channels_.begin, length(channels_));
    }
  }
}

}  // namespace pyconv::PYCONV_TARGET::winograd
