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

// Computes a product of all the rows, and adds what their adapters change before `finish` sees it.
template <class Finish>
void multiply_adapted(Step& step, const Product& product, int site, bool gated,
                      const Finish& finish) {
  AdapterChanges& changes = step.adapter_changes;
  const int outputs = product.matrix->outputs;
  const bool any_changed = changes.compute(site, step.values, product);
  const int panel_step = gated ? kLanes : kPanel;
  const int to_second = gated ? outputs / 2 : kLanes;
  auto add_changes = [&](const Product&, int row, int panel, Floats first, Floats second) {
    if (any_changed && update_at(step.rows[row].adapter, site)) {
      first += changes.at(row, panel * panel_step);
      second += changes.at(row, panel * panel_step + to_second);
    }
    finish(product, row, panel, first, second);
  };
  step.matmul(step.values, &product, 1, add_changes);
}

inline void run(const Project& op, Step& step) {
  const Product product{&op.matrix, 0, step.values.rows(), op.source.start, op.output.start};
  const bool gated = op.gated != 0;
  multiply_adapted(step, product, op.site, gated, StoreOutputs{step.values, op.activation, gated});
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
  multiply_adapted(step, product, op.site, false, store_logits);
}

}  // namespace rayloom
