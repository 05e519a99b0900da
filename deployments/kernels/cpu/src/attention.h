// Causal attention that reads the paged cache in place.
//
// A query's scores, softmax and weighted sum each run in position order, and masked positions add
// an exact zero. So its result is the same in a prefill chunk of any size and in a decode step.
#pragma once

#include <algorithm>

#include "operations.h"

namespace rayloom {

constexpr int kBlockTokens = 16;
constexpr int kTileQueries = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int kGroupQueries = 4 * kTileQueries;     // queries that share one pass over the cache
constexpr int kSpanTokens = kTileVectors * kLanes;  // positions in one tile of scores
static_assert(kSpanTokens % kBlockTokens == 0);

// One key-value head of one sequence in one layer. A block holds keys as [dim][token], so that
// scores need no sum across lanes, and then values as [token][dim].
struct HeadCache {
  HeadCache() = default;
  HeadCache(const KeyValueCache& cache, const int32_t* table, int head)
      : blocks(table), key_dim(cache.key_dim), value_dim(cache.value_dim) {
    const size_t head_floats = size_t(kBlockTokens) * (key_dim + value_dim);
    base = cache.data + head * head_floats;
    block_stride = cache.heads * head_floats;
  }

  float* block(unsigned position) const {
    return base + blocks[position / kBlockTokens] * block_stride;
  }
  float* key(unsigned position) const { return block(position) + position % kBlockTokens; }
  float* value(unsigned position) const {
    return block(position) + kBlockTokens * key_dim + position % kBlockTokens * value_dim;
  }

  float* base;
  const int32_t* blocks;
  size_t block_stride;
  int key_dim, value_dim;
};

// Up to kGroupQueries queries of one KV head. Each part is one sequence's, in order of position.
struct QueryGroup {
  struct Part {
    HeadCache cache;
    int first, count;
  };

  int count = 0, part_count = 0;
  int window = 0;  // 0: the whole context
  // Whole spans that are the same blocks for every part, and so are read once for all.
  int shared = 0;
  Part parts[kGroupQueries];
  int position[kGroupQueries];
  int last_visible[kGroupQueries];    // Later than the position only inside an image.
  float sink[kGroupQueries];          // One more score, which has no value. Minus infinity is none.
  const float* query[kGroupQueries];  // already scaled

  int first_visible(int index) const {
    return window ? std::max(0, position[index] - window + 1) : 0;
  }
  int origin(const Part& part) const {
    return first_visible(part.first) / kSpanTokens * kSpanTokens;
  }
  int last(const Part& part) const { return last_visible[part.first + part.count - 1]; }
};

// Scores the span at `start`. Keys past `last` are masked later, so any mapped block will do for
// them.
template <int Queries>
__attribute__((noinline)) void score_tile(const HeadCache& cache, const float* const* queries,
                                          int start, int last, float* scores, size_t stride) {
  const int last_block = last / kBlockTokens * kBlockTokens;
  auto keys_at = [&](int position) { return cache.key(position <= last ? position : last_block); };
  const float *keys[kTileVectors], *next_keys[kTileVectors];
  Floats sums[Queries][kTileVectors];
  UNROLL for (int v = 0; v < kTileVectors; v++) {
    keys[v] = keys_at(start + v * kLanes);
    next_keys[v] = keys_at(start + kSpanTokens + v * kLanes);
    UNROLL for (int q = 0; q < Queries; q++) sums[q][v] = splat(0);
  }
  for (int d = 0; d < cache.key_dim; d++) {
    Floats key[kTileVectors];
    UNROLL for (int v = 0; v < kTileVectors; v++) {
      key[v] = load(keys[v] + d * kBlockTokens);
      if (v % kStripeVectors == 0) __builtin_prefetch(next_keys[v] + d * kBlockTokens, 0, 2);
    }
    UNROLL for (int q = 0; q < Queries; q++) {
      Floats query = splat(queries[q][d]);
      UNROLL for (int v = 0; v < kTileVectors; v++) sums[q][v] = fma(query, key[v], sums[q][v]);
    }
  }
  UNROLL for (int q = 0; q < Queries; q++) {
    UNROLL for (int v = 0; v < kTileVectors; v++) {
      store(scores + q * stride + v * kLanes, sums[q][v]);
    }
  }
}

// Adds the span at `start` to `Vectors` vectors of each query's output, from dimension `column` on.
// Blocks before the position `first` are skipped: they may have been freed, and hold a NaN by now.
template <int Queries, int Vectors>
__attribute__((noinline)) void mix_tile(const HeadCache& cache, const float* weights, size_t stride,
                                        int start, int first, int last, int column,
                                        float* outputs) {
  Floats sums[Queries][Vectors];
  const int dim = cache.value_dim;
  UNROLL for (int q = 0; q < Queries; q++) {
    UNROLL for (int v = 0; v < Vectors; v++) sums[q][v] =
        load(outputs + q * dim + column + v * kLanes);
  }
  const int first_block = std::max(start, first / kBlockTokens * kBlockTokens);
  weights += first_block - start;
  for (int block = first_block; block < start + kSpanTokens && block <= last;
       block += kBlockTokens) {
    const float* values = cache.value(block) + column;
    // Between them, a span's tiles fetch the next span in the order in which it lies in memory.
    const int next_block = block + kSpanTokens <= last ? block + kSpanTokens : block;
    const float* next_values = cache.value(next_block) + column * kBlockTokens;
    const int tokens = std::min(kBlockTokens, last + 1 - block);
    for (int token = 0; token < tokens; token++, values += dim, weights++) {
      Floats value[Vectors];
      UNROLL for (int v = 0; v < Vectors; v++) {
        value[v] = load(values + v * kLanes);
        if (v % kStripeVectors == 0) __builtin_prefetch(next_values + v * kLanes, 0, 2);
      }
      next_values += Vectors * kLanes;
      UNROLL for (int q = 0; q < Queries; q++) {
        Floats weight = splat(weights[q * stride]);
        UNROLL for (int v = 0; v < Vectors; v++) sums[q][v] = fma(weight, value[v], sums[q][v]);
      }
    }
  }
  UNROLL for (int q = 0; q < Queries; q++) {
    UNROLL for (int v = 0; v < Vectors; v++) {
      store(outputs + q * dim + column + v * kLanes, sums[q][v]);
    }
  }
}

// Turns scores into unnormalised weights, zero outside [first, last], and returns their sum.
inline float soften(float* scores, int count, int first, int last, float sink) {
  std::fill(scores, scores + first, -kInfinity);
  std::fill(scores + last + 1, scores + count, -kInfinity);
  const Floats top = splat(std::max(maximum(scores, count), sink));
  return exponential(sink - top)[0] + ordered_sum(count, [&](int i) {
           Floats weight = exponential(load(scores + i) - top);
           store(scores + i, weight);
           return weight;
         });
}

inline size_t attention_scratch_floats(int context, int dim) {
  return size_t(kGroupQueries) * (dim + round_up(context, kSpanTokens) + kStripe);
}

// Leaves each query's output at the start of `scratch`, as [query][dim].
inline void attend(const QueryGroup& group, float* scratch) {
  const QueryGroup::Part *parts = group.parts, *parts_end = parts + group.part_count;
  const int dim = parts->cache.value_dim;
  auto length_of = [&](const QueryGroup::Part& part) {
    return round_up(group.last(part) + 1 - group.origin(part), kSpanTokens);
  };
  int shared = group.shared, longest = 0;
  for (auto* part = parts; part < parts_end; part++) {
    if (group.first_visible(part->first) >= kBlockTokens) shared = 0;
    longest = std::max(longest, length_of(*part));
  }
  const size_t stride = longest + kStripe;
  float *outputs = scratch, *scores = scratch + kGroupQueries * dim;

  auto each_tile = [&](auto body) {
    auto pass = [&](const QueryGroup::Part& part, int origin, int from, int last) {
      for (int start = from; start <= last; start += kSpanTokens) {
        for (int q = part.first, end = q + part.count; q < end; q += kTileQueries) {
          with_constant<kTileQueries>(std::min(kTileQueries, end - q), [&](auto count) {
            body(count, part.cache, q, start, group.first_visible(part.first), last,
                 scores + q * stride + start - origin);
          });
        }
      }
    };
    pass({parts->cache, 0, group.count}, 0, 0, shared - 1);
    for (auto* part = parts; part < parts_end; part++) {
      pass(*part, group.origin(*part), std::max(shared, group.origin(*part)), group.last(*part));
    }
  };

  each_tile([&](auto count, const HeadCache& cache, int q, int start, int, int last, float* tile) {
    score_tile<decltype(count)::value>(cache, group.query + q, start, last, tile, stride);
  });
  float totals[kGroupQueries];
  for (auto* part = parts; part < parts_end; part++) {
    for (int q = part->first, origin = group.origin(*part); q < part->first + part->count; q++) {
      totals[q] = soften(scores + q * stride, length_of(*part), group.first_visible(q) - origin,
                         group.last_visible[q] - origin, group.sink[q]);
    }
  }
  std::fill(outputs, outputs + group.count * dim, 0.f);
  each_tile(
      [&](auto count, const HeadCache& cache, int q, int start, int first, int last, float* tile) {
        constexpr int kQueries = decltype(count)::value, kWide = kTileVectors * kLanes;
        int column = 0;
        for (; column + kWide <= dim; column += kWide) {
          mix_tile<kQueries, kTileVectors>(cache, tile, stride, start, first, last, column,
                                           outputs + q * dim);
        }
        for (; column < dim; column += kLanes) {
          mix_tile<kQueries, 1>(cache, tile, stride, start, first, last, column, outputs + q * dim);
        }
      });
  for (int q = 0; q < group.count; q++) {
    for (int d = 0; d < dim; d += kLanes) {
      store(outputs + q * dim + d, load(outputs + q * dim + d) / totals[q]);
    }
  }
}

}  // namespace rayloom
