// Sorts a step's queries into groups, each of which makes one pass over a KV head's cache.
#pragma once

#include <algorithm>
#include <vector>

#include "attention.h"

namespace rayloom {

class AttentionPlan {
 public:
  // Queries of one sequence. Those of a KV head are numbered row by row, and then head by head.
  struct Run {
    const int32_t* blocks;
    int first, count;
    int context;  // of the last
  };

  struct Group {
    int first_run, runs, queries;
    int shared;  // the positions whose blocks all its runs have in common
  };

  void clear() { runs_.clear(), groups_.clear(); }

  // Adds a row, after those before it in its sequence.
  void add(const int32_t* blocks, int last_visible, int queries) {
    for (int q = 0; q < queries; q++) {
      if (runs_.empty() || runs_.back().blocks != blocks || runs_.back().count == kGroupQueries) {
        runs_.push_back(
            {blocks, runs_.empty() ? 0 : runs_.back().first + runs_.back().count, 0, 0});
      }
      runs_.back().count++;
      runs_.back().context = last_visible + 1;
    }
  }

  // Joins runs that share most of their context, while leaving about `wanted_groups` for the
  // threads.
  void finish(int wanted_groups) {
    if (runs_.empty()) return;
    const int limit =
        std::min(kGroupQueries, divide_up(runs_.back().first + runs_.back().count, wanted_groups));
    std::stable_sort(runs_.begin(), runs_.end(),
                     [](const Run& a, const Run& b) { return a.blocks[0] < b.blocks[0]; });
    for (int index = 0; index < int(runs_.size()); index++) {
      const Run& run = runs_[index];
      if (!groups_.empty() && groups_.back().queries + run.count <= limit) {
        Group& group = groups_.back();
        const int shared = common_positions(runs_[group.first_run], run,
                                            group.runs > 1 ? group.shared : run.context);
        if (2 * shared >= std::max(run.context, group.shared)) {
          group = {group.first_run, group.runs + 1, group.queries + run.count, shared};
          continue;
        }
      }
      groups_.push_back({index, 1, run.count, 0});
    }
  }

  const std::vector<Group>& groups() const { return groups_; }
  const Run& run(int index) const { return runs_[index]; }

 private:
  static int common_positions(const Run& a, const Run& b, int most) {
    const int32_t* end = a.blocks + std::min({a.context, b.context, most}) / kBlockTokens;
    const int blocks = int(std::mismatch(a.blocks, end, b.blocks).first - a.blocks);
    return blocks * kBlockTokens / kSpanTokens * kSpanTokens;
  }

  std::vector<Run> runs_;
  std::vector<Group> groups_;
};

}  // namespace rayloom
