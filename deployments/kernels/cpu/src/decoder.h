// One whole step of a Llama-family decoder: token ids in, logits out.
#pragma once

#include <cmath>

#include "attention.h"
#include "matmul.h"

namespace rayloom {

// Layer, Model and Batch are mirrored in abi.py.
struct Layer {
  Matrix qkv, output, gate_up, down;  // a gate_up panel is one vector of gates and one of ups
  const float *attention_norm, *mlp_norm;
  const float *query_norm, *key_norm;  // null unless heads are normalised
  int32_t window;                      // 0: the whole context
  int32_t rotary;
};

struct Model {
  Matrix embedding, head;
  const Layer* layers;
  const float *final_norm, *rotary_frequencies;
  float* cache;  // [layer][block][kv head][keys, values]
  int32_t cache_blocks, layer_count, hidden, intermediate, heads, kv_heads, head_dim;
  float norm_epsilon, attention_scale, rotary_scale;
};

struct Batch {
  const int32_t *tokens, *positions;          // for each row
  const int32_t *row_starts, *block_starts;   // for each sequence, and one past the last
  const int32_t *blocks, *logit_rows;
  float* logits;  // [logit row][head.panels * kPanel]
  int32_t rows, sequences, logit_count;
};

constexpr int kMaxHeadDim = 256;

// The factor that RMSNorm applies to the `count` values that at(i) points to.
template <class At>
ALWAYS_INLINE float inverse_rms(int count, float epsilon, At at) {
  float squares = ordered_sum(count, [&](int i) { return load(at(i)) * load(at(i)); });
  return 1 / std::sqrt(squares / count + epsilon);
}

class Decoder {
 public:
  explicit Decoder(ThreadPool& pool) : pool_(pool), scratch_(pool.size()) {}

  void forward(const Model& model, const Batch& batch) {
    model_ = model;
    batch_ = batch;
    prepare();
    for (int index = 0; index < model.layer_count; index++) {
      const Layer& layer = model.layers[index];
      normalise(layer.attention_norm, batch.rows, nullptr);
      matmul(pool_, normed_, layer.qkv, [&](int row, int panel, Floats first, Floats second) {
        store(qkv_.at(row, panel * kPanel), first);
        store(qkv_.at(row, panel * kPanel + kLanes), second);
      });
      each_row(batch.rows, [&](int row) { rotate_and_cache(index, row); });
      attention(index);
      add_to_residual(attended_, layer.output);
      normalise(layer.mlp_norm, batch.rows, nullptr);
      matmul(pool_, normed_, layer.gate_up, [&](int row, int panel, Floats gate, Floats up) {
        store(gated_.at(row, panel * kLanes), gate / (1.f + exponential(-gate)) * up);
      });
      add_to_residual(gated_, layer.down);
    }
    normalise(model.final_norm, batch.logit_count, batch.logit_rows);
    matmul(pool_, normed_, model.head, [&](int row, int panel, Floats first, Floats second) {
      float* logits = batch.logits + (size_t(row) * model.head.panels + panel) * kPanel;
      store(logits, first);
      store(logits + kLanes, second);
    });
  }

 private:
  // Queries of one sequence and one KV head, numbered row by row and then head by head.
  struct QueryRun {
    int sequence, first, count;
  };

  int group_size() const { return model_.heads / model_.kv_heads; }
  float* query(int row, int head) const { return queries_ + (size_t(row) * model_.heads + head) * model_.head_dim; }

  HeadCache head_cache(int layer, int sequence, int kv_head) const {
    const size_t head_floats = 2 * kBlockTokens * model_.head_dim, block_floats = head_floats * model_.kv_heads;
    return {model_.cache + block_floats * model_.cache_blocks * layer + head_floats * kv_head,
            batch_.blocks + batch_.block_starts[sequence], block_floats, model_.head_dim};
  }

  template <class Body>
  void each_row(int rows, const Body& body) {
    constexpr int kRowsPerTask = 4;
    pool_.run(divide_up(rows, kRowsPerTask), [&](int task, int) {
      for (int row = task * kRowsPerTask; row < std::min(rows, (task + 1) * kRowsPerTask); row++) body(row);
    });
  }

  // Everything that allocates happens here, on the calling thread.
  void prepare() {
    const int rows = batch_.rows, dim = model_.head_dim;
    residual_.resize(rows, model_.hidden);
    qkv_.resize(rows, (model_.heads + 2 * model_.kv_heads) * dim);
    attended_.resize(rows, model_.heads * dim);
    gated_.resize(rows, model_.intermediate);
    queries_ = query_memory_.reserve(size_t(rows) * model_.heads * dim);
    rotations_ = rotation_memory_.reserve(size_t(rows) * dim);
    const int context = *std::max_element(batch_.positions, batch_.positions + rows) + 1;
    for (Scratch& scratch : scratch_) scratch.reserve(attention_scratch_floats(round_up(context, 1024), dim));

    sequence_of_row_.clear();
    runs_.clear();
    for (int sequence = 0; sequence < batch_.sequences; sequence++) {
      const int end_row = batch_.row_starts[sequence + 1], end = end_row * group_size();
      sequence_of_row_.resize(end_row, sequence);
      for (int first = batch_.row_starts[sequence] * group_size(); first < end; first += kGroupQueries) {
        runs_.push_back({sequence, first, std::min(kGroupQueries, end - first)});
      }
    }
    each_row(rows, [&](int row) {
      unpack_output(model_.embedding, batch_.tokens[row], residual_, row);
      for (int i = 0; i < dim / 2; i++) {
        const float angle = float(batch_.positions[row]) * model_.rotary_frequencies[i];
        rotations_[row * dim + i] = float(std::cos(double(angle))) * model_.rotary_scale;
        rotations_[row * dim + dim / 2 + i] = float(std::sin(double(angle))) * model_.rotary_scale;
      }
    });
  }

  // RMSNorm of the residual's rows, or of the `picked` ones, into normed_.
  void normalise(const float* weights, int rows, const int32_t* picked) {
    normed_.resize(rows, model_.hidden);
    each_row(rows, [&](int row) {
      auto at = [&, source = picked ? picked[row] : row](int i) { return residual_.at(source, i); };
      const float scale = inverse_rms(model_.hidden, model_.norm_epsilon, at);
      for (int i = 0; i < model_.hidden; i += kLanes) store(normed_.at(row, i), load(at(i)) * scale * load(weights + i));
    });
  }

  void add_to_residual(const Activations& x, const Matrix& matrix) {
    matmul(pool_, x, matrix, [&](int row, int panel, Floats first, Floats second) {
      float *low = residual_.at(row, panel * kPanel), *high = residual_.at(row, panel * kPanel + kLanes);
      store(low, load(low) + first);
      store(high, load(high) + second);
    });
  }

  // Copies one head out of qkv_, normalising it if `norm` is given and rotating it if asked.
  void read_head(int row, int head, const float* norm, bool rotary, float* __restrict to) const {
    const int dim = model_.head_dim, half = dim / 2;
    for (int d = 0; d < dim; d += kLanes) store(to + d, load(qkv_.at(row, head * dim + d)));
    if (norm) {
      const float scale = inverse_rms(dim, model_.norm_epsilon, [&](int i) { return to + i; });
      for (int d = 0; d < dim; d++) to[d] = to[d] * scale * norm[d];
    }
    if (!rotary) return;
    const float *cosines = rotations_ + row * dim, *sines = cosines + half;
    for (int d = 0; d < half; d++) {
      const float x = to[d], y = to[half + d];
      to[d] = x * cosines[d] - y * sines[d];
      to[half + d] = y * cosines[d] + x * sines[d];
    }
  }

  void rotate_and_cache(int index, int row) {
    const Layer& layer = model_.layers[index];
    const int dim = model_.head_dim, position = batch_.positions[row];
    for (int head = 0; head < model_.heads; head++) {
      float* to = query(row, head);
      read_head(row, head, layer.query_norm, layer.rotary, to);
      for (int d = 0; d < dim; d += kLanes) store(to + d, load(to + d) * model_.attention_scale);
    }
    for (int head = 0; head < model_.kv_heads; head++) {
      const HeadCache cache = head_cache(index, sequence_of_row_[row], head);
      float key[kMaxHeadDim], *slot = cache.key(position);
      read_head(row, model_.heads + head, layer.key_norm, layer.rotary, key);
      for (int d = 0; d < dim; d++) slot[d * kBlockTokens] = key[d];
      read_head(row, model_.heads + model_.kv_heads + head, nullptr, false, cache.value(position));
    }
  }

  // Tasks go head by head, so a prefix that sequences share is still in L2 for the next of them.
  void attention(int index) {
    const int runs = int(runs_.size()), dim = model_.head_dim;
    pool_.run(model_.kv_heads * runs, [&](int task, int thread) {
      const int kv_head = task / runs;
      const QueryRun& run = runs_[task % runs];
      auto row_of = [&](int q) { return (run.first + q) / group_size(); };
      auto head_of = [&](int q) { return kv_head * group_size() + (run.first + q) % group_size(); };
      QueryGroup group;
      group.count = run.count;
      group.window = model_.layers[index].window;
      for (int q = 0; q < run.count; q++) {
        group.position[q] = batch_.positions[row_of(q)];
        group.query[q] = query(row_of(q), head_of(q));
      }
      float* outputs = scratch_[thread].data();
      attend(head_cache(index, run.sequence, kv_head), group, outputs);
      for (int q = 0; q < run.count; q++) {
        const int row = row_of(q), column = head_of(q) * dim;
        for (int d = 0; d < dim; d += kLanes) store(attended_.at(row, column + d), load(outputs + q * dim + d));
      }
    });
  }

  ThreadPool& pool_;
  Model model_{};
  Batch batch_{};
  Activations residual_, normed_, qkv_, attended_, gated_;
  Scratch query_memory_, rotation_memory_;
  float *queries_ = nullptr, *rotations_ = nullptr;  // rotations: [row][cosines, sines]
  std::vector<Scratch> scratch_;                     // for each thread
  std::vector<int> sequence_of_row_;
  std::vector<QueryRun> runs_;
};

}  // namespace rayloom
