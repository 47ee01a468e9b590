// The schemes that are compiled in, as transforms of tiles. Vectors run along the channels.
#pragma once

#include <vector>

#include "cpu/simd.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET::winograd {

constexpr int kMaxSide = 16;  // the most points, inputs or outputs of a scheme along one axis
constexpr int kMaxTaps = 7;
constexpr int64_t kBand = 64;  // channels that pass through a tile-sized buffer together

struct Extent {
  int rows, columns;

  int area() const { return rows * columns; }
};

// A vector of channels of a tile that has been transformed along one axis.
using HalfDone = Vec[kMaxSide][kMaxSide + 1];

// One matrix of a scheme, compiled for either axis. Equal rows of the matrix share a plane.
struct Line {
  int pixels, planes;
  void (*expand_down)(const float* const* pixels, int columns, int64_t offset, HalfDone& to);
  void (*expand_across)(const HalfDone& from, int rows, float* to, int64_t plane);
  void (*contract_across)(const float* from, int64_t plane, int rows, HalfDone& to);
  void (*contract_down)(const HalfDone& from, int columns, float* to, int64_t pitch);
};

// From pixels to planes: reads pixels[i] + offset, row-major, and writes plane p at to + p * plane.
using Expand = void(const float* const* pixels, int64_t offset, int64_t channels, float* to, int64_t plane);
// From planes to pixels: writes pixel (y, x) at to + y * pitch + x * kBand.
using Contract = void(const float* from, int64_t plane, int64_t channels, float* to, int64_t pitch);

// Both directions round `channels` up to whole vectors. The limit is the traffic between the first two caches.
struct Transform {
  Line down, across;
  Expand* fused_expand = nullptr;  // the commonest pairs of lines are also compiled as one
  Contract* fused_contract = nullptr;

  Extent extent() const { return {down.pixels, across.pixels}; }
  int planes() const { return down.planes * across.planes; }
  void expand(const float* const* pixels, int64_t offset, int64_t channels, float* to, int64_t plane) const;
  void contract(const float* from, int64_t plane, int64_t channels, float* to, int64_t pitch) const;
};

// The planes of one matrix product, c = a * b. They are those of the data, the filter and the result or, in the weight
// gradient, of the data, the result and the filter.
struct Point {
  uint8_t a, b, c;
  bool adds;  // an earlier point has written c
};

struct Algorithm {
  Transform data, filter, result;
  std::vector<Point> points;  // those with the same c follow each other
  int64_t depth;              // the most products to add up in one go, within the promised accuracy
};

// For the call's geometry and its attribute `tile`: the rows and columns of a tile of y or dy. Throws if there is none.
// The input gradient's algorithm is a forward pass over dy, and has no weight gradient of its own.
Algorithm find_algorithm(const Call& call, const ConvCall& conv, ConvPass pass);
// The same from the filter alone, at stride 1 on a map of more than 2x2 pixels.
Algorithm find_forward_algorithm(const Call& call, int64_t rows, int64_t columns);

}  // namespace pyconv::PYCONV_TARGET::winograd
