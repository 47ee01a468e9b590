// The schemes that are compiled in, as transforms of tiles. Vectors run along the channels.
#pragma once

#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET::winograd {

constexpr int kMaxSide = 13;  // the most points, inputs or outputs of a scheme along one axis
constexpr int kMaxTaps = 7;
constexpr int64_t kBand = 64;  // channels that pass through a tile-sized buffer together

// From pixels to points: reads pixels[i] + offset, row-major, and writes point p at to + p * plane.
using Expand = void (*)(const float* const* pixels, int64_t offset, int64_t channels, float* to, int64_t plane);
// From points to pixels: writes pixel (y, x) at to + y * pitch + x * kBand.
using Contract = void (*)(const float* from, int64_t plane, int64_t channels, float* to, int64_t pitch);

struct Extent {
  int rows, columns;

  int area() const { return rows * columns; }
};

// All transforms round `channels` up to whole vectors.
struct Algorithm {
  Extent inputs, outputs, taps;  // of a tile, and of the filter
  int points, filter_points;
  int64_t depth;  // the most products to add up in one go, within the promised accuracy
  // Points with the same transformed filter share a plane of it. Planes are numbered as they first occur.
  uint8_t filter_plane[kMaxSide * kMaxSide];
  Expand expand_inputs, expand_taps, expand_outputs;
  Contract contract_outputs, contract_taps;
};

// For the call's geometry and its attribute `tile`: the rows and columns of a tile of y or dy. Throws if there is none.
// The input gradient's algorithm is a forward pass over dy, and has no weight gradient of its own.
Algorithm find_algorithm(const Call& call, const ConvCall& conv, ConvPass pass);
// The same from the filter alone, at stride 1 on a map of more than 2x2 pixels.
Algorithm find_forward_algorithm(const Call& call, int64_t rows, int64_t columns);

}  // namespace pyconv::PYCONV_TARGET::winograd
