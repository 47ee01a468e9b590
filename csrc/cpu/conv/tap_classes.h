// The targets along one axis of a pass, grouped by the taps that reach the source.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/conv/widening.h"

namespace pyconv::PYCONV_TARGET {

// Targets that use the same taps, at the same distances from their bases.
struct TapClass {
  int64_t first_tap, taps, first_distance;
  std::vector<int64_t> members, bases;
};

struct Axis : Reading {
  int64_t sources;
  int64_t tap_step, distance_step;  // between the taps of a class
  std::vector<TapClass> classes;

  // Only the first `used` targets are computed.
  Axis(const Reading& reading, int64_t sources, int64_t used)
      : Reading(reading),
        sources(sources),
        tap_step(divisor / std::gcd(divisor, dilation)),
        distance_step(dilation / std::gcd(divisor, dilation)) {
    for (int64_t target = 0; target < used; ++target) {
      TapClass own = {};
      for (int64_t tap = taps - 1; tap >= 0; --tap) {
        const int64_t at = numerator(target, tap);
        if (at < 0 || at % divisor || at / divisor >= sources) continue;
        own.first_tap = tap, ++own.taps, own.first_distance = at / divisor - base(target);
      }
      const auto same = [&](const TapClass& other) {
        return other.first_tap == own.first_tap && other.taps == own.taps && other.first_distance == own.first_distance;
      };
      const auto found = std::find_if(classes.begin(), classes.end(), same);
      TapClass& joined = found == classes.end() ? classes.emplace_back(own) : *found;
      joined.members.push_back(target), joined.bases.push_back(base(target));
    }
  }

  int64_t base(int64_t target) const {
    return divisor == 1 ? target * multiplier : divisor == 2 ? target >> 1 : target / divisor;
  }
};

}  // namespace pyconv::PYCONV_TARGET
