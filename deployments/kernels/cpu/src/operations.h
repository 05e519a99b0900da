// A program as plain structs, which lowering.py fills and abi.py mirrors field for field.
//
// kernels/operations.py says what each operation means. Here, every value is a range of columns in
// one matrix of activations.
#pragma once

#include "matrix.h"

namespace rayloom {

// An operand that is absent has no columns.
struct Columns {
  int32_t start, width;
};

enum ActivationKind : int32_t { kIdentity, kSilu, kGeluTanh, kRelu2, kSigmoid, kClampedSilu };

struct Activation {
  ActivationKind kind;
  float alpha, limit;
};

struct Norm {
  const float* weight;  // Null if there is no norm.
  float epsilon;
};

// One layer's keys and values, as [block][head][keys, values].
struct KeyValueCache {
  float* data;
  int32_t heads, key_dim, value_dim;
  int32_t window;  // 0 is the whole context.
  int32_t latent;
};

// One recurrent layer's states, as [slot][floats].
struct State {
  float* data;
  int64_t floats;
};

struct Embed {
  Matrix table;
  Columns output;
  float scale;
  int32_t takes_images;
  int32_t site = 0;         // Its place among an adapter's updates.
  int32_t first_token = 0;  // Tokens outside the table give zeros.
};

struct Normalise {
  Norm norm;
  Columns source, output;
  int32_t group;
};

struct Add {
  Columns first, second, output;
  float scale;
};

struct Activate {
  Activation activation;
  Columns gate, up, output;
};

struct Join {
  Columns first, second, output;
  int32_t heads;
};

struct Rotations {
  const float* frequencies;
  const int32_t* axes;  // Null if every frequency turns with the position.
  Columns output;
  float scale;
};

struct PrepareHeads {
  const KeyValueCache* cache;
  Norm query_norm, key_norm, value_norm;
  Columns queries, keys, values, rotations, output;
  float query_growth;
  int32_t growth_period;
};

// In a gated matrix, each panel is one vector of gates and one of the matching ups.
struct Project {
  Matrix matrix;
  Activation activation;
  Columns source, output;
  int32_t gated;
  int32_t site = 0;
};

struct ProjectHeads {
  const Matrix* matrices;
  Columns source, output;
  int32_t heads;
};

struct Attend {
  const KeyValueCache* cache;
  const float* sinks;  // May be null.
  Columns queries, output;
  float scale;
};

struct Routing {
  const float *bias, *scales;  // Each may be null.
  int32_t sigmoid, top_k, normalise, groups, top_groups;
};

struct MixExperts {
  const Matrix *ups, *downs;
  Routing routing;
  Activation activation;
  Columns source, router_logits, output;
  int32_t gated;
};

struct Convolve {
  const State* state;
  const float *taps, *bias;  // The bias may be null.
  Columns source, output;
  int32_t tap_count, silu;
};

struct Scan {
  const State* state;
  const float *step_bias, *rates, *skip;  // The skip may be null.
  Columns queries, keys, values, steps, strengths, output;
  int32_t key_heads;
  float shortest_step, longest_step;
};

// A collective, which Python runs. The call finds the rows of the source end to end in `floats`,
// and leaves the rows of the output there. It returns false if it has failed.
struct Exchange {
  bool (*call)(float* floats, int32_t rows);
  Columns source, output;
};

// Drops the rows that need no logits, once nothing more of them goes into a cache.
struct KeepLogitRows {
  const Columns* live;  // The values that later operations read.
  int32_t count;
};

struct Logits {
  Matrix head;
  Columns source;
  float softcap;  // 0 is none.
  int32_t site = 0;
};

enum OperationKind : int32_t {
  // These treat each row by itself, so a run of them is done in one pass over the rows.
  kEmbed,
  kNormalise,
  kAdd,
  kActivate,
  kJoin,
  kRotations,
  kPrepareHeads,
  // These need all rows of their inputs.
  kProject,
  kProjectHeads,
  kAttend,
  kMixExperts,
  kConvolve,
  kScan,
  kExchange,
  kKeepLogitRows,
  kLogits,
};

struct Operation {
  const void* details;
  OperationKind kind;

  bool treats_rows_apart() const { return kind <= kPrepareHeads; }

  template <class Details>
  const Details& as() const {
    return *static_cast<const Details*>(details);
  }
};

struct Program {
  const Operation* operations;
  int32_t count;
  int32_t columns;  // The width of the matrix of activations.
};

}  // namespace rayloom
