// The operations that are matrix products.
#pragma once

#include "activation.h"
#include "step.h"

namespace rayloom {

// Stores the outputs of one row and panel in `to`, after an activation.
struct StoreOutputs {
  const Activations& to;
  Activation activation{kIdentity, 0, 0};
  bool gated = false;

  ALWAYS_INLINE void operator()(const Product& product, int row, int panel, Floats first,
                                Floats second) const {
    if (gated) {
      store(to.at(row, product.output_column + panel * kLanes),
            activate(activation, first, second));
      return;
    }
    const int column = panel * kPanel;
    store(to.at(row, product.output_column + column), activate(activation, first));
    // The last panel may be padded, and the columns after it may belong to another product.
    if (column + kLanes < product.matrix->outputs) {
      store(to.at(row, product.output_column + column + kLanes), activate(activation, second));
    }
  }
};

inline void run(const Project& op, Step& step) {
  const Product product{&op.matrix, 0, step.values.rows(), op.source.start, op.output.start};
  step.matmul(step.values, &product, 1, StoreOutputs{step.values, op.activation, op.gated != 0});
}

inline void run(const ProjectHeads& op, Step& step) {
  std::vector<Product> products;
  for (int head = 0; head < op.heads; head++) {
    const Matrix& matrix = op.matrices[head];
    products.push_back({&matrix, 0, step.values.rows(), op.source.start + head * matrix.inputs,
                        op.output.start + head * matrix.outputs});
  }
  step.matmul(step.values, products.data(), op.heads, StoreOutputs{step.values});
}

inline void run(const Logits& op, Step& step) {
  const Product product{&op.head, 0, step.values.rows(), op.source.start, 0};
  auto store_logits = [&](const Product&, int row, int panel, Floats first, Floats second) {
    float* logits = step.batch.logits + (size_t(row) * op.head.panels + panel) * kPanel;
    store(logits, op.softcap ? softcap(first, op.softcap) : first);
    store(logits + kLanes, op.softcap ? softcap(second, op.softcap) : second);
  };
  step.matmul(step.values, &product, 1, store_logits);
}

}  // namespace rayloom
