// Activations times packed weights, with float32 sums.
//
// Weights are stored in panels of two vectors of outputs: [panel][input][2 * kLanes]. They keep the
// checkpoint's precision and are widened in registers. Each output is one chain of multiply-adds over
// the inputs in order, whatever tile it falls in, which is what makes it batch-invariant.
#pragma once

#include <algorithm>

#include "buffers.h"
#include "thread_pool.h"

namespace rayloom {

enum WeightType : int32_t { kBFloat16, kFloat16, kFloat32 };

// Mirrored in abi.py and filled by packing.py.
struct Matrix {
  const char* weights;
  const float* bias;  // in panel order, or null
  int32_t panels, inputs;
  WeightType type;
};

constexpr int kPanel = 2 * kLanes;
constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
constexpr int kBlockRows = 96;  // rows whose activations stay in L2 while the weights pass by

constexpr int bytes_per_input(WeightType type) { return kPanel * (type == kFloat32 ? 4 : 2); }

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

// Weights that a later tile needs, fetched a little for each input so that memory and arithmetic overlap.
struct Lookahead {
  const char* next;
  int bytes_per_input;
};

template <WeightType Type, int Rows>
__attribute__((noinline)) void multiply_tile(const char* panel, int inputs, const float* x, size_t stride,
                                             Lookahead ahead, Floats (*result)[2]) {
  Floats sums[Rows][2];
  UNROLL for (int row = 0; row < Rows; row++) sums[row][0] = sums[row][1] = splat(0);
  for (int stripe = 0; stripe < inputs / kStripe; stripe++, x += stride) {
    _Pragma("GCC unroll 2") for (int i = 0; i < kStripe; i++) {
      Floats first, second;
      widen<Type>(panel, first, second);
      panel += bytes_per_input(Type);
      __builtin_prefetch(ahead.next, 0, 2);
      ahead.next += ahead.bytes_per_input;
      UNROLL for (int row = 0; row < Rows; row++) {
        Floats value = splat(x[row * kStripe + i]);
        sums[row][0] = fma(value, first, sums[row][0]);
        sums[row][1] = fma(value, second, sums[row][1]);
      }
    }
  }
  UNROLL for (int row = 0; row < Rows; row++) result[row][0] = sums[row][0], result[row][1] = sums[row][1];
}

template <class Body>
ALWAYS_INLINE void with_weight_type(WeightType type, Body body) {
  if (type == kBFloat16) body(std::integral_constant<WeightType, kBFloat16>{});
  if (type == kFloat16) body(std::integral_constant<WeightType, kFloat16>{});
  if (type == kFloat32) body(std::integral_constant<WeightType, kFloat32>{});
}

// The start of part `index` when `total` is cut into `parts` nearly equal ones.
constexpr int even_cut(int total, int parts, int index) { return int(int64_t(total) * index / parts); }

// Calls finish(row, panel, first, second) with each row's two vectors of outputs for each panel.
template <class Finish>
void matmul(ThreadPool& pool, const Activations& x, const Matrix& matrix, const Finish& finish) {
  constexpr int kStreamingDistance = 4096;
  const int input_bytes = bytes_per_input(matrix.type), blocks = divide_up(x.rows(), kBlockRows);
  const size_t panel_bytes = size_t(input_bytes) * matrix.inputs;
  pool.run(blocks * matrix.panels, [&](int task, int) {
    const int block = task / matrix.panels, panel = task % matrix.panels;
    const int block_start = even_cut(x.rows(), blocks, block);
    const int block_rows = even_cut(x.rows(), blocks, block + 1) - block_start;
    const int tiles = divide_up(block_rows, kTileRows);
    const char* weights = matrix.weights + panel * panel_bytes;
    // One tile streams its panel; several share the work of fetching the next panel.
    Lookahead ahead{weights + (tiles == 1 ? kStreamingDistance : panel_bytes), divide_up(input_bytes, tiles)};
    for (int tile = 0; tile < tiles; tile++) {
      const int start = block_start + even_cut(block_rows, tiles, tile);
      const int rows = block_start + even_cut(block_rows, tiles, tile + 1) - start;
      Floats sums[kTileRows][2];
      with_weight_type(matrix.type, [&](auto type) {
        with_constant<kTileRows>(rows, [&](auto count) {
          multiply_tile<decltype(type)::value, decltype(count)::value>(weights, matrix.inputs, x.at(start, 0),
                                                                       x.stride(), ahead, sums);
        });
      });
      ahead.next += size_t(ahead.bytes_per_input) * matrix.inputs;
      for (int row = 0; row < rows; row++) {
        if (matrix.bias) {
          sums[row][0] += load(matrix.bias + panel * kPanel);
          sums[row][1] += load(matrix.bias + panel * kPanel + kLanes);
        }
        finish(start + row, panel, sums[row][0], sums[row][1]);
      }
    }
  });
}

// Copies the weights of one output into a row. This lets tied embeddings share the output matrix.
inline void unpack_output(const Matrix& matrix, int output, Activations& to, int row) {
  const int input_bytes = bytes_per_input(matrix.type), column = output % kPanel;
  const char* panel = matrix.weights + size_t(output / kPanel) * input_bytes * matrix.inputs;
  with_weight_type(matrix.type, [&](auto type) {
    for (int input = 0; input < matrix.inputs; input++) {
      Floats pair[2];
      widen<decltype(type)::value>(panel + size_t(input) * input_bytes, pair[0], pair[1]);
      *to.at(row, input) = pair[column / kLanes][column % kLanes];
    }
  });
}

}  // namespace rayloom
