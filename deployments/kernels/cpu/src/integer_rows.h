// Activations rounded to 16-bit integers, with one scale a row, for the tiles of integers.h.
//
// They get 16 bits because a few of them are thousands of times the rest, and because AVX2
// multiplies 16-bit pairs as fast as it can multiply bytes without saturating.
#pragma once

#include <algorithm>

#include "integer_codes.h"

namespace rayloom {

typedef int32_t Ints __attribute__((vector_size(kLanes * 4)));
typedef int16_t Shorts __attribute__((vector_size(kLanes * 2)));

ALWAYS_INLINE int32_t add_lanes(Ints values) {
  typedef int32_t Four __attribute__((vector_size(16)));
  Four fours[kLanes / 4];
  std::memcpy(fours, &values, sizeof values);
  UNROLL for (int i = 1; i < kLanes / 4; i++) fours[0] += fours[i];
  return fours[0][0] + fours[0][1] + fours[0][2] + fours[0][3];
}

// What a tile needs to know of one row's activations in one group.
struct GroupTotal {
  float sum;           // The offsets multiply this.
  uint32_t first_sum;  // An integer sum that starts from this value cancels the codes' excess.
};

// The activations are [stripe][row][16], and their totals are [group][row].
class IntegerRows {
 public:
  void resize(int rows, const Matrix& shape) {
    rows_ = rows;
    stride_ = size_t(round_up(rows, 2) | 2) * kStripe;  // An odd number of lines, as Activations.
    data_ = reinterpret_cast<int16_t*>(memory_.reserve(stride_ * (shape.inputs / kStripe) / 2));
    totals_.resize(size_t(rows) * divide_up(shape.inputs, shape.group));
    scales_.resize(rows);
  }

  void fill(const Activations& x, int row, int first_column, const Matrix& matrix) {
    const float largest = largest_size(x, row, first_column, matrix.inputs);
    scales_[row] = largest / 32767 * value_of_one(matrix.type);
    const Floats factor = splat(32767 / largest);
    for (int start = 0, group = 0; start < matrix.inputs; start += matrix.group, group++) {
      const int end = std::min(start + matrix.group, matrix.inputs);
      Ints sums = {};
      for (int i = start; i < end; i += kLanes) {
        const Floats values = load_in_order(x, row, first_column, matrix, i);
        const Ints shifted = (Ints)fma(values, factor, splat(kRounder));
        const Shorts rounded = __builtin_convertvector(shifted, Shorts);
        int16_t* target = data_ + i / kStripe * stride_ + row * kStripe + i % kStripe;
        std::memcpy(target, &rounded, sizeof rounded);
        sums += __builtin_convertvector(rounded, Ints);
      }
      const int32_t sum = add_lanes(sums);
      totals_[size_t(group) * rows_ + row] = {float(sum), -excess(matrix.type) * uint32_t(sum)};
    }
  }

  const int16_t* row(int index) const { return data_ + index * kStripe; }
  const GroupTotal* totals(int index) const { return &totals_[index]; }
  float scale(int index) const { return scales_[index]; }
  size_t stride() const { return stride_; }
  int rows() const { return rows_; }

 private:
  // Integers cannot carry a NaN or an infinity, so either makes this result a NaN.
  static float largest_size(const Activations& x, int row, int first_column, int columns) {
    Floats largest = splat(1e-30f), poison = splat(0);
    for (int i = 0; i < columns; i += kLanes) {
      const Floats values = load(x.at(row, first_column + i));
      const Floats sizes = (Floats)((Words)values & 0x7fffffffu);
      largest = sizes > largest ? sizes : largest;
      poison += values * 0.f;
    }
    float top = 0, zero = 0;
    UNROLL for (int i = 0; i < kLanes; i++) top = std::max(top, largest[i]), zero += poison[i];
    return top + zero;
  }

  Scratch memory_;
  int16_t* data_ = nullptr;
  std::vector<GroupTotal> totals_;
  std::vector<float> scales_;
  size_t stride_ = 0;
  int rows_ = 0;
};

}  // namespace rayloom
