// Cuts a matrix product into tiles, and spreads them over the threads.
#pragma once

#include <algorithm>

#include "int8.h"
#include "thread_pool.h"

namespace rayloom {

constexpr int kBlockRows = 96;  // rows whose activations stay in L2 while the weights pass by

inline size_t panel_bytes(const Matrix& matrix) {
  return matrix.type == kInt8 ? size_t(kGroupBytes) * divide_up(matrix.inputs, kGroupInputs)
                              : size_t(bytes_per_input(matrix.type)) * matrix.inputs;
}

// The start of part `index` when `total` is cut into `parts` nearly equal ones.
constexpr int even_cut(int total, int parts, int index) { return int(int64_t(total) * index / parts); }

class Matmul {
 public:
  explicit Matmul(ThreadPool& pool) : pool_(pool) {}

  // Calls finish(row, panel, first, second) with each row's two vectors of outputs for each panel.
  template <class Finish>
  void operator()(const Activations& x, const Matrix& matrix, const Finish& finish) {
    constexpr int kStreamingDistance = 4096;
    const int blocks = divide_up(x.rows(), kBlockRows), bytes = int(panel_bytes(matrix));
    int prefetches = matrix.inputs / kInputsPerPrefetch;  // in a tile
    if (matrix.type == kInt8) {
      prefetches = round_up(matrix.inputs, kGroupInputs) / (2 * kPairsPerPrefetch);
      quantized_.resize(x.rows(), matrix.inputs);
      pool_.each_row(x.rows(), [&](int row) { quantized_.fill(x, row); });
    }
    pool_.run(blocks * matrix.panels, [&](int task, int) {
      const int block = task / matrix.panels, panel = task % matrix.panels;
      const int block_start = even_cut(x.rows(), blocks, block);
      const int block_rows = even_cut(x.rows(), blocks, block + 1) - block_start;
      const int tiles = divide_up(block_rows, kTileRows);
      const char* weights = matrix.weights + size_t(panel) * bytes;
      // One tile streams its panel; several share the work of fetching the next panel.
      Lookahead ahead{weights + (tiles == 1 ? kStreamingDistance : bytes), divide_up(bytes, prefetches * tiles)};
      for (int tile = 0; tile < tiles; tile++) {
        const int start = block_start + even_cut(block_rows, tiles, tile);
        const int rows = block_start + even_cut(block_rows, tiles, tile + 1) - start;
        Floats sums[kTileRows][2];
        multiply(x, start, rows, matrix, weights, ahead, sums);
        ahead.next += size_t(ahead.stride) * prefetches;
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

 private:
  void multiply(const Activations& x, int start, int rows, const Matrix& matrix, const char* panel, Lookahead ahead,
                Floats (*sums)[2]) const {
    with_constant<kTileRows>(rows, [&](auto count) {
      constexpr int kRows = decltype(count)::value;
      with_float_type(matrix.type, [&](auto type) {
        multiply_tile<decltype(type)::value, kRows>(panel, matrix.inputs, x.at(start, 0), x.stride(), ahead, sums);
      });
      if (matrix.type != kInt8) return;
      const int groups = divide_up(matrix.inputs, kGroupInputs);
      fastest_int8_tile<kRows>()(panel, groups, quantized_.row(start), quantized_.stride(), ahead, sums);
      for (int row = 0; row < kRows; row++) {
        sums[row][0] *= quantized_.scale(start + row);
        sums[row][1] *= quantized_.scale(start + row);
      }
    });
  }

  ThreadPool& pool_;
  QuantizedRows quantized_;
};

// Copies the weights of one output into a row. This lets tied embeddings share the output matrix.
inline void unpack_output(const Matrix& matrix, int output, Activations& to, int row) {
  const int column = output % kPanel;
  const char* panel = matrix.weights + output / kPanel * panel_bytes(matrix);
  for (int input = 0; input < matrix.inputs; input++) {
    if (matrix.type == kInt8) *to.at(row, input) = int8_weight(panel, column, input);
    with_float_type(matrix.type, [&](auto type) {
      Floats pair[2];
      widen<decltype(type)::value>(panel + size_t(input) * bytes_per_input(type), pair[0], pair[1]);
      *to.at(row, input) = pair[column / kLanes][column % kLanes];
    });
  }
}

}  // namespace rayloom
