// Copies weights into panels. torch is several times slower at so fine a shuffle.
#pragma once

#include "fp8.h"
#include "integer_codes.h"
#include "thread_pool.h"

namespace rayloom {

// Where the weights of one output lie. packing.py writes it as two 64-bit integers.
struct WeightRow {
  const void* first;  // Null for the padding of a last panel, which is left as it is.
  int64_t stride;     // From one input to the next, in elements.
};

// `rows` is [panel][kPanel], and `inputs` is a multiple of kStripe. An output's weights stay side
// by side in runs of `Together`.
template <int Together, class Element>
void pack_panels(const WeightRow* rows, int panels, int inputs, Element* packed, ThreadPool& pool) {
  pool.run(panels, [&](int panel, int) {
    Element* target = packed + size_t(panel) * inputs * kPanel;
    // A stripe at a time, so that the lines being written stay in L1.
    for (int start = 0; start < inputs; start += kStripe, target += kStripe * kPanel) {
      for (int column = 0; column < kPanel; column++) {
        const WeightRow row = rows[panel * kPanel + column];
        if (!row.first) continue;
        const Element* source = static_cast<const Element*>(row.first) + start * row.stride;
        UNROLL for (int i = 0; i < kStripe; i++) {
          target[(i / Together * kPanel + column) * Together + i % Together] =
              source[i * row.stride];
        }
      }
    }
  });
}

// Some whole panels of a quantized matrix, as [output][input] and [output][group]. Mirrored in
// abi.py. Scales and offsets are already in the matrix's type.
struct QuantizedPanels {
  const uint8_t* codes;
  const char *scales, *offsets;
  int32_t first_panel, panels;
};

// Copies one group's scales or offsets for a panel's outputs, and returns where they end.
inline char* pack_factors(const Matrix& matrix, const char* factors, int panel, int group,
                          char* target) {
  const int groups = divide_up(matrix.inputs, matrix.group);
  for (int output = panel * kPanel; output < (panel + 1) * kPanel; output++) {
    const char* factor = factors + (size_t(output) * groups + group) * matrix.scale_size;
    target = std::copy_n(factor, matrix.scale_size, target);
  }
  return target;
}

inline void pack_quantized(const QuantizedPanels& source, const Matrix& matrix, ThreadPool& pool) {
  pool.run(source.panels, [&](int panel, int) {
    char* target = const_cast<char*>(matrix.weights) +
                   (source.first_panel + panel) * quantized_panel_bytes(matrix);
    const uint8_t* codes = source.codes + size_t(panel) * kPanel * matrix.inputs;
    for (int input = 0; input < matrix.inputs; input += kStripe) {
      if (input % matrix.group == 0) {
        const int group = input / matrix.group;
        target = pack_factors(matrix, source.scales, panel, group, target);
        if (matrix.has_offsets) target = pack_factors(matrix, source.offsets, panel, group, target);
      }
      if (matrix.type == kFp8) pack_fp8_stripe(codes + input, matrix.inputs, target);
      with_integer_type(matrix.type, [&](auto type) {
        pack_integer_stripe<decltype(type)::value>(codes + input, matrix.inputs, target);
      });
      target += stripe_bytes(matrix.type);
    }
  });
}

}  // namespace rayloom
