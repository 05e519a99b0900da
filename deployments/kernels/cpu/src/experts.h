// A mixture of experts. Rows are sorted by expert, so that each expert's weights are read once.
//
// A row's experts are added in the order of their merit, so the batch cannot change its result.
#pragma once

#include <cmath>

#include "projections.h"

namespace rayloom {

// The index of the highest merit that is not yet taken. Ties and NaNs give the lowest index.
inline int take_best(const float* merits, float* taken, int count) {
  int best = -1;
  for (int i = 0; i < count; i++) {
    if (!taken[i] && (best < 0 || merits[i] > merits[best])) best = i;
  }
  taken[best] = 1;
  return best;
}

class Experts {
 public:
  void run(const MixExperts& op, Step& step) {
    const int rows = step.values.rows();
    const int top_k = op.routing.top_k;
    const int padded_experts = round_up(op.router_logits.width, kStripe);
    picks_.resize(size_t(rows) * top_k);
    step.reserve_scratch(kRoutingArrays * padded_experts);
    step.pool.run(rows, [&](int row, int thread) { route(op, step, row, step.scratch(thread)); });
    sort_by_expert(op.router_logits.width);

    inputs_.resize(rows * top_k, op.source.width);
    hidden_.resize(rows * top_k, op.downs->inputs);
    outputs_.resize(rows * top_k, op.output.width);
    step.pool.each_row(rows, [&](int row) { copy_to_experts(op, step, row); });
    multiply(step, inputs_, op.ups, StoreOutputs{hidden_, op.activation, op.gated != 0});
    multiply(step, hidden_, op.downs, StoreOutputs{outputs_});
    step.pool.each_row(rows, [&](int row) { add_up(op, step, row); });
  }

 private:
  static constexpr int kRoutingArrays = 5;

  // One of the experts that a row goes to.
  struct Pick {
    int expert;
    float weight;
    int place;  // Its row in inputs_, hidden_ and outputs_.
  };

  void route(const MixExperts& op, Step& step, int row, float* scratch) {
    const Routing& routing = op.routing;
    const int experts = op.router_logits.width;
    const int padded = round_up(experts, kStripe);
    float* scores = scratch;
    float* merits = scratch + padded;
    float* taken = scratch + 2 * padded;
    for (int i = 0; i < padded; i++) {
      scores[i] = i < experts ? *step.at(row, op.router_logits, i) : -kInfinity;
    }
    score(routing, scores, padded);
    for (int i = 0; i < experts; i++) merits[i] = scores[i] + (routing.bias ? routing.bias[i] : 0);
    std::fill(taken, taken + experts, 0.f);
    if (routing.top_groups < routing.groups) {
      rule_out_groups(routing, merits, taken, experts, scratch + 3 * padded);
    }

    Pick* picks = &picks_[size_t(row) * routing.top_k];
    float total = 0;
    for (int rank = 0; rank < routing.top_k; rank++) {
      const int expert = take_best(merits, taken, experts);
      picks[rank] = {expert, scores[expert], 0};
      total += scores[expert];
    }
    for (Pick* pick = picks; pick < picks + routing.top_k; pick++) {
      if (routing.normalise) pick->weight /= total + 1e-20f;
      if (routing.scales) pick->weight *= routing.scales[pick->expert];
    }
  }

  // Turns logits into scores, in place.
  static void score(const Routing& routing, float* logits, int count) {
    if (routing.sigmoid) {
      for (int i = 0; i < count; i += kLanes) {
        store(logits + i, times_sigmoid(splat(1), load(logits + i)));
      }
      return;
    }
    const Floats top = splat(maximum(logits, count));
    const float total = ordered_sum(count, [&](int i) {
      store(logits + i, exponential(load(logits + i) - top));
      return load(logits + i);
    });
    for (int i = 0; i < count; i += kLanes) store(logits + i, load(logits + i) / total);
  }

  // Marks as taken all the experts outside the groups whose best two merits add up highest.
  static void rule_out_groups(const Routing& routing, const float* merits, float* taken,
                              int experts, float* scratch) {
    const int size = experts / routing.groups;
    float* group_merits = scratch;
    float* chosen = scratch + routing.groups;
    for (int group = 0; group < routing.groups; group++) {
      const float* own = merits + group * size;
      const int best = take_best(own, taken + group * size, size);
      const int second = take_best(own, taken + group * size, size);
      group_merits[group] = own[best] + own[second];
      chosen[group] = 0;
    }
    for (int i = 0; i < routing.top_groups; i++) take_best(group_merits, chosen, routing.groups);
    for (int i = 0; i < experts; i++) taken[i] = !chosen[i / size];
  }

  void sort_by_expert(int experts) {
    first_place_.assign(experts + 1, 0);
    for (const Pick& pick : picks_) first_place_[pick.expert + 1]++;
    std::partial_sum(first_place_.begin(), first_place_.end(), first_place_.begin());
    next_place_ = first_place_;
    for (Pick& pick : picks_) pick.place = next_place_[pick.expert]++;
  }

  void copy_to_experts(const MixExperts& op, Step& step, int row) {
    const Pick* picks = &picks_[size_t(row) * op.routing.top_k];
    for (int i = 0; i < op.source.width; i += kLanes) {
      const Floats input = load(step.at(row, op.source, i));
      for (int rank = 0; rank < op.routing.top_k; rank++) {
        store(inputs_.at(picks[rank].place, i), input);
      }
    }
  }

  void multiply(Step& step, const Activations& x, const Matrix* matrices,
                const StoreOutputs& finish) {
    products_.clear();
    for (size_t expert = 0; expert + 1 < first_place_.size(); expert++) {
      const int rows = first_place_[expert + 1] - first_place_[expert];
      if (rows) products_.push_back({matrices + expert, first_place_[expert], rows, 0, 0});
    }
    step.matmul(x, products_.data(), int(products_.size()), finish);
  }

  void add_up(const MixExperts& op, Step& step, int row) {
    const Pick* picks = &picks_[size_t(row) * op.routing.top_k];
    for (int i = 0; i < op.output.width; i += kLanes) {
      Floats sum = splat(0);
      for (const Pick* pick = picks; pick < picks + op.routing.top_k; pick++) {
        sum = fma(splat(pick->weight), load(outputs_.at(pick->place, i)), sum);
      }
      store(step.at(row, op.output, i), sum);
    }
  }

  std::vector<Pick> picks_;                    // [row][rank]
  std::vector<int> first_place_, next_place_;  // For each expert.
  std::vector<Product> products_;
  Activations inputs_, hidden_, outputs_;
};

}  // namespace rayloom
