// Vectors run along channels, so a layer that writes only a few would leave most lanes idle. Several neighbouring
// pixels of its map are then seen as one pixel with that many times the channels, made by a wider filter: a copy of the
// real one for each pixel, each shifted a little further.
#pragma once

#include <algorithm>

#include "cpu/tile.h"
#include "math/conv_call.h"

namespace pyconv::PYCONV_TARGET {

// One axis of a pass: tap t of target o reads the source at (o * multiplier + t * dilation - padding) / divisor, if
// that is a whole number.
struct Reading {
  int64_t targets, taps, multiplier, dilation, padding, divisor;

  static Reading forward(int64_t outputs, int64_t taps, const ConvAxis& axis) {
    return {outputs, taps, axis.stride, axis.dilation, axis.padding, 1};
  }

  // The input gradient counts its taps backwards.
  static Reading backward(int64_t inputs, int64_t taps, const ConvAxis& axis) {
    return {inputs, taps, 1, axis.dilation, (taps - 1) * axis.dilation - axis.padding, axis.stride};
  }

  int64_t numerator(int64_t target, int64_t tap) const { return target * multiplier + tap * dilation - padding; }
};

struct Widening {
  int64_t factor = 1;  // pixels seen as one
  Reading narrow, wide;

  explicit Widening(const Reading& reading) : narrow(reading), wide(reading) {}

  // The best one for a pass that writes `channels` channels and sums `depth` products for each tap of this axis.
  Widening(const Reading& reading, int64_t channels, int64_t depth) : Widening(reading) {
    constexpr int64_t kStoreCost = 8;  // in multiply-adds
    double best = 0.8 * (reading.taps * depth / reading.divisor + kStoreCost);
    for (int64_t pixels = 2; channels < kLanes && pixels * channels <= kPanel; ++pixels) {
      if (reading.targets % pixels || pixels * reading.multiplier % reading.divisor) continue;
      const int64_t before = floor_div(reading.padding, reading.divisor);
      const int64_t taps = before + floor_div(reading.numerator(pixels - 1, reading.taps - 1), reading.divisor) + 1;
      const double cost = (double(taps) * depth + kStoreCost) * vectors_for(pixels * channels) / pixels;
      if (cost >= best || taps < 1) continue;
      best = 0.95 * cost, factor = pixels;
      wide = {reading.targets / pixels, taps, pixels * reading.multiplier / reading.divisor, 1, before, 1};
    }
  }

  // Calls body(pixel, tap, wide_tap) for each place of a real tap in the wide filter.
  template <class Body>
  void for_each_tap(const Body& body) const {
    for (int64_t pixel = 0; pixel < factor; ++pixel)
      for (int64_t tap = 0; tap < narrow.taps; ++tap)
        if (const int64_t at = narrow.numerator(pixel, tap); at % narrow.divisor == 0)
          body(pixel, tap, at / narrow.divisor + wide.padding);
  }

 private:
  static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
};

}  // namespace pyconv::PYCONV_TARGET
