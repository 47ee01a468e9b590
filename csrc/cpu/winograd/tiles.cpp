#include "cpu/winograd/tiles.h"

#include "cpu/epilogue.h"
#include "cpu/simd_math.h"

namespace pyconv::PYCONV_TARGET::winograd {
namespace {

using Window = TiledMap::Window;

constexpr int kMaxSquareSide = 16;
constexpr int kMaxStageSide = kMaxSide + 2;  // the whole windows of a pool that cover a tile

// Where the pixels of a tile lie: (y, x) is at base + first + y * pitch + x * stride.
struct Pixels {
  const float* base;
  int64_t first, pitch, stride;
};

// Copies up to kBand channels of a tile to `stage`, in whole vectors and with the pool undone.
Pixels stage_pixels(const TiledMap& map, const Window& at, const float* data, const uint8_t* winners, int64_t channels,
                    float* stage) {
  if (map.pool == FusedPool::None) {
    const int64_t stride = whole_vectors(channels), pitch = map.size.columns * stride;
    for (int y = at.first_row; y < at.end_row; ++y) {
      pack_panel(data + map.offset(at, y, at.first_column), map.stride(), 1, at.end_column - at.first_column, channels,
                 stage + y * pitch);
    }
    return {stage, -at.first_column * stride, pitch, stride};
  }
  const int top = at.first_row - ((at.top + at.first_row) & 1);
  const int left = at.first_column - ((at.left + at.first_column) & 1);
  const int64_t windows = ceil_div(at.end_column - left, 2), pitch = 2 * windows * kBand;
  for (int y = top; y < at.end_row; y += 2) {
    const int64_t offset = map.offset(at, y, left);
    unpool_rows(data + offset, winners ? winners + offset : nullptr, windows, channels, map.channels,
                stage + (y - top) * pitch, kBand);
  }
  return {stage, -top * pitch - left * kBand, pitch, kBand};
}

void list_pixels(const Window& at, Extent size, const Pixels& pixels, const float* zeros, const float** list) {
  if (at.area() < size.area()) std::fill_n(list, size.area(), zeros);
  for (int y = at.first_row; y < at.end_row; ++y) {
    int64_t offset = pixels.first + y * pixels.pitch + at.first_column * pixels.stride;
    for (int x = at.first_column; x < at.end_column; ++x, offset += pixels.stride) {
      asm("" : "+r"(offset));  // vectorizing so short a loop only slows it
      list[y * size.columns + x] = pixels.base + offset;
    }
  }
}

void add_pixels(const float* const* pixels, int count, int64_t offset, int64_t channels, float* sums) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vec even{}, odd = count % 2 ? load(pixels[count - 1] + offset + c) : Vec{};
    for (int i = 0; i + 1 < count; i += 2)
      even += load(pixels[i] + offset + c), odd += load(pixels[i + 1] + offset + c);
    store(sums + c, load(sums + c) + (even + odd));
  }
}

// One copy of all the formulas.
__attribute__((noinline)) Vec activate_slowly(const Activation& activation, Vec x) { return activate(activation, x); }

// The epilogue of one band of channels.
struct Band {
  Range channels;
  alignas(64) float scale[kBand], bias[kBand];
};

// Takes a square of tiles from `stage` to the target. `kind` is the activation's, or -1 to look it up.
template <int kind, bool pooled>
void finish(const TileWriter& writer, const Window& at, const float* stage, int64_t pitch, const Band& band,
            const Target& target) {
  const TiledMap& map = writer.map;
  const Activation activation =
      kind < 0 ? writer.activation : Activation{Activation::Kind(kind), writer.activation.slope};
  const FusedPool pool = map.pool;
  const int64_t stride = map.stride(), width = length(band.channels),
                addend_pitch = writer.addend_columns * map.channels;
  const int first = at.first_column, end = at.end_column;
  float* const data = target.data;
  uint8_t* const winners = target.winners;
  const float* const addend = target.addend;

  for (int y = at.first_row; y < at.end_row; y += 1 + pooled) {
    int64_t to = map.offset(at, y, first) + band.channels.begin;
    const int64_t row = (at.image * writer.addend_rows + at.top + int64_t(y) * map.grid.dilation.rows) * addend_pitch +
                        at.left * map.channels + band.channels.begin;
    for (int x = first; x < end; x += 1 + pooled, to += stride) {
      for_vectors(0, width, [&](int64_t c, int lanes) __attribute__((always_inline)) {
        const auto value = [&](int down, int right) __attribute__((always_inline)) {
          Vec sum =
              load(stage + (y + down) * pitch + (x + right) * kBand + c) * load(band.scale + c) + load(band.bias + c);
          if (addend) sum += load(addend + (row + down * addend_pitch + (x + right) * stride + c), lanes);
          return kind < 0 ? activate_slowly(activation, sum) : activate(activation, sum);
        };
        if constexpr (!pooled) return store(data + to + c, value(0, 0), lanes);
        IVec winner{};
        store(data + to + c, pool_window(pool, {value(0, 0), value(0, 1), value(1, 0), value(1, 1)}, winner), lanes);
        if (winners) store_bytes(winners + to + c, winner, lanes);
      });
    }
  }
}

template <bool pooled>
auto finisher(Activation::Kind kind) {
  return kind == Activation::kNone        ? finish<Activation::kNone, pooled>
         : kind == Activation::kRelu      ? finish<Activation::kRelu, pooled>
         : kind == Activation::kLeakyRelu ? finish<Activation::kLeakyRelu, pooled>
                                          : finish<-1, pooled>;
}

}  // namespace

Window TiledMap::window(int64_t tile, Extent extent) const {
  const int64_t square = grid.square == 1 ? tile : tile / 4, within = grid.square == 1 ? 0 : tile % 4;
  const int64_t line = square / grid.columns;
  const auto origin = [](int64_t index, int64_t step, int dilation) {
    return dilation == 1 ? index * step : index / dilation * dilation * step + index % dilation;
  };
  const int64_t y = top + origin(line % grid.rows * grid.square + within / 2, step.rows, grid.dilation.rows);
  const int64_t x =
      left + origin(square % grid.columns * grid.square + within % 2, step.columns, grid.dilation.columns);
  // How many of the tile's pixels lie before this distance.
  const auto clip = [](int64_t distance, int most, int dilation) {
    return int(std::clamp<int64_t>(dilation == 1 ? distance : ceil_div(distance, dilation), 0, most));
  };
  Window at = {line / grid.rows, y, x};
  at.first_row = clip(-y, extent.rows, grid.dilation.rows);
  at.end_row = clip((rows << halvings()) - y, extent.rows, grid.dilation.rows);
  at.first_column = clip(-x, extent.columns, grid.dilation.columns);
  at.end_column = clip((columns << halvings()) - x, extent.columns, grid.dilation.columns);
  return at.area() ? at : Window{at.image};
}

Prefetcher TiledMap::lookahead(const float* data, Range tiles, Range part, int64_t steps) const {
  // Tiles use up the map at an even rate, and reach ahead by their own height.
  const int64_t pixels = grid.images * rows * columns,
                lead = (int64_t(size.rows) * grid.dilation.rows + top) * columns >> halvings();
  const auto reach = [&](int64_t tile) {
    return std::clamp<int64_t>(double(tile) / grid.tiles() * pixels + lead, 0, pixels);
  };
  const int64_t first = reach(tiles.begin), count = std::max<int64_t>(0, reach(tiles.end) - first);
  return Prefetcher(count ? data + first * channels + part.begin : data, count, length(part), channels, steps);
}

void TileReader::read(const float* data, const uint8_t* winners, Range tiles, Range channels, const Planes& planes,
                      float* to, float* sums) const {
  const Extent size = map_.size;
  const float* zeros = zeros_.data() + -reinterpret_cast<uintptr_t>(zeros_.data()) / sizeof(float) % kLine;
  const float *inner[kMaxSide * kMaxSide], *outer[kMaxSide * kMaxSide];  // all tiles inside the map share one list
  list_pixels({0, 0, 0, 0, size.rows, 0, size.columns}, size, {data, 0, map_.pitch(), map_.stride()}, zeros, inner);
  alignas(64) float stage[kMaxStageSide * kMaxStageSide * kBand];

  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, to += planes.width) {
    const Window at = map_.window(tile, size);
    // A plain map is read where it lies. The last vector of a pixel runs on into the next, in lanes that nothing uses.
    const int64_t reach =
        map_.offset(at, at.end_row - 1, at.end_column - 1) + channels.begin + whole_vectors(length(channels));
    const bool staged = map_.halvings() || reach > map_.floats(), inside = !staged && at.area() == size.area();
    if (!staged && !inside)
      list_pixels(at, size, {data, map_.offset(at, 0, 0), map_.pitch(), map_.stride()}, zeros, outer);
    const float* const* const pixels = inside ? inner : outer;
    int64_t shift = inside ? map_.offset(at, 0, 0) : 0, listed = staged ? 0 : channels.end;  // `pixels` reach so far
    float* chunk = to;
    for (int64_t begin = channels.begin; begin < channels.end; begin += planes.width, chunk += planes.chunk) {
      const int64_t end = std::min(begin + planes.width, channels.end);
      for (int64_t c = begin, width; c < end; c += width) {
        if (c >= listed) {
          shift = -c, listed = std::min(c + kBand, channels.end);
          const Pixels copies = stage_pixels(map_, at, data + c, winners ? winners + c : nullptr, listed - c, stage);
          list_pixels(at, size, copies, zeros, outer);
        }
        width = std::min(end, listed) - c;
        transform_.expand(pixels, c + shift, width, chunk + (c - begin), planes.plane);
        if (sums) add_pixels(pixels, size.area(), c + shift, width, sums + (c - channels.begin));
      }
    }
  }
}

void TileReader::read_together(const float* data, const uint8_t* winners, Range tiles, Range channels,
                               const Planes& planes, float* to, int threads) const {
  const int64_t size = ceil_div(length(tiles), 4 * threads);
  for_each_task(ceil_div(length(tiles), size), threads, [&](int64_t task, int) {
    read(data, winners, piece(tiles.begin + task * size, size, tiles.end), channels, planes,
         to + task * size * planes.width);
  });
}

void TileWriter::write(const float* from, const Planes& planes, Range tiles, Range channels,
                       const Target& target) const {
  const int square = map.grid.square;
  const Extent size = {square * map.size.rows, square * map.size.columns};
  const int64_t pitch = size.columns * kBand, width = channels.end - channels.begin;
  const auto finish_square = map.halvings() ? finisher<true>(activation.kind) : finisher<false>(activation.kind);
  Band band = {channels};
  target.scale ? copy_floats(target.scale + channels.begin, band.scale, width)
               : void(std::fill_n(band.scale, kBand, 1));
  if (target.bias) copy_floats(target.bias + channels.begin, band.bias, width);
  alignas(64) float stage[kMaxSquareSide * kMaxSquareSide * kBand];
  for (int64_t tile = tiles.begin; tile < tiles.end; tile += square * square) {
    for (int i = 0; i < square * square; ++i, from += planes.width) {
      transform.contract(from, planes.plane, width,
                         stage + i / 2 * map.size.rows * pitch + i % 2 * map.size.columns * kBand, pitch);
    }
    finish_square(*this, map.window(tile, size), stage, pitch, band, target);
  }
}

}  // namespace pyconv::PYCONV_TARGET::winograd
