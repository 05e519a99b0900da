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

  static size_t scratch_floats(int length, int dim) { return size_t(length + dim) * kMostQueries; }

  FullAttention(const Activations& activations, const Head& head, float* scratch)
      : activations_(activations),
        head_(head),
        queries_(scratch),
        scores_(scratch + head.dim * kMostQueries) {}

  void run() const {
    const int vectors = divide_up(head_.length, kLanes);
    const int groups = divide_up(vectors, kMostVectors);
    for (int group = 0; group < groups; group++) {
      const int start = vectors * group / groups;
      const int end = vectors * (group + 1) / groups;
      const int count = std::min(end * kLanes, head_.length) - start * kLanes;
      with_constant<kMostVectors>(
          end - start, [&](auto size) { attend<decltype(size)::value>(start * kLanes, count); });
    }
  }

 private:
  // Each key or value that is loaded serves several vectors of queries. With only one vector, the
  // loads would take longer than the multiplications.
  static constexpr int kMostVectors = 3;
  static constexpr int kMostQueries = kMostVectors * kLanes;
  static constexpr int kTile = kRegisters / 4;  // Keys, or columns of the values.

  float* at(int position, int column) const {
    return activations_.at(head_.first_row + position, column);
  }

  // Computes the outputs of `count` queries, which fill `Vectors` vectors.
  template <int Vectors>
  void attend(int first, int count) const {
    gather_queries(first, count, Vectors * kLanes);
    for (int key = 0; key < head_.length; key += kTile) {
      with_constant<kTile>(std::min(kTile, head_.length - key),
                           [&](auto keys) { score<Vectors, decltype(keys)::value>(key); });
    }
    Floats shares[Vectors];
    soften(shares);
    for (int column = 0; column < head_.dim; column += kTile) mix(first, count, column, shares);
  }

  // Lanes that have no query of their own repeat the last one.
  void gather_queries(int first, int count, int lanes) const {
    for (int stripe = 0; stripe < head_.dim; stripe += kStripe) {
      const float* queries = at(first, head_.queries + stripe);
      for (int lane = 0; lane < lanes; lane++) {
        const float* query = queries + std::min(lane, count - 1) * kStripe;
        UNROLL for (int i = 0; i < kStripe; i++) query_column(stripe + i)[lane] = query[i];
      }
    }
  }

  template <int Vectors, int Keys>
  ALWAYS_INLINE void score(int first_key) const {
    Floats sums[Keys][Vectors] = {};
    for (int stripe = 0; stripe < head_.dim; stripe += kStripe) {
      const float* keys = at(first_key, head_.keys + stripe);
      for (int i = 0; i < kStripe; i++) add_tile(query_column(stripe + i), keys + i, kStripe, sums);
    }
    const float scale = 1 / std::sqrt(float(head_.dim));
    UNROLL for (int key = 0; key < Keys; key++) {
      UNROLL for (int v = 0; v < Vectors; v++) {
        store(scores_of(first_key + key) + v * kLanes, sums[key][v] * scale);
      }
    }
  }

  // Turns the scores into unnormalised weights, and gives one over their sum.
  template <int Vectors>
  ALWAYS_INLINE void soften(Floats (&shares)[Vectors]) const {
    Floats tops[Vectors];
    UNROLL for (int v = 0; v < Vectors; v++) tops[v] = splat(-kInfinity);
    for (int key = 0; key < head_.length; key++) {
      UNROLL for (int v = 0; v < Vectors; v++) {
        const Floats next = load(scores_of(key) + v * kLanes);
        tops[v] = next > tops[v] ? next : tops[v];
      }
    }
    Floats totals[Vectors] = {};
    for (int key = 0; key < head_.length; key++) {
      float* scores = scores_of(key);
      UNROLL for (int v = 0; v < Vectors; v++) {
        const Floats weight = exponential(load(scores + v * kLanes) - tops[v]);
        store(scores + v * kLanes, weight);
        totals[v] += weight;
      }
    }
    UNROLL for (int v = 0; v < Vectors; v++) shares[v] = 1.f / totals[v];
  }

  // Writes kTile columns of the queries' outputs.
  template <int Vectors>
  ALWAYS_INLINE void mix(int first, int count, int column, const Floats (&shares)[Vectors]) const {
    Floats sums[kTile][Vectors] = {};
    const float* values = at(0, head_.values + column);
    for (int key = 0; key < head_.length; key++) {
      add_tile(scores_of(key), values + key * kStripe, 1, sums);
    }
    float by_column[kTile][Vectors * kLanes];
    UNROLL for (int i = 0; i < kTile; i++) {
      UNROLL for (int v = 0; v < Vectors; v++) {
        store(by_column[i] + v * kLanes, sums[i][v] * shares[v]);
      }
    }
    float* output = at(first, head_.outputs + column);
    for (int lane = 0; lane < count; lane++, output += kStripe) {
      UNROLL for (int i = 0; i < kTile; i++) output[i] = by_column[i][lane];
    }
  }

  // Adds each of `Count` factors, which lie `step` apart, times the vectors to its own sums.
  template <int Count, int Vectors>
  static ALWAYS_INLINE void add_tile(const float* vectors, const float* factors, int step,
                                     Floats (&sums)[Count][Vectors]) {
    UNROLL for (int i = 0; i < Count; i++) {
      const Floats factor = splat(factors[i * step]);
      UNROLL for (int v = 0; v < Vectors; v++) {
        sums[i][v] = fma(factor, load(vectors + v * kLanes), sums[i][v]);
      }
    }
  }

  float* query_column(int column) const { return queries_ + column * kMostQueries; }
  float* scores_of(int key) const { return scores_ + key * kMostQueries; }

  const Activations& activations_;
  const Head head_;
  float* const queries_;  // [dim][query]
  float* const scores_;   // [key][query]
};

}  // namespace rayloom
