#include "cuda/emulation/warpgroup.h"

#include <cstring>
#include <deque>

#include "cuda/emulation/fibers.h"
#include "cuda/emulation/tensor_core.h"
#include "cuda/emulation/tma.h"

namespace pyconv::emulated {
namespace {

struct Started {
  Wgmma product;
  float* sums[32];
  int batch;
};

// Each warp computes its own 16 rows.
struct WarpState {
  uint64_t block = 0;
  std::deque<Started> started;
  int batches = 0;
  bool fenced = false;
};

WarpState warp_states[kMaxThreads / 32];

WarpState& this_warp() {
  WarpState& warp = warp_states[threadIdx.x / 32];
  if (warp.block != block_serial()) warp = {block_serial()};
  return warp;
}

// `count` rows or columns of a factor from `first` on, as values[depth][index], in the canonical layouts of the PTX
// manual.
void read_factor(const Wgmma& product, int side, int first, int count, float (&values)[16][256]) {
  const uint64_t descriptor = product.descriptors[side];
  const auto field = [&](int bit) { return static_cast<uint32_t>(descriptor >> bit & 0x3fff) * 16; };
  const uint32_t start = field(0), leading = field(16), stride = field(32);
  const int width = 256 >> (descriptor >> 62), halves = product.type == DType::Float32 ? 1 : 2;
  const auto unpack = [&](uint32_t address, auto put) {
    uint32_t words[4];
    std::memcpy(words, swizzled_unit(address, width), sizeof words);
    for (int i = 0; i < 4 * halves; ++i) put(i, value_in(words[i / halves], i % halves, product.type));
  };
  for (int index = 0; index < count; ++index) {
    for (int unit = 0; unit < 2; ++unit) {
      if (product.by_depth[side]) {
        const int row = first + index;
        unpack(start + row / 8 * stride + row % 8 * width + 16 * unit,
               [&](int i, float value) { values[4 * halves * unit + i][index] = value; });
      } else {
        const int eight = index / 8 * 8, byte = 2 * (first + eight);
        unpack(start + byte / width * leading + byte % width + unit * stride + index % 8 * width,
               [&](int i, float value) { values[8 * unit + index % 8][eight + i] = value; });
      }
    }
  }
}

void multiply(const Started& started) {
  static float left[16][256], right[16][256];
  const Wgmma& product = started.product;
  read_factor(product, 0, threadIdx.x / 32 % 4 * 16, 16, left);
  read_factor(product, 1, 0, product.columns, right);
  const int depth = product.type == DType::Float32 ? 8 : 16;
  for (int row = 0; row < 16; ++row) {
    for (int first = 0; first < product.columns; first += 8) {
      float sums[8] = {};
      for (int k = 0; k < depth; ++k) {
        for (int i = 0; i < 8; ++i) sums[i] += left[k][row] * right[k][first + i];
      }
      for (int i = 0; i < 8; ++i) started.sums[row % 8 * 4 + i / 2][first / 2 + row / 8 * 2 + i % 2] += sums[i];
    }
  }
}

// All 32 lanes must get here. It returns true in the one that goes on first.
bool meet_warp() {
  bool first = false;
  with_warp([](void* const* lanes) { *static_cast<bool*>(lanes[runs_in_reverse() ? 31 : 0]) = true; }, &first);
  return first;
}

}  // namespace

void begin_wgmmas() {
  if (meet_warp()) this_warp().fenced = true;
}

void begin_wgmma(const Wgmma& product, float* sums) {
  if (threadIdx.x / 128 >= blockDim.x / 128) trap("a wgmma outside a whole warpgroup");
  if (!this_warp().fenced) trap("a wgmma with no fence before it");
  for (const uint64_t descriptor : product.descriptors) {
    if (descriptor >> 62 == 0 || descriptor & 0x3fffc000c000c000) trap("a wgmma descriptor with stray bits");
  }
  struct Lane {
    const Wgmma& product;
    float* sums;
  } mine{product, sums};
  const auto start = [](void* const* lanes) {
    Started started{static_cast<Lane*>(lanes[0])->product, {}, this_warp().batches};
    for (int lane = 0; lane < 32; ++lane) started.sums[lane] = static_cast<Lane*>(lanes[lane])->sums;
    this_warp().started.push_back(started);
    note_unfinished(1);
  };
  with_warp(start, &mine);
}

void commit_wgmmas() {
  if (meet_warp()) ++this_warp().batches;
}

void finish_wgmma_batches(int leave) {
  if (!meet_warp()) return;
  WarpState& warp = this_warp();
  for (; !warp.started.empty() && warp.started.front().batch < warp.batches - leave; warp.started.pop_front()) {
    multiply(warp.started.front());
    note_unfinished(-1);
  }
  warp.fenced = warp.fenced && leave > 0;  // other instructions may now touch the sums
}

}  // namespace pyconv::emulated
