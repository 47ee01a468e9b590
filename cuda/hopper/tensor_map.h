// A tensor map tells the TMA unit where a tensor lies and what one copy moves. That is always a panel: packed rows of
// 32, 64 or 128 bytes, under the swizzle of that width. Whatever lies outside the tensor reads as zero.
//
// A map holds the tensor's address. It is made for each launch and travels among the kernel's arguments, so a graph's
// node gets a new one whenever its memory has moved.
#pragma once

#include <array>

#include "cuda/maps.h"

#ifdef PYCONV_EMULATED
#include "cuda/emulation/tma.h"
#else
#include <cuda.h>  // for its types: nothing links to the driver
#endif

namespace pyconv::PYCONV_GPU {

struct Panel {
  int rows, width;

  PYCONV_SHARED int bytes() const { return rows * width; }
};

PYCONV_SHARED constexpr int panel_width(int bytes) { return bytes <= 32 ? 32 : bytes <= 64 ? 64 : 128; }

// The top-left inputs of a convolution's windows, along one axis of a map.
struct WindowCorners {
  int size;  // of the map
  int first, stride, count;

  // TMA wants the last one counted from the map's far edge.
  int overhang() const { return first + (count - 1) * stride - (size - 1); }
  bool suit_tma() const {
    return stride <= 8 && first >= -128 && first < 128 && overhang() >= -128 && overhang() < 128;
  }
};

// Dense memory of `layers` matrices. A panel is a piece of one.
CUtensorMap matrix_map(const Map& memory, int layers, int rows, int columns, Panel panel);

// A dense (N, H, W, C) map. A panel has a row for each window, which holds some channels of one tap.
CUtensorMap patch_map(const Map& memory, int images, WindowCorners rows, WindowCorners columns, int channels,
                      Panel panel);

}  // namespace pyconv::PYCONV_GPU
