// FP8 (E4M3) weights times float32 activations.
//
// A stripe of a panel is [input][output][1 byte]. The weights are widened and scaled in registers,
// and then each output is one chain of multiply-adds, as in matrix.h.
#pragma once

#include "groups.h"

namespace rayloom {

typedef int8_t Bytes __attribute__((vector_size(kLanes)));
typedef int16_t WidenedBytes __attribute__((vector_size(kLanes * 2)));

// An FP8 number's bits, moved to the top of a float16, make a number this many times smaller.
constexpr float kFp8Factor = 256;

ALWAYS_INLINE Floats load_fp8(const char* from) {
#if defined(__AVX512F__)
  const WidenedBytes extended = (WidenedBytes)_mm256_cvtepi8_epi16(load<__m128i>(from));
#elif defined(__AVX2__)
  const WidenedBytes extended = (WidenedBytes)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
#else
  const WidenedBytes extended = __builtin_convertvector(load<Bytes>(from), WidenedBytes);
#endif
  // After the shift the sign is in the top two bits, and float16's exponent starts at the second.
  const WidenedBytes halves = (extended * 128) & int16_t(0xbfff);
  return load_halves(&halves);
}

// `codes` has a row for each of the panel's outputs, and those rows are `stride` apart.
inline void pack_fp8_stripe(const uint8_t* codes, size_t stride, char* stripe) {
  for (int column = 0; column < kPanel; column++) {
    UNROLL for (int input = 0; input < kStripe; input++) {
      stripe[input * kPanel + column] = codes[column * stride + input];
    }
  }
}

// A copy of the activations, in the order of a matrix's columns.
struct OrderedRows {
  Activations values;

  void resize(int rows, const Matrix& shape) { values.resize(rows, shape.inputs); }

  void fill(const Activations& x, int row, int first_column, const Matrix& matrix) {
    for (int i = 0; i < matrix.inputs; i += kLanes) {
      store(values.at(row, i), load_in_order(x, row, first_column, matrix, i));
    }
  }
};

// Like multiply_tile().
template <int Rows, int Panels>
__attribute__((noinline)) void multiply_fp8_tile(const char* packed, const Matrix& matrix,
                                                 const float* x, size_t stride, Lookahead ahead,
                                                 Floats (*result)[2]) {
  const size_t panel_bytes = quantized_panel_bytes(matrix);
  Floats sums[Panels * Rows][2];
  UNROLL for (int i = 0; i < Panels * Rows; i++) sums[i][0] = sums[i][1] = splat(0);
  for (int start = 0; start < matrix.inputs; start += matrix.group) {
    Floats scales[Panels][2];
    UNROLL for (int i = 0; i < 2 * Panels; i++) {
      const char* header = packed + i / 2 * panel_bytes;
      scales[i / 2][i % 2] = load_factors(header, matrix.scale_size, i % 2) * kFp8Factor;
    }
    packed += header_bytes(matrix);
    const int stripes = std::min(matrix.group, matrix.inputs - start) / kStripe;
    for (int stripe = 0; stripe < stripes; stripe++, x += stride) {
      // One more line covers the stripe's share of the scales.
      ahead.fetch<stripe_bytes(kFp8) + 64, Panels>(panel_bytes);
      UNROLL for (int row = 0; row < Rows; row++)
          __builtin_prefetch(x + 2 * stride + row * kStripe);
      _Pragma("GCC unroll 2") for (int input = 0; input < kStripe; input++, packed += kPanel) {
        UNROLL for (int panel = 0; panel < Panels; panel++) {
          const char* codes = packed + panel * panel_bytes;
          const Floats weights[2] = {load_fp8(codes) * scales[panel][0],
                                     load_fp8(codes + kLanes) * scales[panel][1]};
          UNROLL for (int row = 0; row < Rows; row++) {
            add_products(splat(x[row * kStripe + input]), weights, sums[panel * Rows + row]);
          }
        }
      }
    }
  }
  UNROLL for (int i = 0; i < Panels * Rows; i++) {
    result[i][0] = sums[i][0];
    result[i][1] = sums[i][1];
  }
}

inline float fp8_weight(const Matrix& matrix, const char* panel, int column, int input) {
  const StripePlace place = find_stripe(matrix, panel, input);
  const Floats values = load_fp8(place.codes + input % kStripe * kPanel + column / kLanes * kLanes);
  return scaled(matrix, place.header, column, values[column % kLanes] * kFp8Factor);
}

}  // namespace rayloom
