// How the codes of the integer types and of FP4 are packed.
//
// A stripe of a panel unpacks into 16 vectors of 16-bit numbers, called fields. Field 2p + v holds
// inputs 2p and 2p + 1, side by side, for each output of the panel's vector v. In memory the 16
// fields lie end to end within each 16-bit lane, so codes of n bits fill exactly n vectors, and
// unpacking needs only shifts and masks.
#pragma once

#include "groups.h"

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

// A field's numbers are unsigned: each is a code's value, in units of value_of_one(), plus this.
constexpr uint32_t excess(WeightType type) {
  if (type == kFp4) return 12 + (12 << 8);
  return 1 << (code_bits(type) - 1);
}

ALWAYS_INLINE Field look_up_fp4(Field codes) {
#if defined(__AVX512F__)
  const __m512i table = _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(kFp4Table));
  return (Field)_mm512_shuffle_epi8(table, (__m512i)codes);
#elif defined(__AVX2__)
  const __m256i table = _mm256_broadcastsi128_si256(load<__m128i>(kFp4Table));
  return (Field)_mm256_shuffle_epi8(table, (__m256i)codes);
#else
  return (Field)vqtbl1q_u8(load<uint8x16_t>(kFp4Table), (uint8x16_t)codes);
#endif
}

// Where in a field an output's code lies, for the first or the second input of a pair. NEON
// multiplies the first inputs of all lanes and then the second, so its fields are in that order.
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

inline void unpack_stripes(WeightType type, const char* codes, int stripes, Field* fields) {
  with_integer_type(type, [&](auto known) {
    constexpr WeightType kType = decltype(known)::value;
    for (int stripe = 0; stripe < stripes; stripe++, codes += stripe_bytes(kType)) {
      UNROLL for (int field = 0; field < kStripe; field++) {
        fields[stripe * kStripe + field] = unpack_field<kType>(codes, field);
      }
    }
  });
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
