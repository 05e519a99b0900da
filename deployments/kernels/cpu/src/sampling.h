// Draws one token from a row of logits, without sorting the vocabulary.
#pragma once

#include <algorithm>
#include <cmath>

#include "buffers.h"

namespace rayloom {

// Mirrored in abi.py; the meaning is that of Draw in kernels/draws.py.
struct Draw {
  double uniform;
  float temperature, top_p, min_p;
  int32_t top_k, row;
};

constexpr int32_t kNoToken = -1;
constexpr int kDrawChunk = 256;

// The largest weight in [lowest, 1] that satisfies `enough`, which must hold at `lowest`.
// Non-negative floats are ordered as their bits are, so 30 halvings find it exactly.
template <class Enough>
float highest_cutoff(float lowest, Enough enough) {
  auto as_float = [](uint32_t bits) { return load<float>(&bits); };
  const float one = 1;
  uint32_t low = load<uint32_t>(&lowest), high = load<uint32_t>(&one);
  while (low < high) {
    const uint32_t middle = low + (high - low + 1) / 2;
    if (enough(as_float(middle))) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return as_float(low);
}

inline float mass_from(const float* weights, int count, float cutoff) {
  return ordered_sum(
      count, [&](int i) { return load(weights + i) >= cutoff ? load(weights + i) : splat(0); });
}

// The lightest weight that top-k, then top-p, then min-p let through. The heaviest weight is 1.
inline float find_cutoff(const float* weights, int count, const Draw& draw) {
  float cutoff = 0;
  if (draw.top_k > 0) {
    cutoff = highest_cutoff(cutoff, [&](float candidate) {
      auto kept = [&](int i) { return load(weights + i) >= candidate ? splat(1) : splat(0); };
      return ordered_sum(count, kept) >= float(draw.top_k);
    });
  }
  if (draw.top_p < 1) {
    const float wanted = draw.top_p * mass_from(weights, count, cutoff);
    cutoff = highest_cutoff(
        cutoff, [&](float candidate) { return mass_from(weights, count, candidate) >= wanted; });
  }
  return std::max(cutoff, draw.min_p);
}

// `weights` has room for the vocabulary rounded up to kDrawChunk.
inline int32_t draw_token(const float* logits, int vocabulary, const Draw& draw, float* weights) {
  const int count = round_up(vocabulary, kDrawChunk);
  std::copy(logits, logits + vocabulary, weights);
  std::fill(weights + vocabulary, weights + count, -kInfinity);
  const float top = maximum(weights, count),
              sharpness = draw.temperature > 0 ? 1 / draw.temperature : 1;
  for (int i = 0; i < count; i += kLanes) {
    store(weights + i, exponential((load(weights + i) - top) * sharpness));
  }
  if (std::isnan(ordered_sum(count, [&](int i) { return load(weights + i); }))) return kNoToken;
  if (draw.temperature == 0) return int32_t(std::find(logits, logits + vocabulary, top) - logits);

  // Walk the cumulative distribution in vocabulary order: by chunks, then inside one.
  const float cutoff = find_cutoff(weights, count, draw);
  double total = 0;
  for (int i = 0; i < count; i += kDrawChunk) total += mass_from(weights + i, kDrawChunk, cutoff);
  const double target = draw.uniform * total;
  double passed = 0;
  int chunk = 0;
  for (; chunk + kDrawChunk < count; chunk += kDrawChunk) {
    const double after = passed + mass_from(weights + chunk, kDrawChunk, cutoff);
    if (after > target || after == total) break;
    passed = after;
  }
  int32_t token = kNoToken;
  for (int i = chunk; i < chunk + kDrawChunk && (token == kNoToken || passed <= target); i++) {
    if (weights[i] >= cutoff && weights[i] > 0) token = i, passed += weights[i];
  }
  return token;
}

}  // namespace rayloom
