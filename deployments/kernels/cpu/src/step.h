// One step's batch, and the working memory that its operations share.
#pragma once

#include <numeric>
#include <vector>

#include "adapters.h"
#include "matmul.h"
#include "operations.h"

namespace rayloom {

constexpr int32_t kNoSlot = -1;

// One sequence's rows, and where its cache is. Mirrored in abi.py.
struct Chunk {
  int32_t first_row, end_row;
  int32_t blocks_at, window_blocks_at;  // Where its block tables begin in Batch::blocks.
  int32_t read_slot, write_slot;
};

// Mirrored in abi.py. kernels/batch.py says what the arrays mean.
struct Batch {
  const Chunk* chunks;
  const int32_t *tokens, *positions, *last_visible, *rotary_positions, *snapshot_slots;
  const int32_t *blocks, *logit_rows, *image_rows;
  const float* image_features;
  float* logits;  // [logit row][head.panels * kPanel]
  int32_t rows, chunk_count, logit_count, image_row_count;
  const Update* const* adapters = nullptr;  // For each chunk, or null if none has one.
};

// What is known of one row of the activations.
struct Row {
  int index;  // In the batch.
  int position, last_visible;
  const int32_t *blocks, *window_blocks;
  int image_feature;      // Its row in the batch's image features, or -1.
  const Update* adapter;  // May be null.

  const int32_t* blocks_of(const KeyValueCache& cache) const {
    return cache.window ? window_blocks : blocks;
  }
};

// Only the calling thread may allocate, so memory is reserved between the pool's loops.
class Step {
 public:
  explicit Step(ThreadPool& threads)
      : pool(threads), matmul(threads), adapter_changes(threads), scratch_(threads.size()) {}

  void begin(const Batch& next, int columns) {
    batch = next;
    values.resize(batch.rows, columns);
    rows.clear();
    for (const Chunk* chunk = batch.chunks; chunk < batch.chunks + batch.chunk_count; chunk++) {
      const Update* adapter = batch.adapters ? batch.adapters[chunk - batch.chunks] : nullptr;
      for (int row = chunk->first_row; row < chunk->end_row; row++) {
        rows.push_back({row, batch.positions[row], batch.last_visible[row],
                        batch.blocks + chunk->blocks_at, batch.blocks + chunk->window_blocks_at, -1,
                        adapter});
      }
    }
    for (int feature = 0; feature < batch.image_row_count; feature++) {
      rows[batch.image_rows[feature]].image_feature = feature;
    }
    adapter_changes.plan(rows);
  }

  void keep_logit_rows(const KeepLogitRows& operation) {
    if (batch.logit_count == batch.rows) return;
    for (const Columns* live = operation.live; live < operation.live + operation.count; live++) {
      values.move_to_top(batch.logit_rows, batch.logit_count, live->start, live->width);
    }
    values.keep_top(batch.logit_count);
    for (int row = 0; row < batch.logit_count; row++) rows[row] = rows[batch.logit_rows[row]];
    rows.resize(batch.logit_count);
    adapter_changes.plan(rows);
  }

  float* at(int row, Columns value, int column) const {
    return values.at(row, value.start + column);
  }

  // Copies `count` columns of a value, a multiple of kLanes, to neighbouring floats.
  void read(int row, Columns value, int column, int count, float* to) const {
    for (int i = 0; i < count; i += kLanes) store(to + i, load(at(row, value, column + i)));
  }

  void write(const float* from, int row, Columns value, int column, int count) const {
    for (int i = 0; i < count; i += kLanes) store(at(row, value, column + i), load(from + i));
  }

  void reserve_scratch(size_t floats) {
    for (Scratch& scratch : scratch_) scratch.reserve(floats);
  }
  float* scratch(int thread) { return scratch_[thread].data(); }

  ThreadPool& pool;
  Matmul matmul;
  AdapterChanges adapter_changes;
  Batch batch{};
  Activations values;
  std::vector<Row> rows;

 private:
  std::vector<Scratch> scratch_;
};

}  // namespace rayloom
