// Copies weights into panels. torch is several times slower at so fine a shuffle.
#pragma once

#include "matrix.h"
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

}  // namespace rayloom
