// Working memory for the kernels.
#pragma once

#include <vector>

#include "simd.h"

namespace rayloom {

// Cache-line aligned floats that only ever grow. Growing drops the contents.
class Scratch {
 public:
  float* reserve(size_t count) {
    if (lines_.size() * kStripe < count) lines_.assign(count / kStripe + 1, Line{});
    return data();
  }
  float* data() { return reinterpret_cast<float*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    float values[kStripe];
  };
  std::vector<Line> lines_;
};

// A [rows, columns] matrix stored as [columns / 16][rows][16]. Neighbouring rows lie a constant
// 64 bytes apart, so a matmul tile reads them all through one pointer and needs no packing pass.
class Activations {
 public:
  void resize(int rows, int columns) {
    rows_ = rows;
    stride_ = size_t(rows | 1) * kStripe;  // an odd number of lines spreads stripes over cache sets
    // Matmuls write whole panels, which may reach past the last column.
    data_ = memory_.reserve(stride_ * (round_up(columns, 4 * kStripe) / kStripe));
  }

  float* at(int row, unsigned column) const {
    return data_ + column / kStripe * stride_ + row * kStripe + column % kStripe;
  }
  // Moves some columns of the `picked` rows, which are in rising order, to the first rows.
  void move_to_top(const int32_t* picked, int count, int first_column, int columns) {
    for (int column = first_column; column < first_column + columns; column += kStripe) {
      for (int row = 0; row < count; row++) {
        std::memmove(at(row, column), at(picked[row], column), sizeof(float) * kStripe);
      }
    }
  }
  void keep_top(int rows) { rows_ = rows; }
  int rows() const { return rows_; }
  size_t stride() const { return stride_; }

 private:
  Scratch memory_;
  float* data_ = nullptr;
  size_t stride_ = 0;
  int rows_ = 0;
};

}  // namespace rayloom
