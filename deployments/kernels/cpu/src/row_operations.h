// The operations that treat each row by itself.
#pragma once

#include <cmath>

#include "activation.h"
#include "attention.h"
#include "step.h"

namespace rayloom {

constexpr int kMaxHeadDim = 1024;

// The factor that RMSNorm applies to the `count` values that at(i) points to.
template <class At>
ALWAYS_INLINE float inverse_rms(int count, float epsilon, At at) {
  const float squares = ordered_sum(count, [&](int i) { return load(at(i)) * load(at(i)); });
  return 1 / std::sqrt(squares / count + epsilon);
}

inline void run_row(const Embed& op, Step& step, int row) {
  const int width = op.output.width;
  const int feature = step.rows[row].image_feature;
  const bool is_image = op.takes_images && feature >= 0;
  if (is_image && op.first_token == 0) {
    step.write(step.batch.image_features + size_t(feature) * width, row, op.output, 0, width);
    return;
  }
  const int token = step.batch.tokens[step.rows[row].index] - op.first_token;
  if (is_image || token < 0 || token >= op.table.outputs) {
    // Another rank has this row.
    for (int i = 0; i < width; i += kLanes) store(step.at(row, op.output, i), splat(0));
    return;
  }
  for (int column = 0; column < width; column++) {
    const int input = op.table.input_order ? op.table.input_order[column] : column;
    *step.at(row, op.output, input) = weight_at(op.table, token, column) * op.scale;
  }
  if (const Update* update = update_at(step.rows[row].adapter, op.site)) {
    change_embedding(*update, token, [&](int, int column, Floats change) {
      float* place = step.at(row, op.output, column);
      store(place, fma(change, splat(op.scale), load(place)));
    });
  }
}

inline void run_row(const Normalise& op, Step& step, int row) {
  for (int start = 0; start < op.source.width; start += op.group) {
    auto at = [&](int i) { return step.at(row, op.source, start + i); };
    const float scale = inverse_rms(op.group, op.norm.epsilon, at);
    for (int i = 0; i < op.group; i += kLanes) {
      store(step.at(row, op.output, start + i),
            load(at(i)) * scale * load(op.norm.weight + start + i));
    }
  }
}

inline void run_row(const Add& op, Step& step, int row) {
  for (int i = 0; i < op.output.width; i += kLanes) {
    Floats sum = load(step.at(row, op.first, i));
    if (op.second.width) sum += load(step.at(row, op.second, i));
    store(step.at(row, op.output, i), sum * op.scale);
  }
}

inline void run_row(const Activate& op, Step& step, int row) {
  for (int i = 0; i < op.output.width; i += kLanes) {
    const bool one_gate = op.gate.width == 1;
    const Floats gate =
        one_gate ? splat(*step.at(row, op.gate, 0)) : load(step.at(row, op.gate, i));
    store(step.at(row, op.output, i), activate(op.activation, gate, load(step.at(row, op.up, i))));
  }
}

inline void run_row(const Join& op, Step& step, int row) {
  int column = 0;
  for (int head = 0; head < op.heads; head++) {
    for (const Columns part : {op.first, op.second}) {
      const int dim = part.width / op.heads;
      for (int i = 0; i < dim; i += kLanes, column += kLanes) {
        store(step.at(row, op.output, column), load(step.at(row, part, head * dim + i)));
      }
    }
  }
}

inline void run_row(const Rotations& op, Step& step, int row) {
  const int half = op.output.width / 2;
  for (int i = 0; i < half; i++) {
    const int axis = op.axes ? op.axes[i] : 0;
    const int position = step.batch.rotary_positions[axis * step.batch.rows + step.rows[row].index];
    const double angle = float(position) * op.frequencies[i];
    *step.at(row, op.output, i) = float(std::cos(angle)) * op.scale;
    *step.at(row, op.output, half + i) = float(std::sin(angle)) * op.scale;
  }
}

inline void normalise_head(const Norm& norm, int dim, float* __restrict head) {
  if (!norm.weight) return;
  const float scale = inverse_rms(dim, norm.epsilon, [&](int i) { return head + i; });
  for (int i = 0; i < dim; i++) head[i] = head[i] * scale * norm.weight[i];
}

// `rotations` holds `half` cosines and then as many sines.
inline void rotate_head(const float* __restrict rotations, int half, float* __restrict head) {
  for (int i = 0; i < half; i++) {
    const float low = head[i];
    const float high = head[half + i];
    head[i] = low * rotations[i] - high * rotations[half + i];
    head[half + i] = high * rotations[i] + low * rotations[half + i];
  }
}

inline void run_row(const PrepareHeads& op, Step& step, int row) {
  const KeyValueCache& cache = *op.cache;
  const int dim = cache.key_dim;
  const int position = step.rows[row].position;
  float rotations[kMaxHeadDim];
  step.read(row, op.rotations, 0, round_up(op.rotations.width, kLanes), rotations);
  float head[kMaxHeadDim];
  auto read_head = [&](Columns value, int index, const Norm& norm) {
    step.read(row, value, index * dim, dim, head);
    normalise_head(norm, dim, head);
    rotate_head(rotations, op.rotations.width / 2, head);
  };

  const float growth = 1 + op.query_growth * float(std::log1p(double(position / op.growth_period)));
  for (int index = 0; index < op.queries.width / dim; index++) {
    read_head(op.queries, index, op.query_norm);
    for (int i = 0; i < dim; i++) head[i] *= growth;
    step.write(head, row, op.output, index * dim, dim);
  }
  for (int index = 0; index < op.keys.width / dim; index++) {
    const HeadCache cached(cache, step.rows[row].blocks_of(cache), index);
    read_head(op.keys, index, op.key_norm);
    float* key = cached.key(position);
    for (int i = 0; i < dim; i++) key[i * kBlockTokens] = head[i];
    float* value = cached.value(position);
    if (cache.latent) {
      // Keys and values are laid out differently, so the latent is stored in both ways.
      std::copy(head + dim - cache.value_dim, head + dim, value);
    } else {
      step.read(row, op.values, index * cache.value_dim, cache.value_dim, value);
      normalise_head(op.value_norm, cache.value_dim, value);
    }
  }
}

}  // namespace rayloom
