// Attention in which every token sees its whole input, read in place from the activations.
//
// Each lane of a vector is one query. So the softmax needs no mask and no sum across lanes, and the
// keys and values need no copy.
#pragma once

#include <algorithm>
#include <cmath>

#include "buffers.h"

namespace rayloom {

// One head of one input. Its width and its columns are multiples of kStripe.
class FullAttention {
 public:
  struct Head {
    int first_row, length, dim;
    int queries, keys, values, outputs;  // The first column of each.
  };

  static size_t scratch_floats(int length, int dim) { return size_t(length + dim) * kLanes; }

  FullAttention(const Activations& activations, const Head& head, float* scratch)
      : activations_(activations),
        head_(head),
        queries_(scratch),
        scores_(scratch + head.dim * kLanes) {}

  void run() const {
    for (int first = 0; first < head_.length; first += kLanes) {
      const int count = std::min(kLanes, head_.length - first);
      gather_queries(first, count);
      for (int key = 0; key < head_.length; key += kTile) {
        with_constant<kTile>(std::min(kTile, head_.length - key),
                             [&](auto keys) { score<decltype(keys)::value>(key); });
      }
      const Floats total = soften();
      for (int column = 0; column < head_.dim; column += kTile) mix(first, count, column, total);
    }
  }

 private:
  static constexpr int kTile = 8;  // Independent sums, enough to keep the multipliers busy.

  float* at(int position, int column) const {
    return activations_.at(head_.first_row + position, column);
  }

  // Lanes that have no query of their own repeat the last one.
  void gather_queries(int first, int count) const {
    const float scale = 1 / std::sqrt(float(head_.dim));
    for (int stripe = 0; stripe < head_.dim; stripe += kStripe) {
      for (int lane = 0; lane < kLanes; lane++) {
        const float* query = at(first + std::min(lane, count - 1), head_.queries + stripe);
        UNROLL for (int i = 0; i < kStripe; i++) {
          queries_[(stripe + i) * kLanes + lane] = query[i] * scale;
        }
      }
    }
  }

  template <int Keys>
  ALWAYS_INLINE void score(int first_key) const {
    Floats sums[Keys] = {};
    for (int stripe = 0; stripe < head_.dim; stripe += kStripe) {
      const float* keys = at(first_key, head_.keys + stripe);
      for (int i = 0; i < kStripe; i++) {
        const Floats query = load(queries_ + (stripe + i) * kLanes);
        UNROLL for (int key = 0; key < Keys; key++) {
          sums[key] = fma(splat(keys[key * kStripe + i]), query, sums[key]);
        }
      }
    }
    UNROLL for (int key = 0; key < Keys; key++) store(score_of(first_key + key), sums[key]);
  }

  // Turns the scores into unnormalised weights, and returns their sum.
  Floats soften() const {
    Floats top = splat(-kInfinity);
    for (int key = 0; key < head_.length; key++) {
      const Floats next = load(score_of(key));
      top = next > top ? next : top;
    }
    Floats total = splat(0);
    for (int key = 0; key < head_.length; key++) {
      const Floats weight = exponential(load(score_of(key)) - top);
      store(score_of(key), weight);
      total += weight;
    }
    return total;
  }

  // Writes kTile columns of the queries' outputs.
  void mix(int first, int count, int column, Floats total) const {
    Floats sums[kTile] = {};
    const float* values = at(0, head_.values + column);
    for (int key = 0; key < head_.length; key++, values += kStripe) {
      const Floats weight = load(score_of(key));
      UNROLL for (int i = 0; i < kTile; i++) sums[i] = fma(splat(values[i]), weight, sums[i]);
    }
    float outputs[kTile][kLanes];
    const Floats share = 1.f / total;
    UNROLL for (int i = 0; i < kTile; i++) store(outputs[i], sums[i] * share);
    for (int lane = 0; lane < count; lane++) {
      float* output = at(first + lane, head_.outputs + column);
      UNROLL for (int i = 0; i < kTile; i++) output[i] = outputs[i][lane];
    }
  }

  float* score_of(int key) const { return scores_ + key * kLanes; }

  const Activations& activations_;
  const Head head_;
  float* const queries_;  // [dim][lane]
  float* const scores_;   // [key][lane]
};

}  // namespace rayloom
