// Int8 weights times int16 activations, with integer dot products.
//
// Each output has a bfloat16 scale for every group of 64 inputs, and each row of activations has
// one scale. Activations get 16 bits because a few of them are thousands of times the rest, and
// because AVX2 multiplies 16-bit pairs as fast as it can multiply bytes without saturating. A
// group's sum is exact, and groups are added in order, so results are batch-invariant and equal on
// every CPU.
#pragma once

#include <algorithm>

#include "matrix.h"

namespace rayloom {

constexpr int kGroupInputs = 64;
// A panel is [group][weights, scales], and a group's weights are [input / 2][output][2].
constexpr int kPairBytes = 2 * kPanel;
constexpr int kGroupBytes = kGroupInputs * kPanel + bytes_per_input(kBFloat16);
constexpr int kPairsPerPrefetch = 2;

typedef int32_t Ints __attribute__((vector_size(kLanes * 4)));
typedef int16_t Shorts __attribute__((vector_size(kLanes * 2)));

// load_pairs() reads two weights for each lane. add_dot() multiplies them by two activations and
// adds both. Its addition is in assembly, or the compiler regroups a tile's additions and runs out
// of registers.
#if defined(__AVX512F__)
ALWAYS_INLINE Ints load_pairs(const char* from) {
  return (Ints)_mm512_cvtepi8_epi16(load<__m256i>(from));
}
ALWAYS_INLINE Ints add_dot(Ints sum, Ints weights, int32_t pair) {
  asm("vpaddd %1, %0, %0"
      : "+v"(sum)
      : "v"(_mm512_madd_epi16((__m512i)weights, _mm512_set1_epi32(pair))));
  return sum;
}
// In assembly, so that one AVX-512 build serves CPUs with and without VNNI.
ALWAYS_INLINE Ints add_dot_vnni(Ints sum, Ints weights, int32_t pair) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(_mm512_set1_epi32(pair)));
  return sum;
}
#elif defined(__AVX2__)
ALWAYS_INLINE Ints load_pairs(const char* from) {
  return (Ints)_mm256_cvtepi8_epi16(load<__m128i>(from));
}
ALWAYS_INLINE Ints add_dot(Ints sum, Ints weights, int32_t pair) {
  asm("vpaddd %1, %0, %0"
      : "+x"(sum)
      : "x"(_mm256_madd_epi16((__m256i)weights, _mm256_set1_epi32(pair))));
  return sum;
}
#else
ALWAYS_INLINE Ints load_pairs(const char* from) {
  return (Ints)vmovl_s8(vtbl1_s8(load<int8x8_t>(from), int8x8_t{0, 2, 4, 6, 1, 3, 5, 7}));
}
ALWAYS_INLINE Ints add_dot(Ints sum, Ints weights, int32_t pair) {
  const int16x4_t both = vcreate_s16(uint32_t(pair));
  return vmlal_high_lane_s16(vmlal_lane_s16(sum, vget_low_s16((int16x8_t)weights), both, 0),
                             (int16x8_t)weights, both, 1);
}
#endif

// Activations as [group][row][64], with zeros after the last column.
class QuantizedRows {
 public:
  void resize(int rows, int columns) {
    columns_ = columns;
    stride_ = size_t(rows | 1) * kGroupInputs;
    data_ =
        reinterpret_cast<int16_t*>(memory_.reserve(stride_ * divide_up(columns, kGroupInputs) / 2));
    scales_ = scale_memory_.reserve(rows);
  }

  void fill(const Activations& x, int row, int first_column) {
    Floats largest = splat(1e-30f), poison = splat(0);
    for (int i = 0; i < columns_; i += kLanes) {
      const Floats values = load(x.at(row, first_column + i)),
                   sizes = (Floats)((Words)values & 0x7fffffffu);
      largest = sizes > largest ? sizes : largest;
      poison += values * 0.f;  // integers cannot carry a NaN, so the scale does
    }
    float top = 0, zero = 0;
    UNROLL for (int i = 0; i < kLanes; i++) top = std::max(top, largest[i]), zero += poison[i];
    scales_[row] = top / 32767 + zero;
    for (int i = 0; i < round_up(columns_, kGroupInputs); i += kLanes) {
      const Floats values = i < columns_ ? load(x.at(row, first_column + i)) : splat(0);
      const Shorts rounded =
          __builtin_convertvector((Ints)fma(values, splat(32767 / top), splat(kRounder)), Shorts);
      std::memcpy(data_ + i / kGroupInputs * stride_ + row * kGroupInputs + i % kGroupInputs,
                  &rounded, sizeof rounded);
    }
  }

  const int16_t* row(int index) const { return data_ + index * kGroupInputs; }
  float scale(int index) const { return scales_[index]; }
  size_t stride() const { return stride_; }

 private:
  Scratch memory_, scale_memory_;
  int16_t* data_ = nullptr;
  float* scales_ = nullptr;
  size_t stride_ = 0;
  int columns_ = 0;
};

// Like multiply_tile(), but it leaves out the rows' scales.
template <int Rows, int Panels, Ints AddDot(Ints, Ints, int32_t)>
__attribute__((noinline)) void multiply_int8_tile(const char* packed, int groups, const int16_t* x,
                                                  size_t stride, Lookahead ahead,
                                                  Floats (*result)[2]) {
  const size_t panel_bytes = size_t(groups) * kGroupBytes;
  UNROLL for (int i = 0; i < Panels * Rows; i++) result[i][0] = result[i][1] = splat(0);
  for (int group = 0; group < groups; group++, x += stride) {
    Ints sums[Panels * Rows][2];
    UNROLL for (int i = 0; i < Panels * Rows; i++) sums[i][0] = sums[i][1] = Ints{};
    _Pragma("GCC unroll 1") for (int start = 0; start < kGroupInputs;
                                 start += 2 * kPairsPerPrefetch) {
      ahead.fetch<kPairsPerPrefetch * kPairBytes, Panels>(panel_bytes);
      // This fetches the next group's activations, a little at a time.
      __builtin_prefetch(x + stride + start * Rows);
      UNROLL for (int i = 0; i < 2 * kPairsPerPrefetch; i += 2) {
        UNROLL for (int panel = 0; panel < Panels; panel++) {
          const Ints first = load_pairs(packed + panel * panel_bytes);
          const Ints second = load_pairs(packed + panel * panel_bytes + kPairBytes / 2);
          UNROLL for (int row = 0; row < Rows; row++) {
            const int32_t pair = load<int32_t>(x + row * kGroupInputs + start + i);
            Ints* own = sums[panel * Rows + row];
            own[0] = AddDot(own[0], first, pair);
            own[1] = AddDot(own[1], second, pair);
          }
        }
        packed += kPairBytes;
      }
    }
    UNROLL for (int panel = 0; panel < Panels; panel++) {
      Floats scales[2];
      widen<kBFloat16>(packed + panel * panel_bytes, scales[0], scales[1]);
      UNROLL for (int i = panel * Rows; i < (panel + 1) * Rows; i++) {
        UNROLL for (int v = 0; v < 2; v++) {
          result[i][v] = fma(__builtin_convertvector(sums[i][v], Floats), scales[v], result[i][v]);
        }
      }
    }
    packed += bytes_per_input(kBFloat16);
  }
}

template <int Rows, int Panels>
ALWAYS_INLINE auto fastest_int8_tile() {
#if defined(__AVX512F__)
  if (__builtin_cpu_supports("avx512vnni")) return multiply_int8_tile<Rows, Panels, add_dot_vnni>;
#endif
  return multiply_int8_tile<Rows, Panels, add_dot>;
}

inline float int8_weight(const char* panel, int column, int input) {
  const char* group = panel + size_t(input / kGroupInputs) * kGroupBytes;
  Floats scales[2];
  widen<kBFloat16>(group + kGroupInputs * kPanel, scales[0], scales[1]);
  const int8_t weight = group[input % kGroupInputs / 2 * kPairBytes + 2 * column + input % 2];
  return weight * scales[column / kLanes][column % kLanes];
}

}  // namespace rayloom
