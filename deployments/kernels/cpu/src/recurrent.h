// The operations that carry a state from one token of a sequence to the next.
//
// They run a token at a time, so a result is the same however a sequence is cut into chunks. Every
// column has sums of its own, so the vector width does not change a result either.
#pragma once

#include <cmath>

#include "activation.h"
#include "step.h"

namespace rayloom {

constexpr int kMaxTaps = 4;
constexpr int kColumnsPerConvolution = 256;  // In one task.

inline float* state_slot(const State& state, int slot) { return state.data + slot * state.floats; }

// Convolves one vector of columns over a chunk. The state is [taps - 1][columns], oldest first.
template <int Taps>
void convolve_columns(const Convolve& op, Step& step, const Chunk& chunk, int column) {
  const int width = op.source.width;
  Floats taps[Taps];
  Floats window[Taps] = {};
  UNROLL for (int i = 0; i < Taps; i++) taps[i] = load(op.taps + i * width + column);
  if (chunk.read_slot != kNoSlot) {
    const float* state = state_slot(*op.state, chunk.read_slot) + column;
    UNROLL for (int i = 0; i < Taps - 1; i++) window[i] = load(state + i * width);
  }
  auto save_to = [&](int slot) {
    float* state = state_slot(*op.state, slot) + column;
    UNROLL for (int i = 0; i < Taps - 1; i++) store(state + i * width, window[i]);
  };
  const Floats bias = op.bias ? load(op.bias + column) : splat(0);
  for (int row = chunk.first_row; row < chunk.end_row; row++) {
    window[Taps - 1] = load(step.at(row, op.source, column));
    Floats sum = bias;
    UNROLL for (int i = 0; i < Taps; i++) sum = fma(taps[i], window[i], sum);
    store(step.at(row, op.output, column), op.silu ? times_sigmoid(sum, sum) : sum);
    UNROLL for (int i = 0; i < Taps - 1; i++) window[i] = window[i + 1];
    if (step.batch.snapshot_slots[row] != kNoSlot) save_to(step.batch.snapshot_slots[row]);
  }
  save_to(chunk.write_slot);
}

inline void run(const Convolve& op, Step& step) {
  const int chunks = step.batch.chunk_count;
  const int parts = divide_up(op.source.width, kColumnsPerConvolution);
  step.pool.run(parts * chunks, [&](int task, int) {
    const int start = task / chunks * kColumnsPerConvolution;
    const int end = std::min(op.source.width, start + kColumnsPerConvolution);
    with_constant<kMaxTaps>(op.tap_count, [&](auto taps) {
      for (int column = start; column < end; column += kLanes) {
        convolve_columns<decltype(taps)::value>(op, step, step.batch.chunks[task % chunks], column);
      }
    });
  });
}

// One head of a scan, over one chunk. The head's state is kept in tiles of [key_dim][a few vectors
// of value columns], each of which fits in L1 and runs through all of the chunk's tokens in turn.
class HeadScan {
 public:
  // `scratch` needs room for two floats a row.
  HeadScan(const Scan& op, Step& step, const Chunk& chunk, int head, float* scratch)
      : op_(op),
        step_(step),
        chunk_(chunk),
        head_(head),
        key_dim_(op.keys.width / op.key_heads),
        value_dim_(op.values.width / op.steps.width),
        key_column_(head / (op.steps.width / op.key_heads) * key_dim_),
        gates_(reinterpret_cast<Gates*>(scratch)) {}

  void run() {
    constexpr int kWideVectors = 4;
    for (int row = chunk_.first_row; row < chunk_.end_row; row++) gates_[row] = gates_of(row);
    int column = 0;
    for (; column + kWideVectors * kLanes <= value_dim_; column += kWideVectors * kLanes) {
      run_tile<kWideVectors>(column);
    }
    for (; column < value_dim_; column += kLanes) run_tile<1>(column);
  }

 private:
  struct Gates {
    float decay, strength;
  };

  // Computed in double precision, which leaves the floats the same on every math library.
  Gates gates_of(int row) const {
    constexpr double kLinearAbove = 20;      // From here on, softplus(x) equals x as a float.
    constexpr double kForgottenBelow = -60;  // A smaller decay would make slow subnormal numbers.
    double step = *step_.at(row, op_.steps, head_) + op_.step_bias[head_];
    if (step < kLinearAbove) step = std::log1p(std::exp(step));
    step = std::clamp<double>(step, op_.shortest_step, op_.longest_step);
    const double exponent = step * op_.rates[head_];
    const float decay = exponent < kForgottenBelow ? 0 : float(std::exp(exponent));
    if (!op_.strengths.width) return {decay, float(step)};
    return {decay, float(1 / (1 + std::exp(-double(*step_.at(row, op_.strengths, head_)))))};
  }

  template <int Vectors>
  void run_tile(int column) {
    const int value_column = head_ * value_dim_ + column;
    const size_t offset = size_t(value_column) * key_dim_;
    const int floats = key_dim_ * Vectors * kLanes;
    float* state = state_slot(*op_.state, chunk_.write_slot) + offset;
    const float* before = state;
    if (chunk_.read_slot == kNoSlot) {
      std::fill(state, state + floats, 0.f);
    } else {
      before = state_slot(*op_.state, chunk_.read_slot) + offset;
    }
    for (int row = chunk_.first_row; row < chunk_.end_row; row++) {
      advance<Vectors>(row, value_column, before, state);
      before = state;
      const int snapshot = step_.batch.snapshot_slots[row];
      if (snapshot != kNoSlot) {
        std::copy(state, state + floats, state_slot(*op_.state, snapshot) + offset);
      }
    }
  }

  template <int Vectors>
  void advance(int row, int value_column, const float* before, float* after) {
    constexpr int kWidth = Vectors * kLanes;
    const Floats decay = splat(gates_[row].decay);
    Floats recalled[Vectors] = {};
    if (op_.strengths.width) recall<Vectors>(row, before, recalled);
    Floats updates[Vectors], results[Vectors];
    UNROLL for (int v = 0; v < Vectors; v++) {
      const Floats value = load(step_.at(row, op_.values, value_column + v * kLanes));
      updates[v] = (value - recalled[v] * decay) * gates_[row].strength;
      results[v] = op_.skip ? value * op_.skip[head_] : splat(0);
    }
    // The next tile follows this one in memory. Fetching it now overlaps memory and arithmetic.
    const float* next_tile = before + key_dim_ * kWidth;
    const bool is_last_row = row + 1 == chunk_.end_row;
    for (int stripe = 0; stripe < key_dim_; stripe += kStripe) {
      const float* keys = step_.at(row, op_.keys, key_column_ + stripe);
      const float* queries = step_.at(row, op_.queries, key_column_ + stripe);
      for (int k = 0; k < kStripe; k++, before += kWidth, after += kWidth, next_tile += kWidth) {
        const Floats key = splat(keys[k]);
        const Floats query = splat(queries[k]);
        UNROLL for (int v = 0; v < Vectors; v++) {
          if (is_last_row && v % kStripeVectors == 0) {
            __builtin_prefetch(next_tile + v * kLanes, 0, 2);
          }
          const Floats state = fma(key, updates[v], load(before + v * kLanes) * decay);
          store(after + v * kLanes, state);
          results[v] = fma(query, state, results[v]);
        }
      }
    }
    UNROLL for (int v = 0; v < Vectors; v++) {
      store(step_.at(row, op_.output, value_column + v * kLanes), results[v]);
    }
  }

  // key @ state. Even and odd dimensions have separate sums, so that more run at the same time.
  template <int Vectors>
  ALWAYS_INLINE void recall(int row, const float* state, Floats (&sums)[Vectors]) const {
    constexpr int kWidth = Vectors * kLanes;
    Floats odd_sums[Vectors] = {};
    for (int stripe = 0; stripe < key_dim_; stripe += kStripe) {
      const float* keys = step_.at(row, op_.keys, key_column_ + stripe);
      for (int k = 0; k < kStripe; k += 2, state += 2 * kWidth) {
        UNROLL for (int v = 0; v < Vectors; v++) {
          sums[v] = fma(splat(keys[k]), load(state + v * kLanes), sums[v]);
          odd_sums[v] = fma(splat(keys[k + 1]), load(state + kWidth + v * kLanes), odd_sums[v]);
        }
      }
    }
    UNROLL for (int v = 0; v < Vectors; v++) sums[v] += odd_sums[v];
  }

  const Scan& op_;
  Step& step_;
  const Chunk& chunk_;
  const int head_, key_dim_, value_dim_, key_column_;
  Gates* gates_;  // For each row of the batch.
};

inline void run(const Scan& op, Step& step) {
  const int heads = op.steps.width;
  step.reserve_scratch(2 * size_t(step.batch.rows));
  step.pool.run(step.batch.chunk_count * heads, [&](int task, int thread) {
    HeadScan(op, step, step.batch.chunks[task / heads], task % heads, step.scratch(thread)).run();
  });
}

}  // namespace rayloom
