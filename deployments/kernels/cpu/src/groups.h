// The layout that all quantized types share. kernels/quantized.py says what the numbers mean.
//
// A panel is a run of groups. A group holds the scales of the panel's outputs, then their offsets
// if there are any, and then its codes, a stripe of 16 inputs at a time. The last group may have
// fewer stripes. integer_codes.h and fp8.h say how the codes lie within a stripe.
#pragma once

#include "matrix.h"

namespace rayloom {

constexpr int code_bits(WeightType type) {
  if (type == kInt4 || type == kFp4) return 4;
  if (type == kInt5) return 5;
  if (type == kInt6) return 6;
  return 8;
}

constexpr int stripe_bytes(WeightType type) { return kStripe * kPanel * code_bits(type) / 8; }

// The bytes of a group's scales and offsets.
ALWAYS_INLINE int header_bytes(const Matrix& matrix) {
  return kPanel * matrix.scale_size * (matrix.has_offsets ? 2 : 1);
}

ALWAYS_INLINE size_t quantized_panel_bytes(const Matrix& matrix) {
  return size_t(divide_up(matrix.inputs, matrix.group)) * header_bytes(matrix) +
         size_t(matrix.inputs / kStripe) * stripe_bytes(matrix.type);
}

// Reads one vector from a group's header. Vectors 0 and 1 are scales, and 2 and 3 are offsets.
ALWAYS_INLINE Floats load_factors(const char* header, int scale_size, int vector) {
  if (scale_size == 2) return load_halves(header + vector * sizeof(Floats) / 2);
  return load(header + vector * sizeof(Floats));
}

// A vector of a row's activations: those that the matrix's columns from `column` on multiply.
ALWAYS_INLINE Floats load_in_order(const Activations& x, int row, int first_column,
                                   const Matrix& matrix, int column) {
  if (!matrix.input_order) return load(x.at(row, first_column + column));
  float values[kLanes];
  for (int i = 0; i < kLanes; i++) {
    values[i] = *x.at(row, first_column + matrix.input_order[column + i]);
  }
  return load(values);
}

// Where one input's weights lie in a panel.
struct StripePlace {
  const char *header, *codes;
};

inline StripePlace find_stripe(const Matrix& matrix, const char* panel, int input) {
  const int group = input / matrix.group;
  const int group_bytes = header_bytes(matrix) + matrix.group / kStripe * stripe_bytes(matrix.type);
  const char* header = panel + size_t(group) * group_bytes;
  const int stripe = input % matrix.group / kStripe;
  return {header, header + header_bytes(matrix) + stripe * stripe_bytes(matrix.type)};
}

// Turns the value of one output's code into its weight.
inline float scaled(const Matrix& matrix, const char* header, int column, float value) {
  const int vector = column / kLanes;
  const int lane = column % kLanes;
  const float weight = value * load_factors(header, matrix.scale_size, vector)[lane];
  if (!matrix.has_offsets) return weight;
  return weight + load_factors(header, matrix.scale_size, 2 + vector)[lane];
}

}  // namespace rayloom
