// The Attend operation: it plans groups of queries, and gives each to attention.h.
#pragma once

#include "attention_plan.h"
#include "step.h"

namespace rayloom {

class Attention {
 public:
  // Call it when the step's rows change.
  void forget_plans() { plan_count_ = 0; }

  void run(const Attend& op, Step& step) {
    const KeyValueCache& cache = *op.cache;
    const int heads_a_group = op.queries.width / cache.key_dim / cache.heads;
    const AttentionPlan& plan = plan_for(cache, heads_a_group, step);
    int context = 0;
    for (const Row& row : step.rows) context = std::max(context, row.last_visible + 1);
    const size_t query_floats = size_t(kGroupQueries) * cache.key_dim;
    step.reserve_scratch(query_floats +
                         attention_scratch_floats(round_up(context, 1024), cache.value_dim));

    // Tasks go head by head, so a prefix that sequences share is still in L2 for the next of them.
    const int groups = int(plan.groups().size());
    step.pool.run(cache.heads * groups, [&](int task, int thread) {
      const int kv_head = task / groups;
      const AttentionPlan::Group& planned = plan.groups()[task % groups];
      float* queries = step.scratch(thread);
      float* outputs = queries + query_floats;
      QueryGroup group;
      group.window = cache.window;
      group.shared = planned.shared;
      int row_of[kGroupQueries], head_of[kGroupQueries];
      for (int part = 0; part < planned.runs; part++) {
        const AttentionPlan::Run& run = plan.run(planned.first_run + part);
        group.parts[group.part_count++] = {HeadCache(cache, run.blocks, kv_head), group.count,
                                           run.count};
        for (int number = run.first; number < run.first + run.count; number++) {
          const int q = group.count++;
          row_of[q] = number / heads_a_group;
          head_of[q] = kv_head * heads_a_group + number % heads_a_group;
          set_query(op, step, row_of[q], head_of[q], queries + q * cache.key_dim, group, q);
        }
      }
      attend(group, outputs);
      for (int q = 0; q < group.count; q++) {
        step.write(outputs + q * cache.value_dim, row_of[q], op.output,
                   head_of[q] * cache.value_dim, cache.value_dim);
      }
    });
  }

 private:
  // Layers with the same block tables and the same numbers of heads share a plan.
  struct SharedPlan {
    bool windowed;
    int kv_heads, heads_a_group;
    AttentionPlan plan;
  };

  static void set_query(const Attend& op, Step& step, int row, int head, float* query,
                        QueryGroup& group, int q) {
    const int dim = op.cache->key_dim;
    for (int i = 0; i < dim; i += kLanes) {
      store(query + i, load(step.at(row, op.queries, head * dim + i)) * op.scale);
    }
    group.query[q] = query;
    group.position[q] = step.rows[row].position;
    group.last_visible[q] = step.rows[row].last_visible;
    group.sink[q] = op.sinks ? op.sinks[head] : -kInfinity;
  }

  const AttentionPlan& plan_for(const KeyValueCache& cache, int heads_a_group, Step& step) {
    constexpr int kTasksPerThread = 3;
    const bool windowed = cache.window > 0;
    for (size_t i = 0; i < plan_count_; i++) {
      const SharedPlan& made = plans_[i];
      if (made.windowed == windowed && made.kv_heads == cache.heads &&
          made.heads_a_group == heads_a_group) {
        return made.plan;
      }
    }
    if (plan_count_ == plans_.size()) plans_.emplace_back();
    SharedPlan& made = plans_[plan_count_++];
    made.windowed = windowed;
    made.kv_heads = cache.heads;
    made.heads_a_group = heads_a_group;
    made.plan.clear();
    for (const Row& row : step.rows) {
      made.plan.add(row.blocks_of(cache), row.last_visible, heads_a_group);
    }
    made.plan.finish(divide_up(kTasksPerThread * step.pool.active(), cache.heads));
    return made.plan;
  }

  std::vector<SharedPlan> plans_;
  size_t plan_count_ = 0;  // The later plans are stale, and kept only for their memory.
};

}  // namespace rayloom
