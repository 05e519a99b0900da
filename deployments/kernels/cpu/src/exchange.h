// Hands a value to Python, which exchanges it with the other ranks.
#pragma once

#include <stdexcept>

#include "step.h"

namespace rayloom {

inline void run(const Exchange& op, Step& step, Scratch& memory) {
  const int rows = step.values.rows();
  float* floats = memory.reserve(size_t(rows) * op.output.width);
  step.pool.each_row(rows, [&](int row) {
    // Only a joined result is sure to be whole stripes, and not each rank's piece of it.
    for (int i = 0; i < op.source.width; i += kStripe) {
      const int count = std::min<int>(kStripe, op.source.width - i);
      std::copy_n(step.at(row, op.source, i), count, floats + size_t(row) * op.source.width + i);
    }
  });
  if (!op.call(floats, rows)) throw std::runtime_error("a collective has failed");
  step.pool.each_row(rows, [&](int row) {
    step.write(floats + size_t(row) * op.output.width, row, op.output, 0, op.output.width);
  });
}

}  // namespace rayloom
