// Packed weights, and the tile that multiplies float32 activations by them.
//
// Weights are stored in panels of two vectors of outputs: [panel][input][2 * kLanes]. They keep the
// checkpoint's precision and are widened in registers. Each output is one chain of multiply-adds
// over the inputs in order, whatever tile it falls in, which is what makes it batch-invariant.
#pragma once

#include <algorithm>

#include "buffers.h"

namespace rayloom {

// The types from kInt4 on are quantized, and groups.h has their layout.
enum WeightType : int32_t {
  kBFloat16,
  kFloat16,
  kFloat32,
  kBFloat16Pairs,
  kInt4,
  kInt5,
  kInt6,
  kInt8,
  kFp4,
  kFp8,
};

constexpr bool is_quantized(WeightType type) { return type >= kInt4; }

// Mirrored in abi.py and filled by packing.py.
struct Matrix {
  const char* weights;
  const float* bias;  // in panel order, or null
  int32_t panels, inputs, outputs;
  WeightType type;
  // The rest is for quantized types.
  int32_t group = 0;       // How many inputs share a scale. A multiple of kStripe, and 256 at most.
  int32_t scale_size = 0;  // In bytes: scales and offsets are float16 or float32.
  int32_t has_offsets = 0;
  const int32_t* input_order = nullptr;  // The input that each column multiplies, or null.
};

constexpr int kPanel = 2 * kLanes;
constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
constexpr int kInputsPerPrefetch = 2;

// A tile of few rows waits for memory, and a core reads several streams faster than it reads one.
// So such a tile spends its spare registers on further panels.
constexpr int kMostTilePanels = 4;
constexpr int most_panels_for(int rows) { return std::clamp(kTileRows / rows, 1, kMostTilePanels); }

// Some CPUs load only one vector a cycle while they multiply two. Six rows by two panels need 10
// loads for 24 multiplications, where twelve rows by one need 14. Other types gain nothing by that,
// as each of their panels also has to be widened.
constexpr int tile_rows_for(WeightType type) { return type == kFloat32 ? 6 : kTileRows; }

constexpr int bytes_per_input(WeightType type) { return kPanel * (type == kFloat32 ? 4 : 2); }

template <class Body>
ALWAYS_INLINE void with_float_type(WeightType type, Body body) {
  if (type == kBFloat16) body(std::integral_constant<WeightType, kBFloat16>{});
  if (type == kFloat16) body(std::integral_constant<WeightType, kFloat16>{});
  if (type == kFloat32) body(std::integral_constant<WeightType, kFloat32>{});
}

template <WeightType Type>
ALWAYS_INLINE void widen(const char* packed, Floats& first, Floats& second) {
  if constexpr (Type == kBFloat16) {
    // The two vectors share 32-bit words, so widening is one shift and one mask.
    Words pairs = load<Words>(packed);
    first = (Floats)(pairs << 16);
    second = (Floats)(pairs & 0xffff0000u);
  } else if constexpr (Type == kFloat16) {
    first = load_halves(packed);
    second = load_halves(packed + sizeof(Floats) / 2);
  } else {
    first = load(packed);
    second = load(packed + sizeof(Floats));
  }
}

// Weights that a later tile needs, fetched a little at a time so that memory and arithmetic
// overlap.
struct Lookahead {
  const char* next;
  int stride;

  // `Bytes` is how much of each of its panels the caller reads between two calls.
  template <int Bytes, int Panels>
  ALWAYS_INLINE void fetch(size_t panel_bytes) {
    UNROLL for (int panel = 0; panel < Panels; panel++) {
      UNROLL for (int offset = 0; offset < Bytes; offset += 64) {
        __builtin_prefetch(next + panel * panel_bytes + offset, 0, 2);
      }
    }
    next += stride;
  }
};

// Multiplies `Rows` rows by `Panels` neighbouring panels. `result` is [panel][result_rows].
template <WeightType Type, int Rows, int Panels>
__attribute__((noinline)) void multiply_tile(const char* packed, int inputs, const float* x,
                                             size_t stride, Lookahead ahead, Floats (*result)[2],
                                             int result_rows) {
  const size_t panel_bytes = size_t(inputs) * bytes_per_input(Type);
  Floats sums[Panels * Rows][2];
  UNROLL for (int i = 0; i < Panels * Rows; i++) sums[i][0] = sums[i][1] = splat(0);
  for (int stripe = 0; stripe < inputs / kStripe; stripe++, x += stride) {
    UNROLL for (int start = 0; start < kStripe; start += kInputsPerPrefetch) {
      // Where many tiles share the fetching, most of a float32 tile's prefetches would be repeats.
      if (Type == kFloat32 && ahead.stride <= 64) {
        ahead.fetch<64, Panels>(panel_bytes);
      } else {
        ahead.fetch<kInputsPerPrefetch * bytes_per_input(Type), Panels>(panel_bytes);
      }
      // Stripes lie too far apart for the hardware to fetch ahead, and those of a wide matrix
      // outgrow L2.
      UNROLL for (int row = start / kInputsPerPrefetch; row < Rows;
                  row += kStripe / kInputsPerPrefetch) {
        __builtin_prefetch(x + 2 * stride + row * kStripe);
      }
      UNROLL for (int i = 0; i < kInputsPerPrefetch; i++) {
        UNROLL for (int panel = 0; panel < Panels; panel++) {
          Floats weights[2];
          widen<Type>(packed + panel * panel_bytes, weights[0], weights[1]);
          UNROLL for (int row = 0; row < Rows; row++) {
            add_products(splat(x[row * kStripe + start + i]), weights, sums[panel * Rows + row]);
          }
        }
        packed += bytes_per_input(Type);
      }
    }
  }
  UNROLL for (int i = 0; i < Panels * Rows; i++) {
    Floats* outputs = result[i / Rows * result_rows + i % Rows];
    outputs[0] = sums[i][0];
    outputs[1] = sums[i][1];
  }
}

}  // namespace rayloom
