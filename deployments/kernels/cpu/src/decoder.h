// One whole step of a Llama-family decoder: token ids in, logits out.
#pragma once

#include <cmath>
#include <numeric>

#include "attention_plan.h"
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
  explicit Decoder(ThreadPool& pool) : pool_(pool), matmul_(pool), scratch_(pool.size()) {}

  void forward(const Model& model, const Batch& batch) {
    model_ = model;
    batch_ = batch;
    prepare();
    for (int index = 0; index < model.layer_count; index++) {
      const Layer& layer = model.layers[index];
      normalise(layer.attention_norm);
      matmul_(normed_, layer.qkv, [&](int row, int panel, Floats first, Floats second) {
        store(qkv_.at(row, panel * kPanel), first);
        store(qkv_.at(row, panel * kPanel + kLanes), second);
      });
      pool_.each_row(batch.rows, [&](int row) { rotate_and_cache(index, row); });
      if (index == model.layer_count - 1 && batch.logit_count < batch.rows) {
        // The other rows were needed only for their keys and values.
        residual_.keep(batch.logit_rows, batch.logit_count, model.hidden);
        rows_.assign(batch.logit_rows, batch.logit_rows + batch.logit_count);
        plan_rows();
      }
      attention(index);
      add_to_residual(attended_, layer.output);
      normalise(layer.mlp_norm);
      matmul_(normed_, layer.gate_up, [&](int row, int panel, Floats gate, Floats up) {
        store(gated_.at(row, panel * kLanes), gate / (1.f + exponential(-gate)) * up);
      });
      add_to_residual(gated_, layer.down);
    }
    normalise(model.final_norm);
    matmul_(normed_, model.head, [&](int row, int panel, Floats first, Floats second) {
      float* logits = batch.logits + (size_t(row) * model.head.panels + panel) * kPanel;
      store(logits, first);
      store(logits + kLanes, second);
    });
  }

 private:
  int group_size() const { return model_.heads / model_.kv_heads; }
  float* query(int row, int head) const { return queries_ + (size_t(row) * model_.heads + head) * model_.head_dim; }

  HeadCache head_cache(int layer, const int32_t* blocks, int kv_head) const {
    const size_t head_floats = 2 * kBlockTokens * model_.head_dim, block_floats = head_floats * model_.kv_heads;
    return {model_.cache + block_floats * model_.cache_blocks * layer + head_floats * kv_head,
            blocks, block_floats, model_.head_dim};
  }

  // Only the calling thread may allocate.
  void prepare() {
    const int rows = batch_.rows, dim = model_.head_dim;
    residual_.resize(rows, model_.hidden);
    qkv_.resize(rows, (model_.heads + 2 * model_.kv_heads) * dim);
    queries_ = query_memory_.reserve(size_t(rows) * model_.heads * dim);
    rotations_ = rotation_memory_.reserve(size_t(rows) * dim);
    const int context = *std::max_element(batch_.positions, batch_.positions + rows) + 1;
    for (Scratch& scratch : scratch_) scratch.reserve(attention_scratch_floats(round_up(context, 1024), dim));

    blocks_of_row_.clear();
    for (int sequence = 0; sequence < batch_.sequences; sequence++) {
      blocks_of_row_.resize(batch_.row_starts[sequence + 1], batch_.blocks + batch_.block_starts[sequence]);
    }
    rows_.resize(rows);
    std::iota(rows_.begin(), rows_.end(), 0);
    plan_rows();
    pool_.each_row(rows, [&](int row) {
      unpack_output(model_.embedding, batch_.tokens[row], residual_, row);
      for (int i = 0; i < dim / 2; i++) {
        const float angle = float(batch_.positions[row]) * model_.rotary_frequencies[i];
        rotations_[row * dim + i] = float(std::cos(double(angle))) * model_.rotary_scale;
        rotations_[row * dim + dim / 2 + i] = float(std::sin(double(angle))) * model_.rotary_scale;
      }
    });
  }

  void plan_rows() {
    constexpr int kTasksPerThread = 3;
    attended_.resize(residual_.rows(), model_.heads * model_.head_dim);
    gated_.resize(residual_.rows(), model_.intermediate);
    plan_.clear();
    for (int row : rows_) plan_.add(blocks_of_row_[row], batch_.positions[row], group_size());
    plan_.finish(divide_up(kTasksPerThread * pool_.active(), model_.kv_heads));
  }

  // RMSNorm of the residual into normed_.
  void normalise(const float* weights) {
    normed_.resize(residual_.rows(), model_.hidden);
    pool_.each_row(residual_.rows(), [&](int row) {
      auto at = [&](int i) { return residual_.at(row, i); };
      const float scale = inverse_rms(model_.hidden, model_.norm_epsilon, at);
      for (int i = 0; i < model_.hidden; i += kLanes) store(normed_.at(row, i), load(at(i)) * scale * load(weights + i));
    });
  }

  void add_to_residual(const Activations& x, const Matrix& matrix) {
    matmul_(x, matrix, [&](int row, int panel, Floats first, Floats second) {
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
      const HeadCache cache = head_cache(index, blocks_of_row_[row], head);
      float key[kMaxHeadDim], *slot = cache.key(position);
      read_head(row, model_.heads + head, layer.key_norm, layer.rotary, key);
      for (int d = 0; d < dim; d++) slot[d * kBlockTokens] = key[d];
      read_head(row, model_.heads + model_.kv_heads + head, nullptr, false, cache.value(position));
    }
  }

  // Tasks go head by head, so a prefix that sequences share is still in L2 for the next of them.
  void attention(int index) {
    const int groups = int(plan_.groups().size()), dim = model_.head_dim;
    pool_.run(model_.kv_heads * groups, [&](int task, int thread) {
      const int kv_head = task / groups;
      const AttentionPlan::Group& planned = plan_.groups()[task % groups];
      QueryGroup group;
      group.window = model_.layers[index].window;
      group.shared = planned.shared;
      int row_of[kGroupQueries], head_of[kGroupQueries];
      for (int part = 0; part < planned.runs; part++) {
        const AttentionPlan::Run& run = plan_.run(planned.first_run + part);
        group.parts[group.part_count++] = {head_cache(index, run.blocks, kv_head), group.count, run.count};
        for (int number = run.first; number < run.first + run.count; number++) {
          const int q = group.count++;
          row_of[q] = number / group_size();
          head_of[q] = kv_head * group_size() + number % group_size();
          group.position[q] = batch_.positions[rows_[row_of[q]]];
          group.query[q] = query(rows_[row_of[q]], head_of[q]);
        }
      }
      float* outputs = scratch_[thread].data();
      attend(group, outputs);
      for (int q = 0; q < group.count; q++) {
        const int column = head_of[q] * dim;
        for (int d = 0; d < dim; d += kLanes) store(attended_.at(row_of[q], column + d), load(outputs + q * dim + d));
      }
    });
  }

  ThreadPool& pool_;
  Matmul matmul_;
  Model model_{};
  Batch batch_{};
  Activations residual_, normed_, qkv_, attended_, gated_;
  Scratch query_memory_, rotation_memory_;
  float *queries_ = nullptr, *rotations_ = nullptr;  // rotations: [row][cosines, sines]
  std::vector<Scratch> scratch_;                     // for each thread
  std::vector<const int32_t*> blocks_of_row_;
  std::vector<int> rows_;  // the batch's row for each row of the residual
  AttentionPlan plan_;
};

}  // namespace rayloom
