#include "cuda/emulation/tma.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "cuda/emulation/fibers.h"

namespace pyconv::emulated {
namespace {

constexpr int kUnit = 16;

// The limits that cuda.h gives for both kinds of map.
bool describe(CUtensorMap& map, CUtensorMapDataType type, cuuint32_t rank, void* data, const cuuint64_t* sizes,
              const cuuint64_t* strides, const cuuint32_t* steps, CUtensorMapSwizzle swizzle) {
  map = {static_cast<unsigned char*>(data), type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 ? 4 : 2, 16 << swizzle};
  bool valid = rank == 4 && data && reinterpret_cast<uintptr_t>(data) % kUnit == 0;
  for (int dim = 0; valid && dim < 4; ++dim) {
    map.sizes[dim] = sizes[dim], map.strides[dim] = dim ? strides[dim - 1] : map.element_bytes;
    map.steps[dim] = steps[dim];
    valid = sizes[dim] >= 1 && sizes[dim] <= uint64_t{1} << 32 && steps[dim] >= 1 && steps[dim] <= 8 &&
            (dim == 0 || (strides[dim - 1] % kUnit == 0 && strides[dim - 1] < uint64_t{1} << 40));
  }
  return valid;
}

// The driver allows narrower rows too, but nothing here says where they land.
bool fills_swizzle(const CUtensorMap& map) { return map.box[0] * map.element_bytes == map.width; }

int box_rows(const CUtensorMap& map) { return map.box[1] * map.box[2] * map.box[3]; }

uint32_t rounded_to_tf32(uint32_t bits) {
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return (is_nan ? 0x7fffffff : bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
}

void copy_row(const CUtensorMap& map, const int64_t (&at)[4], uint32_t to) {
  unsigned char row[128] = {};
  bool inside = true;
  int64_t offset = 0;
  for (int dim = 0; dim < 4; ++dim) {
    inside = inside && at[dim] >= 0 && at[dim] < map.sizes[dim];
    offset += at[dim] * map.strides[dim];
  }
  if (inside) std::memcpy(row, map.data + offset, std::min<int64_t>(map.box[0], map.sizes[0] - at[0]) * map.strides[0]);
  for (int byte = 0; map.element_bytes == 4 && byte < map.width; byte += 4) {
    uint32_t bits;
    std::memcpy(&bits, row + byte, 4);
    bits = rounded_to_tf32(bits);
    std::memcpy(row + byte, &bits, 4);
  }
  for (int byte = 0; byte < map.width; byte += kUnit)
    std::memcpy(swizzled_unit(to + byte, map.width), row + byte, kUnit);
}

void land(const TensorLoad& load) {
  const auto& [to, map, im2col, start, offsets] = load;
  int64_t at[4] = {start[0], start[1], start[2], start[3]};
  for (int row = 0; row < box_rows(map); ++row) {
    copy_row(map, {at[0], at[1] + offsets[0], at[2] + offsets[1], at[3]}, to + row * map.width);
    for (int dim = 1; dim < 4; ++dim) {
      at[dim] += map.steps[dim];
      if (dim == 3 || at[dim] < (im2col ? map.sizes[dim] + map.upper[dim - 1] : start[dim] + map.box[dim])) break;
      at[dim] = im2col ? map.lower[dim - 1] : start[dim];
    }
  }
}

struct Barrier {
  int arrivals, missing;
  int expected_bytes = 0, loading_bytes = 0;
  std::vector<TensorLoad> loads;
  unsigned phase = 0, changes = 0;
  bool fenced = false;
  uint64_t block = block_serial();
  unsigned initialiser = threadIdx.x;

  bool is_complete() const { return missing == 0 && loading_bytes == expected_bytes; }

  void end_phase() {
    for (const TensorLoad& load : loads) land(load);
    note_unfinished(-static_cast<int>(loads.size()));
    loads.clear();
    missing = arrivals, expected_bytes = loading_bytes = 0, ++phase, ++changes;
  }
};

std::map<uint32_t, Barrier> barriers;

Barrier& barrier_at(uint32_t address) {
  const auto found = barriers.find(address);
  if (found == barriers.end() || found->second.block != block_serial()) trap("a barrier that was not initialised");
  return found->second;
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (!describe(*map, type, rank, data, sizes, strides, steps, swizzle)) return CUDA_ERROR_INVALID_VALUE;
  for (int dim = 0; dim < 4; ++dim) {
    if (box[dim] < 1 || box[dim] > 256 || steps[dim] != 1) return CUDA_ERROR_INVALID_VALUE;
    map->box[dim] = box[dim];
  }
  return fills_swizzle(*map) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (!describe(*map, type, rank, data, sizes, strides, steps, swizzle)) return CUDA_ERROR_INVALID_VALUE;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [least, most] = std::minmax(lower[axis], upper[axis]);
    if (least < -128 || most > 127 || lower[axis] >= map->sizes[axis + 1] + upper[axis])
      return CUDA_ERROR_INVALID_VALUE;
    map->lower[axis] = lower[axis], map->upper[axis] = upper[axis];
  }
  map->im2col = true;
  map->box[0] = channels, map->box[1] = pixels, map->box[2] = map->box[3] = 1;
  return fills_swizzle(*map) && pixels >= 1 && pixels <= 1024 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

unsigned char* swizzled_unit(uint32_t address, int width) {
  const uint32_t line = address / 128 % (width / kUnit);
  return shared_bytes_at(address ^ line * kUnit, kUnit);
}

void begin_tensor_load(const TensorLoad& load, uint32_t address) {
  const CUtensorMap& map = load.map;
  if (load.im2col != map.im2col) trap("a TMA load with the other kind of tensor map");
  if (load.to % (8 * map.width) || load.start[0] < 0 || load.start[0] * map.element_bytes % kUnit) {
    trap("a misaligned TMA load");
  }
  for (int axis = 0; map.im2col && axis < 2; ++axis) {
    const int start = load.start[axis + 1];
    if (start < map.lower[axis] || start >= map.sizes[axis + 1] + map.upper[axis] || load.offsets[axis] > 255) {
      trap("an im2col load that starts outside its box, or reaches too far");
    }
  }
  Barrier& barrier = barrier_at(address);
  if (!barrier.fenced) trap("a TMA load on a barrier with no fence after its initialisation");
  const int bytes = box_rows(map) * map.width;
  std::memset(shared_bytes_at(load.to, bytes), kPoison, bytes);
  barrier.loads.push_back(load);
  barrier.loading_bytes += bytes, ++barrier.changes;
  note_unfinished(1);
  if (barrier.missing == 0 && barrier.loading_bytes > barrier.expected_bytes) trap("more bytes than a barrier expects");
}

void init_barrier(uint32_t address, int arrivals) {
  if (address % 8) trap("a misaligned barrier");
  shared_bytes_at(address, 8);
  barriers.erase(address);
  barriers.emplace(address, Barrier{arrivals, arrivals});
}

void fence_for_tma() {
  for (auto& [address, barrier] : barriers) barrier.fenced |= barrier.initialiser == threadIdx.x;
}

void arrive_expecting(uint32_t address, int bytes) {
  Barrier& barrier = barrier_at(address);
  if (barrier.missing == 0) trap("too many arrivals at a barrier");
  --barrier.missing, barrier.expected_bytes += bytes;
  if (barrier.is_complete() && barrier.loads.empty()) barrier.end_phase();
}

// Whoever waited goes first, and overwrites what this thread has given up.
void arrive(uint32_t address) {
  arrive_expecting(address, 0);
  wait_for_change(nullptr, 0);
}

void wait_for_phase(uint32_t address, int parity) {
  for (Barrier& barrier = barrier_at(address); barrier.phase % 2 == unsigned(parity);) {
    barrier.is_complete() ? barrier.end_phase() : wait_for_change(&barrier.changes, barrier.changes);
  }
}

}  // namespace pyconv::emulated
