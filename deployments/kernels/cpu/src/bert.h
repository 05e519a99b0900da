// The layers of BERT and its kin, for a batch of inputs laid end to end with no padding.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "attention.h"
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
  float* states;              // [row][width]. The last layer's states replace the embeddings.
  int32_t layer_count, heads, input_count;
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
    pool_.each_row(rows, [&](int row) {
      const float* from = batch.states + size_t(row) * width_;
      for (int i = 0; i < width_; i += kLanes) store(values_.at(row, i), load(from + i));
    });
    for (int index = 0; index < batch.layer_count; index++) run_layer(batch.layers[index], batch);
    pool_.each_row(rows, [&](int row) {
      float* to = batch.states + size_t(row) * width_;
      for (int i = 0; i < width_; i += kLanes) store(to + i, load(values_.at(row, i)));
    });
  }

 private:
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
    int longest = 0;
    for (int input = 0; input < batch.input_count; input++) {
      longest = std::max(longest, batch.row_starts[input + 1] - batch.row_starts[input]);
    }
    blocks_in_order_.resize(divide_up(longest, kBlockTokens));
    std::iota(blocks_in_order_.begin(), blocks_in_order_.end(), 0);
    const size_t cache_floats = blocks_in_order_.size() * kBlockTokens * 2 * dim;
    for (Scratch& scratch : scratch_) {
      scratch.reserve(cache_floats + kGroupQueries * dim + attention_scratch_floats(longest, dim));
    }
    pool_.run(batch.input_count * batch.heads, [&](int task, int thread) {
      const int32_t* starts = batch.row_starts + task / batch.heads;
      const Head head{starts[0], starts[1] - starts[0], task % batch.heads * dim, dim};
      float* scratch = scratch_[thread].data();
      const HeadCache cache = fill_cache(head, scratch);
      for (int first = 0; first < head.length; first += kGroupQueries) {
        attend_group(head, cache, first, scratch + cache_floats);
      }
    });
  }

  // One head of one input.
  struct Head {
    int first_row, length, column, dim;
  };

  // Lays a head's keys and values out as the cache that attention.h reads.
  HeadCache fill_cache(const Head& head, float* memory) const {
    const KeyValueCache layout{memory, 1, head.dim, head.dim, 0, 0};
    const HeadCache cache(layout, blocks_in_order_.data(), 0);
    for (int position = 0; position < head.length; position++) {
      const int row = head.first_row + position;
      float* key = cache.key(position);
      for (int i = 0; i < head.dim; i += kLanes) {
        const float* keys = values_.at(row, 2 * width_ + head.column + i);
        UNROLL for (int lane = 0; lane < kLanes; lane++) {
          key[(i + lane) * kBlockTokens] = keys[lane];
        }
        store(cache.value(position) + i, load(values_.at(row, 3 * width_ + head.column + i)));
      }
    }
    return cache;
  }

  // Lets some queries, from position `first` on, attend to their whole input.
  void attend_group(const Head& head, const HeadCache& cache, int first, float* scratch) const {
    const float scale = 1 / std::sqrt(float(head.dim));
    const int first_row = head.first_row + first;
    QueryGroup group;
    group.count = std::min(kGroupQueries, head.length - first);
    group.parts[group.part_count++] = {cache, 0, group.count};
    for (int q = 0; q < group.count; q++) {
      float* query = scratch + q * head.dim;
      for (int i = 0; i < head.dim; i += kLanes) {
        store(query + i, load(values_.at(first_row + q, width_ + head.column + i)) * scale);
      }
      group.query[q] = query;
      group.position[q] = first + q;
      group.last_visible[q] = head.length - 1;
      group.sink[q] = -kInfinity;
    }
    float* outputs = scratch + kGroupQueries * head.dim;
    attend(group, outputs);
    for (int q = 0; q < group.count; q++) {
      for (int i = 0; i < head.dim; i += kLanes) {
        const Floats output = load(outputs + q * head.dim + i);
        store(values_.at(first_row + q, 4 * width_ + head.column + i), output);
      }
    }
  }

  ThreadPool& pool_;
  Matmul matmul_;
  Activations values_;
  std::vector<Scratch> scratch_;
  std::vector<int32_t> blocks_in_order_;
  int width_ = 0;
};

}  // namespace rayloom
