// bfloat16 weights times activations that are rounded to bfloat16, with float32 sums.
//
// AVX-512 BF16 adds two such products to each lane in one instruction. Other CPUs add them one
// after the other, in that instruction's order. A panel is [input / 2][output][2].
#pragma once

#include "matrix.h"

namespace rayloom {

typedef uint16_t Halves __attribute__((vector_size(kLanes * 2)));

ALWAYS_INLINE Floats add_pair(Floats sum, Words weights, uint32_t pair) {
  const Words both = Words{} + pair;
  sum = fma((Floats)(weights & 0xffff0000u), (Floats)(both & 0xffff0000u), sum);
  return fma((Floats)(weights << 16), (Floats)(both << 16), sum);
}

#if defined(__AVX512F__)
// In assembly, so that one AVX-512 build serves CPUs with and without BF16.
ALWAYS_INLINE Floats add_pair_at_once(Floats sum, Words weights, uint32_t pair) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(_mm512_set1_epi32(pair)));
  return sum;
}
#endif

// Rounds to the nearest bfloat16, and ties to the even one.
ALWAYS_INLINE Halves to_bfloat16(Floats values) {
  const Words bits = (Words)values;
  const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
  // Rounding could carry a NaN over into zero.
  return __builtin_convertvector((values == values ? rounded : bits) >> 16, Halves);
}

// Activations as [stripe][row][16].
class RoundedRows {
 public:
  void resize(int rows, const Matrix& shape) {
    stride_ =
        size_t(round_up(rows, 2) | 2) * kStripe;  // An odd number of lines, as in Activations.
    data_ = reinterpret_cast<uint16_t*>(memory_.reserve(stride_ * (shape.inputs / kStripe) / 2));
  }

  void fill(const Activations& x, int row, int first_column, const Matrix& matrix) {
    for (int i = 0; i < matrix.inputs; i += kLanes) {
      const Halves rounded = to_bfloat16(load(x.at(row, first_column + i)));
      uint16_t* target = data_ + i / kStripe * stride_ + row * kStripe + i % kStripe;
      std::memcpy(target, &rounded, sizeof rounded);
    }
  }

  const uint16_t* row(int index) const { return data_ + index * kStripe; }
  size_t stride() const { return stride_; }

 private:
  Scratch memory_;
  uint16_t* data_ = nullptr;
  size_t stride_ = 0;
};

// Like multiply_tile(), but it takes two inputs at a time.
template <int Rows, int Panels, Floats AddPair(Floats, Words, uint32_t)>
__attribute__((noinline)) void multiply_pairs_tile(const char* packed, int inputs,
                                                   const uint16_t* x, size_t stride,
                                                   Lookahead ahead, Floats (*result)[2]) {
  static_assert(kInputsPerPrefetch == 2);
  const size_t panel_bytes = size_t(inputs) * bytes_per_input(kBFloat16Pairs);
  Floats sums[Panels * Rows][2];
  UNROLL for (int i = 0; i < Panels * Rows; i++) sums[i][0] = sums[i][1] = splat(0);
  for (int stripe = 0; stripe < inputs / kStripe; stripe++, x += stride) {
    UNROLL for (int start = 0; start < kStripe; start += 2) {
      ahead.fetch<2 * sizeof(Words), Panels>(panel_bytes);
      // This fetches a later stripe's activations. One line holds two rows.
      if (start < Rows) __builtin_prefetch(x + 4 * stride + start * kStripe);
      UNROLL for (int panel = 0; panel < Panels; panel++) {
        const Words first = load<Words>(packed + panel * panel_bytes);
        const Words second = load<Words>(packed + panel * panel_bytes + sizeof(Words));
        UNROLL for (int row = 0; row < Rows; row++) {
          const uint32_t pair = load<uint32_t>(x + row * kStripe + start);
          Floats* own = sums[panel * Rows + row];
          own[0] = AddPair(own[0], first, pair);
          own[1] = AddPair(own[1], second, pair);
        }
      }
      packed += 2 * sizeof(Words);
    }
  }
  UNROLL for (int i = 0; i < Panels * Rows; i++) {
    result[i][0] = sums[i][0];
    result[i][1] = sums[i][1];
  }
}

template <int Rows, int Panels>
ALWAYS_INLINE auto fastest_pairs_tile() {
#if defined(__AVX512F__)
  if (__builtin_cpu_supports("avx512bf16")) {
    return multiply_pairs_tile<Rows, Panels, add_pair_at_once>;
  }
#endif
  return multiply_pairs_tile<Rows, Panels, add_pair>;
}

inline float paired_weight(const char* panel, int column, int input) {
  const size_t index = (size_t(input / 2) * kPanel + column) * 2 + input % 2;
  const uint32_t bits = uint32_t(load<uint16_t>(panel + 2 * index)) << 16;
  return load<float>(&bits);
}

}  // namespace rayloom
