// Codes of 4 to 8 bits times 16-bit activations, with integer dot products.
//
// A group's sum is exact, and groups are added in order, so results are batch-invariant and equal
// on every CPU.
#pragma once

#include "integer_rows.h"

namespace rayloom {

constexpr int kLongestGroup = 256;  // A longer group's sum could overflow.
constexpr int kFewRows = 4;
constexpr int kInputsPerFetch = 4;
constexpr int kBytesPerFetch = kInputsPerFetch * (kPanel + 8);  // 8-bit codes, and some scales.

// Multiplies each lane's two numbers by two activations and adds both. Sums may wrap around on the
// way. The addition is in assembly, or the compiler regroups a tile's additions and runs out of
// registers.
ALWAYS_INLINE void add_dot(Ints& sum, Field weights, int32_t pair) {
#if defined(__AVX512F__)
  asm("vpaddd %1, %0, %0"
      : "+v"(sum)
      : "v"(_mm512_madd_epi16((__m512i)weights, _mm512_set1_epi32(pair))));
#elif defined(__AVX2__)
  asm("vpaddd %1, %0, %0"
      : "+x"(sum)
      : "x"(_mm256_madd_epi16((__m256i)weights, _mm256_set1_epi32(pair))));
#else
  const int16x4_t both = vcreate_s16(uint32_t(pair));
  sum = vmlal_high_lane_s16(vmlal_lane_s16(sum, vget_low_s16((int16x8_t)weights), both, 0),
                            (int16x8_t)weights, both, 1);
#endif
}

#if defined(__AVX512F__)
// In assembly, so that one AVX-512 build serves CPUs with and without VNNI.
ALWAYS_INLINE void add_dot_vnni(Ints& sum, Field weights, int32_t pair) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(_mm512_set1_epi32(pair)));
}
#endif

typedef void DotAdder(Ints&, Field, int32_t);

template <int Rows>
ALWAYS_INLINE void start_sums(const GroupTotal* totals, Ints (*sums)[2]) {
  UNROLL for (int row = 0; row < Rows; row++) {
    sums[row][0] = sums[row][1] = (Ints)(Words{} + totals[row].first_sum);
  }
}

// Adds the products of one pair of inputs, whose fields are `first` and `second`.
template <int Rows, DotAdder AddDot>
ALWAYS_INLINE void add_pair_of_inputs(Field first, Field second, const int16_t* x,
                                      Ints (*sums)[2]) {
  UNROLL for (int row = 0; row < Rows; row++) {
    const int32_t pair = load<int32_t>(x + row * kStripe);
    AddDot(sums[row][0], first, pair);
    AddDot(sums[row][1], second, pair);
  }
}

// Some neighbouring panels of a matrix, times some rows.
struct IntegerProduct {
  const Matrix& matrix;
  const char* weights;
  int fetch_distance;  // The weights that lie this many bytes ahead are fetched meanwhile.
  int panels;
  const IntegerRows& x;
  int first_row, rows;
  Floats (*result)[2];  // [panel][row]
};

// One group's scales and offsets, for one panel.
struct Factors {
  Floats scales[2], offsets[2];
  bool has_offsets;

  ALWAYS_INLINE Factors(const Matrix& matrix, const char* header)
      : has_offsets(matrix.has_offsets) {
    UNROLL for (int v = 0; v < 2; v++) {
      scales[v] = load_factors(header, matrix.scale_size, v);
      offsets[v] = has_offsets ? load_factors(header, matrix.scale_size, 2 + v) : splat(0);
    }
  }

  // Adds the group's integer sums to the results of some rows.
  template <int Rows>
  ALWAYS_INLINE void add(const Ints (*sums)[2], const GroupTotal* totals,
                         Floats (*result)[2]) const {
    if (has_offsets) {
      UNROLL for (int row = 0; row < Rows; row++) {
        UNROLL for (int v = 0; v < 2; v++) {
          const Floats shifted = fma(splat(totals[row].sum), offsets[v], result[row][v]);
          result[row][v] = fma(__builtin_convertvector(sums[row][v], Floats), scales[v], shifted);
        }
      }
      return;
    }
    UNROLL for (int row = 0; row < Rows; row++) {
      UNROLL for (int v = 0; v < 2; v++) {
        const Floats sum = __builtin_convertvector(sums[row][v], Floats);
        result[row][v] = fma(sum, scales[v], result[row][v]);
      }
    }
  }
};

// One group of one panel, and the activations of the product's first row that go with it.
struct Group {
  int panel, stripes;
  const char *header, *codes;
  const int16_t* x;
  const GroupTotal* totals;
};

template <class Body>
ALWAYS_INLINE void for_each_group(const IntegerProduct& product, const Matrix& matrix, Body body) {
  const size_t panel_bytes = quantized_panel_bytes(matrix);
  const char* first_header = product.weights;
  const int16_t* x = product.x.row(product.first_row);
  const GroupTotal* totals = product.x.totals(product.first_row);
  for (int start = 0; start < matrix.inputs; start += matrix.group) {
    const int stripes = std::min(matrix.group, matrix.inputs - start) / kStripe;
    for (int panel = 0; panel < product.panels; panel++) {
      const char* header = first_header + panel * panel_bytes;
      body(Group{panel, stripes, header, header + header_bytes(matrix), x, totals});
    }
    first_header += header_bytes(matrix) + stripes * stripe_bytes(matrix.type);
    x += stripes * product.x.stride();
    totals += product.x.rows();
  }
}

// How far a lookahead moves at each fetch, if `tiles` share the fetching.
inline int fetch_stride(const Matrix& matrix, int tiles) {
  const int fetches = matrix.inputs / kInputsPerFetch * tiles;
  return divide_up(int(quantized_panel_bytes(matrix)), fetches);
}

// A few rows wait for memory, which keeps busy only if codes are read at an even pace. So each
// field is used straight from the register in which it is unpacked.
template <WeightType Type, int Rows, DotAdder AddDot>
__attribute__((noinline)) void multiply_few_rows(const IntegerProduct& product) {
  // A single row alternates between two sets of sums, to keep more multiplications in flight.
  constexpr int kSets = Rows == 1 ? 2 : 1;
  const Matrix matrix = product.matrix;
  const size_t stride = product.x.stride();
  const int step = fetch_stride(matrix, 1);
  for_each_group(product, matrix, [&](const Group& group) {
    Ints sums[kSets * Rows][2] = {};
    start_sums<Rows>(group.totals, sums);
    Lookahead ahead{group.header + product.fetch_distance, step};
    const char* codes = group.codes;
    const int16_t* x = group.x;
    int stripes = group.stripes;
    do {
      UNROLL for (int input = 0; input < kStripe; input += 2) {
        if (input % kInputsPerFetch == 0) ahead.fetch<kBytesPerFetch, 1>(0);
        add_pair_of_inputs<Rows, AddDot>(unpack_field<Type>(codes, input),
                                         unpack_field<Type>(codes, input + 1), x + input,
                                         sums + input / 2 % kSets);
      }
      codes += stripe_bytes(Type);
      x += stride;
    } while (--stripes);
    if constexpr (kSets == 2) {
      UNROLL for (int v = 0; v < 2; v++) sums[0][v] = (Ints)((Words)sums[0][v] + (Words)sums[1][v]);
    }
    Factors(matrix, group.header)
        .add<Rows>(sums, group.totals, product.result + group.panel * Rows);
  });
}

// Multiplies one group's unpacked fields by a tile of rows.
template <int Rows, DotAdder AddDot>
__attribute__((noinline)) void add_group_to_tile(const Field* fields, int stripes,
                                                 const Factors& factors, const int16_t* x,
                                                 size_t stride, const GroupTotal* totals,
                                                 Lookahead ahead, Floats (*result)[2]) {
  Ints sums[Rows][2];
  start_sums<Rows>(totals, sums);
  do {
    // This fetches a later stripe's activations. One line holds two rows.
    UNROLL for (int row = 0; row < Rows; row += 2)
        __builtin_prefetch(x + 2 * stride + row * kStripe);
    UNROLL for (int input = 0; input < kStripe; input += 2) {
      if (input % kInputsPerFetch == 0) ahead.fetch<kBytesPerFetch, 1>(0);
      add_pair_of_inputs<Rows, AddDot>(fields[input], fields[input + 1], x + input, sums);
    }
    fields += kStripe;
    x += stride;
  } while (--stripes);
  factors.add<Rows>(sums, totals, result);
}

// More rows share the work of unpacking, a group at a time.
template <DotAdder AddDot>
__attribute__((noinline)) void multiply_many_rows(const IntegerProduct& product) {
  const Matrix matrix = product.matrix;
  const int tiles = divide_up(product.rows, kTileRows);
  const int tile_rows = divide_up(product.rows, tiles);
  const int step = fetch_stride(matrix, tiles);
  for_each_group(product, matrix, [&](const Group& group) {
    Field fields[kLongestGroup];
    unpack_stripes(matrix.type, group.codes, group.stripes, fields);
    const Factors factors(matrix, group.header);
    Lookahead ahead{group.header + product.fetch_distance, step};
    for (int row = 0; row < product.rows; row += tile_rows) {
      with_constant<kTileRows>(std::min(tile_rows, product.rows - row), [&](auto rows) {
        add_group_to_tile<decltype(rows)::value, AddDot>(
            fields, group.stripes, factors, group.x + row * kStripe, product.x.stride(),
            group.totals + row, ahead, product.result + group.panel * product.rows + row);
      });
      ahead.next += step * group.stripes * (kStripe / kInputsPerFetch);
    }
  });
}

template <DotAdder AddDot>
void multiply_integers_with(const IntegerProduct& product) {
  std::memset(product.result, 0, product.panels * product.rows * sizeof *product.result);
  if (product.rows <= kFewRows) {
    with_integer_type(product.matrix.type, [&](auto type) {
      with_constant<kFewRows>(product.rows, [&](auto rows) {
        multiply_few_rows<decltype(type)::value, decltype(rows)::value, AddDot>(product);
      });
    });
  } else {
    multiply_many_rows<AddDot>(product);
  }
  Floats(*next)[2] = product.result;
  for (int panel = 0; panel < product.panels; panel++) {
    for (int row = product.first_row; row < product.first_row + product.rows; row++, next++) {
      (*next)[0] *= product.x.scale(row);
      (*next)[1] *= product.x.scale(row);
    }
  }
}

inline void multiply_integers(const IntegerProduct& product) {
#if defined(__AVX512F__)
  if (__builtin_cpu_supports("avx512vnni")) return multiply_integers_with<add_dot_vnni>(product);
#endif
  multiply_integers_with<add_dot>(product);
}

}  // namespace rayloom
