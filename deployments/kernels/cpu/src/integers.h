// Codes of 4 to 8 bits times 16-bit activations, with integer dot products.
//
// A group's sum is exact, and groups are added in order, so results are batch-invariant and equal
// on every CPU.
//
// A stripe of a panel unpacks into 16 vectors of 16-bit numbers, called fields. Field 2p + v holds
// inputs 2p and 2p + 1, side by side, for each output of the panel's vector v. In memory the 16
// fields lie end to end within each 16-bit lane, so codes of n bits fill exactly n vectors, and
// unpacking needs only shifts and masks.
#pragma once

#include "integer_rows.h"

namespace rayloom {

typedef uint16_t Field __attribute__((vector_size(kLanes * 4)));

constexpr bool has_integer_codes(WeightType type) { return is_quantized(type) && type != kFp8; }

template <class Body>
ALWAYS_INLINE void with_integer_type(WeightType type, Body body) {
  if (type == kInt4) body(std::integral_constant<WeightType, kInt4>{});
  if (type == kInt5) body(std::integral_constant<WeightType, kInt5>{});
  if (type == kInt6) body(std::integral_constant<WeightType, kInt6>{});
  if (type == kInt8) body(std::integral_constant<WeightType, kInt8>{});
  if (type == kFp4) body(std::integral_constant<WeightType, kFp4>{});
}

// Twice an FP4 value is an integer, and this table adds 12 to make it unsigned. It is looked up by
// bytes, so the zero in a field's upper byte also becomes 12.
alignas(16) constexpr uint8_t kFp4Table[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                               12, 11, 10, 9,  8,  6,  4,  0};

constexpr float value_of_one(WeightType type) { return type == kFp4 ? 0.5f : 1.f; }

// add_dot() multiplies each lane's two numbers by two activations and adds both. Sums may wrap
// around on the way. The addition is in assembly, or the compiler regroups a tile's additions and
// runs out of registers.
#if defined(__AVX512F__)
ALWAYS_INLINE Field look_up_fp4(Field codes) {
  const __m512i table = _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(kFp4Table));
  return (Field)_mm512_shuffle_epi8(table, (__m512i)codes);
}
ALWAYS_INLINE Ints add_dot(Ints sum, Field weights, int32_t pair) {
  asm("vpaddd %1, %0, %0"
      : "+v"(sum)
      : "v"(_mm512_madd_epi16((__m512i)weights, _mm512_set1_epi32(pair))));
  return sum;
}
// In assembly, so that one AVX-512 build serves CPUs with and without VNNI.
ALWAYS_INLINE Ints add_dot_vnni(Ints sum, Field weights, int32_t pair) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(_mm512_set1_epi32(pair)));
  return sum;
}
#elif defined(__AVX2__)
ALWAYS_INLINE Field look_up_fp4(Field codes) {
  const __m256i table = _mm256_broadcastsi128_si256(load<__m128i>(kFp4Table));
  return (Field)_mm256_shuffle_epi8(table, (__m256i)codes);
}
ALWAYS_INLINE Ints add_dot(Ints sum, Field weights, int32_t pair) {
  asm("vpaddd %1, %0, %0"
      : "+x"(sum)
      : "x"(_mm256_madd_epi16((__m256i)weights, _mm256_set1_epi32(pair))));
  return sum;
}
#else
ALWAYS_INLINE Field look_up_fp4(Field codes) {
  return (Field)vqtbl1q_u8(load<uint8x16_t>(kFp4Table), (uint8x16_t)codes);
}
// NEON multiplies the first inputs of all lanes and then the second, so its fields are in that
// order.
ALWAYS_INLINE Ints add_dot(Ints sum, Field weights, int32_t pair) {
  const int16x4_t both = vcreate_s16(uint32_t(pair));
  return vmlal_high_lane_s16(vmlal_lane_s16(sum, vget_low_s16((int16x8_t)weights), both, 0),
                             (int16x8_t)weights, both, 1);
}
#endif

// Where in a field an output's code lies, for the first or the second input of a pair.
constexpr int place_in_field(int lane, int input) {
  return kLanes == 4 ? input % 2 * kLanes + lane : 2 * lane + input % 2;
}

template <WeightType Type>
ALWAYS_INLINE Field unpack_field(const char* stripe, int field) {
  constexpr int kBits = code_bits(Type);
  const char* word = stripe + field * kBits / 16 * sizeof(Field);
  const int shift = field * kBits % 16;
  Field codes = load<Field>(word) >> shift;
  if (shift + kBits > 16) codes |= load<Field>(word + sizeof(Field)) << (16 - shift);
  if (shift + kBits != 16) codes &= uint16_t((1 << kBits) - 1);
  return Type == kFp4 ? look_up_fp4(codes) : codes;
}

// `codes` has a row for each of the panel's outputs, and those rows are `stride` apart.
template <WeightType Type>
void pack_integer_stripe(const uint8_t* codes, size_t stride, char* stripe) {
  constexpr int kBits = code_bits(Type);
  uint16_t fields[kStripe][2 * kLanes];
  for (int column = 0; column < kPanel; column++) {
    UNROLL for (int input = 0; input < kStripe; input++) {
      const int field = input / 2 * 2 + column / kLanes;
      fields[field][place_in_field(column % kLanes, input)] = codes[column * stride + input];
    }
  }
  Field words[kBits] = {};
  UNROLL for (int field = 0; field < kStripe; field++) {
    const int word = field * kBits / 16;
    const int shift = field * kBits % 16;
    words[word] |= load<Field>(fields[field]) << shift;
    if (shift + kBits > 16) words[word + 1] |= load<Field>(fields[field]) >> (16 - shift);
  }
  std::memcpy(stripe, words, sizeof words);
}

// Adds one stripe's products to a tile's integer sums, which are [panel][row].
template <WeightType Type, int Rows, int Panels, Ints AddDot(Ints, Field, int32_t)>
ALWAYS_INLINE void add_stripe(const char* stripe, size_t panel_bytes, const int16_t* x,
                              Ints (&sums)[Panels * Rows][2]) {
  UNROLL for (int input = 0; input < kStripe; input += 2) {
    UNROLL for (int panel = 0; panel < Panels; panel++) {
      const Field first = unpack_field<Type>(stripe + panel * panel_bytes, input);
      const Field second = unpack_field<Type>(stripe + panel * panel_bytes, input + 1);
      UNROLL for (int row = 0; row < Rows; row++) {
        const int32_t pair = load<int32_t>(x + row * kStripe + input);
        Ints* own = sums[panel * Rows + row];
        own[0] = AddDot(own[0], first, pair);
        own[1] = AddDot(own[1], second, pair);
      }
    }
    // Otherwise the compiler loads a whole stripe's operands first, and spills the sums.
    asm volatile("" ::: "memory");
  }
}

// Adds a group's integer sums to the results of one panel's rows.
template <int Rows>
ALWAYS_INLINE void add_group(const char* header, int scale_size, bool has_offsets,
                             const GroupTotal* totals, const Ints (*sums)[2], Floats (*result)[2]) {
  UNROLL for (int v = 0; v < 2; v++) {
    const Floats scales = load_factors(header, scale_size, v);
    UNROLL for (int row = 0; row < Rows; row++) {
      result[row][v] = fma(__builtin_convertvector(sums[row][v], Floats), scales, result[row][v]);
    }
  }
  if (!has_offsets) return;
  UNROLL for (int v = 0; v < 2; v++) {
    const Floats offsets = load_factors(header, scale_size, 2 + v);
    UNROLL for (int row = 0; row < Rows; row++) {
      result[row][v] = fma(splat(totals[row].sum), offsets, result[row][v]);
    }
  }
}

// Like multiply_tile(), for the rows of `rows` from `first_row` on.
template <WeightType Type, int Rows, int Panels, Ints AddDot(Ints, Field, int32_t)>
__attribute__((noinline)) void multiply_integer_tile(const char* packed, const Matrix& shape,
                                                     const IntegerRows& rows, int first_row,
                                                     Lookahead ahead, Floats (*result)[2]) {
  // Copies let the compiler keep these in registers.
  const Matrix matrix = shape;
  const size_t stride = rows.stride();
  const size_t panel_bytes = quantized_panel_bytes(matrix);
  const int16_t* x = rows.row(first_row);
  const GroupTotal* totals = rows.totals(first_row);
  UNROLL for (int i = 0; i < Panels * Rows; i++) result[i][0] = result[i][1] = splat(0);
  for (int start = 0; start < matrix.inputs; start += matrix.group, totals += rows.rows()) {
    const char* header = packed;
    packed += header_bytes(matrix);
    Ints sums[Panels * Rows][2];
    UNROLL for (int i = 0; i < Panels * Rows; i++) {
      sums[i][0] = sums[i][1] = (Ints)(Words{} + totals[i % Rows].first_sum);
    }
    int stripes = std::min(matrix.group, matrix.inputs - start) / kStripe;
    do {
      ahead.fetch<prefetch_bytes(Type), Panels>(panel_bytes);
      // This fetches a later stripe's activations. One line holds two rows.
      UNROLL for (int row = 0; row < Rows; row += 2) {
        __builtin_prefetch(x + 4 * stride + row * kStripe);
      }
      add_stripe<Type, Rows, Panels, AddDot>(packed, panel_bytes, x, sums);
      packed += stripe_bytes(Type);
      x += stride;
    } while (--stripes);
    UNROLL for (int panel = 0; panel < Panels; panel++) {
      add_group<Rows>(header + panel * panel_bytes, matrix.scale_size, matrix.has_offsets, totals,
                      sums + panel * Rows, result + panel * Rows);
    }
  }
  UNROLL for (int i = 0; i < Panels * Rows; i++) {
    const float scale = rows.scale(first_row + i % Rows) * value_of_one(Type);
    result[i][0] *= scale;
    result[i][1] *= scale;
  }
}

template <WeightType Type, int Rows, int Panels>
ALWAYS_INLINE auto fastest_integer_tile() {
#if defined(__AVX512F__)
  if (__builtin_cpu_supports("avx512vnni")) {
    return multiply_integer_tile<Type, Rows, Panels, add_dot_vnni>;
  }
#endif
  return multiply_integer_tile<Type, Rows, Panels, add_dot>;
}

inline float integer_weight(const Matrix& matrix, const char* panel, int column, int input) {
  const StripePlace place = find_stripe(matrix, panel, input);
  const int field = input % kStripe / 2 * 2 + column / kLanes;
  int number = 0;
  with_integer_type(matrix.type, [&](auto type) {
    const Field numbers = unpack_field<decltype(type)::value>(place.codes, field);
    number = numbers[place_in_field(column % kLanes, input)];
  });
  const int value = number - int(excess(matrix.type));
  return scaled(matrix, place.header, column, value * value_of_one(matrix.type));
}

}  // namespace rayloom
