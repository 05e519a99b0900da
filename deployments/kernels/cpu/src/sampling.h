// Applies penalties and a mask to a row of logits, and draws a token without sorting them.
#pragma once

#include <algorithm>
#include <cmath>

#include "buffers.h"

namespace rayloom {

// These three mirror DRAW in kernels/draws.py, and Settings and ENTRY in sampler_tables.py.
struct Draw {
  double uniform;
  int32_t row, slot, output_length, mask;
};

struct Settings {
  double temperature, top_p, min_p, top_k;
  double repetition_penalty, frequency_penalty, presence_penalty, min_tokens;
};

struct Entry {
  int32_t token, uses;
  float bias;
};

// Mirrored in abi.py. A slot has room for an entry for each token of the vocabulary.
struct Sampling {
  float* logits;
  const Draw* draws;
  const uint8_t* masks;
  const Settings* settings;
  Entry* entries;
  int32_t *sizes, *tokens;
  int64_t stride;
  int32_t vocabulary, count;
};

constexpr int32_t kInPrompt = 1, kIsStopToken = 2, kOneOutput = 4;
constexpr float kBanned = -1e30f;
constexpr int32_t kNoToken = -1;
constexpr int kDrawChunk = 256;

inline float mass_from(const float* weights, int count, float cutoff) {
  return ordered_sum(
      count, [&](int i) { return load(weights + i) >= cutoff ? load(weights + i) : splat(0); });
}

inline float count_from(const float* weights, int count, float cutoff) {
  return ordered_sum(count,
                     [&](int i) { return load(weights + i) >= cutoff ? splat(1) : splat(0); });
}

// The stripes of a row's weights that a cutoff may still let through. A stripe that is dropped
// would have added only zeros to an ordered sum, so dropping it changes no result.
struct Candidates {
  const float* weights;
  int count;
  float* room;  // For as many weights as the row has.

  void drop_below(float cutoff) {
    // Copies, or the compiler would read the members again after every store.
    const auto [from, total, to] = *this;
    int kept = 0;
    for (int i = 0; i < total; i += kStripe) {
      Words reaches = {};
      UNROLL for (int lane = 0; lane < kStripe; lane += kLanes) {
        const Floats next = load(from + i + lane);
        store(to + kept + lane, next);
        reaches |= (Words)(next >= cutoff);
      }
      kept += any_lane(reaches) * kStripe;
    }
    weights = room;
    count = kept;
  }
};

// The largest weight in [lowest, 1] that satisfies `enough`, which must hold at `lowest`.
// Non-negative floats are ordered as their bits are, so 30 halvings find it exactly.
template <class Enough>
float highest_cutoff(float lowest, Candidates& candidates, Enough enough) {
  // By these halvings the result is known to within a factor of 256, and then of 1.5.
  constexpr int kFirstDrop = 4, kSecondDrop = 8;
  auto as_float = [](uint32_t bits) { return load<float>(&bits); };
  const float one = 1;
  uint32_t low = load<uint32_t>(&lowest), high = load<uint32_t>(&one);
  for (int halvings = 0; low < high; halvings++) {
    if (halvings == kFirstDrop || halvings == kSecondDrop) candidates.drop_below(as_float(low));
    const uint32_t middle = low + (high - low + 1) / 2;
    if (enough(as_float(middle))) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return as_float(low);
}

// The lightest weight that top-k, then top-p, then min-p let through. The heaviest weight is 1.
inline float find_cutoff(Candidates left, const Settings& settings) {
  const float top_p = float(settings.top_p);
  float cutoff = 0;
  if (settings.top_k > 0) {
    cutoff = highest_cutoff(cutoff, left, [&](float tried) {
      return count_from(left.weights, left.count, tried) >= float(settings.top_k);
    });
  }
  if (top_p < 1) {
    const float wanted = top_p * mass_from(left.weights, left.count, cutoff);
    cutoff = highest_cutoff(cutoff, left, [&](float tried) {
      return mass_from(left.weights, left.count, tried) >= wanted;
    });
  }
  return std::max(cutoff, float(settings.min_p));
}

// The largest logit, or a NaN if there is one.
inline float top_logit(const float* logits, int vocabulary) {
  const int whole = vocabulary / kLanes * kLanes;
  Floats best = splat(-kInfinity);
  Words is_nan = {};
  for (int i = 0; i < whole; i += kLanes) {
    const Floats next = load(logits + i);
    best = next > best ? next : best;
    is_nan |= (Words)(next != next);
  }
  float top = -kInfinity;
  for (int lane = 0; lane < kLanes; lane++) {
    if (is_nan[lane]) return NAN;
    top = std::max(top, float(best[lane]));
  }
  for (int i = whole; i < vocabulary; i++) {
    if (std::isnan(logits[i])) return NAN;
    top = std::max(top, logits[i]);
  }
  return top;
}

// Fills `count` weights, of which those past the vocabulary are 0.
inline void weigh(const float* logits, int vocabulary, float top, float temperature, int count,
                  float* weights) {
  const int whole = vocabulary / kLanes * kLanes;
  const float sharpness = 1 / temperature;
  std::copy(logits + whole, logits + vocabulary, weights + whole);
  std::fill(weights + vocabulary, weights + count, -kInfinity);
  for (int i = 0; i < count; i += kLanes) {
    const float* source = i < whole ? logits : weights;
    store(weights + i, exponential((load(source + i) - top) * sharpness));
  }
}

// `weights` has room for twice the vocabulary, each rounded up to kDrawChunk.
inline int32_t draw_token(const float* logits, int vocabulary, const Settings& settings,
                          double uniform, float* weights) {
  const float top = top_logit(logits, vocabulary);
  if (!std::isfinite(top)) return kNoToken;
  if (settings.temperature == 0) {
    return int32_t(std::find(logits, logits + vocabulary, top) - logits);
  }
  const int count = round_up(vocabulary, kDrawChunk);
  weigh(logits, vocabulary, top, float(settings.temperature), count, weights);

  // Walk the cumulative distribution in vocabulary order: by chunks, then inside one.
  const float cutoff = find_cutoff({weights, count, weights + count}, settings);
  double total = 0;
  for (int i = 0; i < count; i += kDrawChunk) total += mass_from(weights + i, kDrawChunk, cutoff);
  const double target = uniform * total;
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

inline void apply_entry(const Entry& entry, const Settings& settings, int output_length,
                        float* logits) {
  const int count = entry.uses / kOneOutput;
  float logit = logits[entry.token];
  if (count || entry.uses & kInPrompt) {
    const float factor = float(settings.repetition_penalty);
    logit = logit > 0 ? logit / factor : logit * factor;
  }
  double bias = entry.bias;
  if (count) bias = bias - count * settings.frequency_penalty - settings.presence_penalty;
  if (entry.uses & kIsStopToken && output_length < settings.min_tokens) bias = kBanned;
  logits[entry.token] = logit + float(bias);
}

// Adds minus infinity to the logits that the mask rules out, so that a NaN stays a NaN.
inline void apply_mask(const uint8_t* mask, int vocabulary, float* logits) {
  Words lane_bits;
  for (int lane = 0; lane < kLanes; lane++) lane_bits[lane] = 1u << lane;
  const int whole = vocabulary / 16 * 16;
  for (int i = 0; i < whole; i += kLanes) {
    const uint32_t bits = load<uint16_t>(mask + i / 16 * 2) >> i % 16;
    const Floats values = load(logits + i);
    store(logits + i, (lane_bits & bits) != 0 ? values : values - kInfinity);
  }
  for (int i = whole; i < vocabulary; i++) {
    if (!(mask[i / 8] >> i % 8 & 1)) logits[i] -= kInfinity;
  }
}

inline void count_token(int32_t token, Entry* entries, int32_t& size) {
  Entry* entry =
      std::find_if(entries, entries + size, [&](const Entry& each) { return each.token == token; });
  if (entry == entries + size) entries[size++] = {token, 0, 0};
  entry->uses += kOneOutput;
}

// One draw of SampleTokens in kernels/draws.py.
inline int32_t sample_token(const Sampling& step, const Draw& draw, float* weights) {
  float* logits = step.logits + draw.row * step.stride;
  const Settings& settings = step.settings[draw.slot];
  int32_t& size = step.sizes[draw.slot];
  Entry* entries = size ? step.entries + int64_t(draw.slot) * step.vocabulary : nullptr;
  for (int i = 0; i < size; i++) apply_entry(entries[i], settings, draw.output_length, logits);
  if (draw.mask >= 0) {
    const int64_t mask_bytes = divide_up(step.vocabulary, 8);
    apply_mask(step.masks + draw.mask * mask_bytes, step.vocabulary, logits);
  }
  const int32_t token = draw_token(logits, step.vocabulary, settings, draw.uniform, weights);
  if (size && token != kNoToken) count_token(token, entries, size);
  return token;
}

}  // namespace rayloom
