// The layers of BERT and its kin. A batch's inputs are laid end to end, without their padding.
#pragma once

#include <cmath>
#include <vector>

#include "full_attention.h"
#include "matmul.h"

namespace rayloom {

// These three structs are mirrored in abi.py, and filled by bert.py.
struct LayerNorm {
  const float *weight, *bias;
  float epsilon;
};

// Every matrix has float32 weights, and a whole number of panels.
struct BertLayer {
  Matrix queries_keys_values, attention_output, up, down;
  LayerNorm attention_norm, output_norm;
};

struct BertBatch {
  const BertLayer* layers;
  const int32_t* row_starts;  // The first row of each input, and then the number of rows.
  float* states;  // [input][padded_length][width]. The final states replace the embeddings.
  int32_t layer_count, heads, input_count, padded_length;
};

// x times the normal distribution's share below x. The tail is formula 7.1.26 of Abramowitz and
// Stegun's Handbook of Mathematical Functions, which is as exact as a float.
ALWAYS_INLINE Floats exact_gelu(Floats x) {
  const Floats size = x < splat(0) ? -x : x;
  const Floats t = 1.f / fma(size, splat(0.3275911f * 0.70710678f), splat(1));
  const float factors[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  Floats series = splat(1.061405429f);
  UNROLL for (int i = 0; i < 4; i++) series = fma(series, t, splat(factors[i]));
  const Floats tail = series * t * 0.5f * exponential(x * x * -0.5f);
  return x * (x < splat(0) ? tail : 1.f - tail);
}

// The activations hold the states in their first `width_` columns. The columns after those hold
// the queries, keys, values and attention's output, and later the feed-forward network's inside.
class Bert {
 public:
  explicit Bert(ThreadPool& pool) : pool_(pool), matmul_(pool), scratch_(pool.size()) {}

  void forward(const BertBatch& batch) {
    width_ = batch.layers->down.outputs;
    const int rows = batch.row_starts[batch.input_count];
    values_.resize(rows, width_ + std::max(4 * width_, batch.layers->up.outputs));
    each_token(batch, [&](int row, const float* state) {
      for (int i = 0; i < width_; i += kLanes) store(values_.at(row, i), load(state + i));
    });
    for (int index = 0; index < batch.layer_count; index++) run_layer(batch.layers[index], batch);
    each_token(batch, [&](int row, float* state) {
      for (int i = 0; i < width_; i += kLanes) store(state + i, load(values_.at(row, i)));
    });
  }

 private:
  // Calls body(row, state) with each real token's row and its place in the padded states.
  template <class Body>
  void each_token(const BertBatch& batch, const Body& body) {
    pool_.run(batch.input_count, [&](int input, int) {
      float* state = batch.states + size_t(input) * batch.padded_length * width_;
      for (int row = batch.row_starts[input]; row < batch.row_starts[input + 1]; row++) {
        body(row, state);
        state += width_;
      }
    });
  }

  void run_layer(const BertLayer& layer, const BertBatch& batch) {
    auto keep = [](float* to, Floats value) { store(to, value); };
    auto keep_activated = [](float* to, Floats value) { store(to, exact_gelu(value)); };
    auto add = [](float* to, Floats value) { store(to, load(to) + value); };
    project(layer.queries_keys_values, 0, width_, keep);
    attend_within_inputs(batch);
    project(layer.attention_output, 4 * width_, 0, add);
    normalise_states(layer.attention_norm);
    project(layer.up, 0, width_, keep_activated);
    project(layer.down, width_, 0, add);
    normalise_states(layer.output_norm);
  }

  template <class Put>
  void project(const Matrix& matrix, int input_column, int output_column, const Put& put) {
    const Product product{&matrix, 0, values_.rows(), input_column, output_column};
    auto finish = [&](const Product&, int row, int panel, Floats first, Floats second) {
      const int column = output_column + panel * kPanel;
      put(values_.at(row, column), first);
      put(values_.at(row, column + kLanes), second);
    };
    matmul_(values_, &product, 1, finish);
  }

  void normalise_states(const LayerNorm& norm) {
    pool_.each_row(values_.rows(), [&](int row) {
      auto state = [&](int i) { return load(values_.at(row, i)); };
      const float mean = ordered_sum(width_, state) / width_;
      auto square = [&](int i) { return (state(i) - mean) * (state(i) - mean); };
      const float scale = 1 / std::sqrt(ordered_sum(width_, square) / width_ + norm.epsilon);
      for (int i = 0; i < width_; i += kLanes) {
        const Floats normalised = (state(i) - mean) * scale;
        store(values_.at(row, i), fma(normalised, load(norm.weight + i), load(norm.bias + i)));
      }
    });
  }

  void attend_within_inputs(const BertBatch& batch) {
    const int dim = width_ / batch.heads;
    for (Scratch& scratch : scratch_) {
      scratch.reserve(FullAttention::scratch_floats(batch.padded_length, dim));
    }
    pool_.run(batch.input_count * batch.heads, [&](int task, int thread) {
      const int32_t* rows = batch.row_starts + task / batch.heads;
      const int column = task % batch.heads * dim;
      FullAttention::Head head{rows[0], rows[1] - rows[0], dim};
      head.queries = width_ + column;
      head.keys = 2 * width_ + column;
      head.values = 3 * width_ + column;
      head.outputs = 4 * width_ + column;
      FullAttention(values_, head, scratch_[thread].data()).run();
    });
  }

  ThreadPool& pool_;
  Matmul matmul_;
  Activations values_;
  std::vector<Scratch> scratch_;
  int width_ = 0;
};

}  // namespace rayloom
