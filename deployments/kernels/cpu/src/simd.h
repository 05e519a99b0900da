// The vector types every kernel is written in, and the few operations that differ by instruction
// set.
//
// Results must not depend on batch neighbours, so the build turns off floating-point contraction
// and every fused multiply-add is spelled out. Sums across lanes always use 16 logical lanes, so
// that the vector width does not change a result either.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "The CPU kernels need AVX2, AVX-512 or NEON."
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

namespace rayloom {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 32;
#endif

constexpr int kStripe = 16;  // floats in a cache line
constexpr int kStripeVectors = kStripe / kLanes;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Adding 1.5 * 2^23 rounds a float to an integer, and leaves that in the low bits.
constexpr float kRounder = 12582912.f;

typedef float Floats __attribute__((vector_size(kLanes * 4)));
typedef uint32_t Words __attribute__((vector_size(kLanes * 4)));

template <class Vector = Floats>
ALWAYS_INLINE Vector load(const void* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

ALWAYS_INLINE void store(float* to, Floats value) { std::memcpy(to, &value, sizeof value); }

#if defined(__AVX512F__)
ALWAYS_INLINE Floats splat(float value) { return _mm512_set1_ps(value); }
ALWAYS_INLINE Floats fma(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
ALWAYS_INLINE Floats load_halves(const void* from) {
  return _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(from));
}
ALWAYS_INLINE bool any_lane(Words mask) {
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
}
ALWAYS_INLINE void spin_hint() { _mm_pause(); }
#elif defined(__AVX2__)
ALWAYS_INLINE Floats splat(float value) { return _mm256_set1_ps(value); }
ALWAYS_INLINE Floats fma(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
ALWAYS_INLINE Floats load_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
ALWAYS_INLINE bool any_lane(Words mask) { return _mm256_movemask_ps((__m256)mask); }
ALWAYS_INLINE void spin_hint() { _mm_pause(); }
#else
ALWAYS_INLINE Floats splat(float value) { return vdupq_n_f32(value); }
ALWAYS_INLINE Floats fma(Floats a, Floats b, Floats sum) { return vfmaq_f32(sum, a, b); }
ALWAYS_INLINE Floats load_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
ALWAYS_INLINE bool any_lane(Words mask) { return vmaxvq_u32((uint32x4_t)mask); }
ALWAYS_INLINE void spin_hint() { asm volatile("yield"); }
#endif

// Adds value * factors to one row of a tile's sums. A tile fills all 16 of AVX2's registers, and
// left to itself the compiler moves the sums about and spills.
ALWAYS_INLINE void add_products(Floats value, const Floats (&factors)[2], Floats (&sums)[2]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  asm volatile("vfmadd231ps %3, %2, %0\n\tvfmadd231ps %4, %2, %1"
               : "+&x"(sums[0]), "+x"(sums[1])
               : "x"(value), "x"(factors[0]), "x"(factors[1]));
#else
  UNROLL for (int v = 0; v < 2; v++) sums[v] = fma(value, factors[v], sums[v]);
#endif
}

constexpr int divide_up(int value, int by) { return (value + by - 1) / by; }
constexpr int round_up(int value, int to) { return divide_up(value, to) * to; }

// Sums term(i) for i = 0, kLanes, ... below `count`, a multiple of kStripe, in one fixed order.
template <class Term>
ALWAYS_INLINE float ordered_sum(int count, Term term) {
  Floats partial[kStripeVectors] = {};
  for (int i = 0; i < count; i += kStripe) {
    UNROLL for (int v = 0; v < kStripeVectors; v++) partial[v] += term(i + v * kLanes);
  }
  float lanes[kStripe];
  std::memcpy(lanes, partial, sizeof lanes);
  UNROLL for (int width = kStripe / 2; width > 0; width /= 2) {
    UNROLL for (int i = 0; i < width; i++) lanes[i] += lanes[i + width];
  }
  return lanes[0];
}

// The largest of `count` values, a multiple of kLanes. NaNs are passed over.
inline float maximum(const float* values, int count) {
  Floats best = splat(-kInfinity);
  for (int i = 0; i < count; i += kLanes) {
    Floats next = load(values + i);
    best = next > best ? next : best;
  }
  float result = best[0];
  UNROLL for (int i = 1; i < kLanes; i++) result = best[i] > result ? best[i] : result;
  return result;
}

// e^x to about one unit in the last place. Exactly 0 below -80, which keeps slow subnormals out.
ALWAYS_INLINE Floats exponential(Floats x) {
  x = x > splat(80) ? splat(80) : x;
  const Floats rounder = splat(kRounder);
  Floats shifted = fma(x, splat(1.44269504f), rounder);
  Floats power = shifted - rounder;
  Floats rest = fma(power, splat(-0.693145752f), x);  // ln 2, in two parts
  rest = fma(power, splat(-1.42860677e-6f), rest);
  const float taylor[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f};
  Floats series = splat(1.f / 5040);
  UNROLL for (int i = 0; i < 7; i++) series = fma(series, rest, splat(taylor[i]));
  Floats result = series * (Floats)(((Words)shifted + 127) << 23);
  return x < splat(-80) ? splat(0) : result;
}

// Calls body(integral_constant<count>), so that a run-time count in 1..Most picks a register tile.
template <int Most, class Body>
ALWAYS_INLINE void with_constant(int count, Body body) {
  if (count == Most) {
    body(std::integral_constant<int, Most>{});
  } else if constexpr (Most > 1) {
    with_constant<Most - 1>(count, body);
  }
}

}  // namespace rayloom
