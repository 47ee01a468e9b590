// Passes over a channels-last map that keep something for each channel, for the normalisations. Coefficients and sums
// lie in tables that repeat the channels up to a whole number of vectors, so few channels waste no lanes.
#pragma once

#include <numeric>

#include "cpu/spacing.h"
#include "cpu/vectors.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET::channel_sums {

// Cuts a map into lines, which the threads share. A line is as long as the tables or, behind a pool, a row of
// windows, which may be cut short by an odd edge.
struct Walk {
  int64_t size, H, W, C;
  bool pooled;
  int64_t width, lines, block_lines;
  int threads;

  // `shape` is N, H, W and C.
  Walk(const int64_t* shape, int most_threads, bool pooled)
      : size(shape[0] * shape[1] * shape[2] * shape[3]), H(shape[1]), W(shape[2]), C(shape[3]), pooled(pooled) {
    const int64_t period = std::lcm<int64_t>(C, kLanes);
    width = pooled || period > 1024 ? C : std::min(round_up(256, period), size);
    lines = pooled ? shape[0] * ceil_div(H, 2) : ceil_div(size, width);
    block_lines = pooled ? ceil_div(128, W) : 64;  // few enough terms to add in float32
    threads = streaming_threads(size, int(std::min<int64_t>(most_threads, lines)));
  }

  int64_t table() const { return round_up(width, 16); }

  template <class Body>
  PYCONV_INLINE void blocks(int thread, bool backwards, const Body& body) const {
    const Range all = share(lines, thread, threads);
    for (int64_t i = 0, count = ceil_div(all.end - all.begin, block_lines); i < count; ++i) {
      const int64_t begin = all.begin + (backwards ? count - 1 - i : i) * block_lines;
      body(Range{begin, std::min(begin + block_lines, all.end)});
    }
  }

  // Without a pool: calls body(at, c, lanes) for each vector, which is at `at + c` in the map and `c` in the tables.
  template <class Body>
  PYCONV_INLINE void vectors(Range lines, const Body& body) const {
    for (int64_t at = lines.begin * width; at < lines.end * width; at += width)
      for_vectors(0, std::min(width, size - at), [&](int64_t c, int lanes) PYCONV_LOOP_BODY { body(at, c, lanes); });
  }

  // Behind a pool: calls body(corners, out, c, lanes) for each vector of each whole window of `x`, and edge(at) for
  // each pixel that no window covers. `corners` are places in the map, and `out` is one in the pooled map.
  template <class Body, class Edge>
  PYCONV_INLINE void windows(const float* x, Range lines, const Body& body, const Edge& edge) const {
    const int64_t row = W * C, P = H / 2, Q = W / 2;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t image = line / ceil_div(H, 2), p = line % ceil_div(H, 2), top = (image * H + 2 * p) * row;
      int64_t at = top, ahead = top + 2 * row;  // the hardware loses track of two short rows read in turns
      for (int64_t out = (image * P + p) * Q * C; p < P && at + C < top + row; at += 2 * C, out += C) {
        const int64_t corners[] = {at, at + C, at + row, at + row + C};
        for_vectors(0, C, [&](int64_t c, int lanes) PYCONV_LOOP_BODY {
          for (int i = 0; i < 4 * lanes; i += 16) prefetch(x, ahead + i);
          ahead += 4 * lanes;
          body(corners, out, c, lanes);
        });
      }
      for (; at < top + row; at += C)
        for (int below = 0; below <= (p < P); ++below) edge(at + below * row);
    }
  }

  template <class Value>
  void fill(float* table, const Value& value) const {
    for (int64_t c = 0; c < C; ++c) table[c] = value(c);
    for (int64_t i = C; i < width; i += C) std::copy_n(table, C, table + i);
    std::fill(table + width, table + this->table(), 0.f);
  }
};

// Two sums for each channel. A thread adds a block in float32, and its blocks in float64.
struct Sums {
  Walk walk;
  float* memory;

  static int64_t floats(const Walk& walk) { return start(walk, walk.threads - 1) + 6 * walk.table(); }

  // Calls body(block, first, second), which adds to those tables.
  template <class Body>
  PYCONV_INLINE void gather(int thread, bool backwards, const Body& body) const {
    const int64_t table = walk.table();
    float* recent = memory + start(walk, thread);
    double* total = totals(thread);
    std::fill_n(recent, 2 * table, 0.f);
    std::fill_n(total, 2 * table, 0.0);
    walk.blocks(thread, backwards, [&](Range block) PYCONV_LOOP_BODY {
      body(block, recent, recent + table);
      for (int64_t i = 0; i < 2 * table; ++i) total[i] += recent[i], recent[i] = 0;
    });
  }

  // Adds up the threads and the repeats, after which first(c) and second(c) hold.
  void combine() const {
    double* total = totals(0);
    for (int thread = 1; thread < walk.threads; ++thread)
      for (int64_t i = 0; i < 2 * walk.table(); ++i) total[i] += totals(thread)[i];
    for (double* sums : {total, total + walk.table()})
      for (int64_t i = walk.C; i < walk.width; i += walk.C)
        for (int64_t c = 0; c < walk.C; ++c) sums[c] += sums[i + c];
  }

  double first(int64_t c) const { return totals(0)[c]; }
  double second(int64_t c) const { return totals(0)[walk.table() + c]; }

 private:
  // The tables that all threads read lie before `memory`.
  static int64_t start(const Walk& walk, int thread) {
    return walk.threads == 1 ? 0 : spaced(0) + thread * spaced(6 * walk.table());
  }
  double* totals(int thread) const {
    return reinterpret_cast<double*>(memory + start(walk, thread) + 2 * walk.table());
  }
};

// Stores the whole vector, since the next load would stall on a masked store.
PYCONV_INLINE void add_to(float* sums, Vec terms, int lanes) {
  store(sums, load(sums) + (lanes == kLanes ? terms : lane_numbers() < lanes ? terms : Vec{}));
}

// The mean of a few scattered pixels: near enough to the true one that squares about it lose nothing.
inline float guess_mean(const float* channel, int64_t pixels, int64_t C) {
  double sum = 0;
  for (double place : {0.113, 0.382, 0.631, 0.877}) sum += channel[int64_t(place * pixels) * C];
  return float(sum / 4);
}

// Arguments are copies that no store can alias, so that they stay in registers.
inline void add_up_distances(const Sums sums, const float* x, const float* center, int thread) {
  sums.gather(thread, true, [&](Range block, float* first, float* second) PYCONV_LOOP_BODY {
    sums.walk.vectors(block, [&](int64_t at, int64_t c, int lanes) PYCONV_LOOP_BODY {
      prefetch(x, at + c + kAhead);
      const Vec distance = load(x + at + c, lanes) - load(center + c);
      add_to(first + c, distance, lanes);
      add_to(second + c, distance * distance, lanes);
    });
  });
}

// Calls found(c, mean, squares), with the sum of the squared distances from that mean. `center` is a spare table.
template <class Found>
void measure_channels(const Sums& sums, const float* x, float* center, const Found& found) {
  const Walk& walk = sums.walk;
  const int64_t pixels = walk.size / walk.C;
  const double share = 1.0 / pixels;
  const auto measure = [&] {
    parallel(walk.threads, [&](int thread, int) { add_up_distances(sums, x, center, thread); });
    sums.combine();
  };
  const auto squares = [&](int64_t c) { return sums.second(c) - sums.first(c) * sums.first(c) * share; };

  walk.fill(center, [&](int64_t c) { return guess_mean(x + c, pixels, walk.C); });
  measure();
  bool cancelled = false;  // the guess was several deviations off
  for (int64_t c = 0; c < walk.C; ++c) cancelled |= sums.second(c) > 64 * squares(c);
  if (cancelled) {
    walk.fill(center, [&](int64_t c) { return float(center[c] + sums.first(c) * share); });
    measure();
  }
  for (int64_t c = 0; c < walk.C; ++c) found(c, center[c] + sums.first(c) * share, squares(c) < 0 ? 0 : squares(c));
}

}  // namespace pyconv::PYCONV_TARGET::channel_sums
