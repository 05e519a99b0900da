// Walks a program for one step: token ids in, logits out.
#pragma once

#include "attend.h"
#include "exchange.h"
#include "experts.h"
#include "projections.h"
#include "recurrent.h"
#include "row_operations.h"

namespace rayloom {

class Decoder {
 public:
  explicit Decoder(ThreadPool& pool) : step_(pool) {}

  void forward(const Program& program, const Batch& batch) {
    step_.begin(batch, program.columns);
    attention_.forget_plans();
    const Operation* next = program.operations;
    const Operation* const end = next + program.count;
    while (next < end && !step_.rows.empty()) {
      const Operation* first = next;
      while (next < end && next->treats_rows_apart()) next++;
      if (next == first) {
        run_on_all_rows(*next++);
        continue;
      }
      step_.pool.each_row(step_.values.rows(), [&](int row) {
        for (const Operation* operation = first; operation < next; operation++) {
          run_on_row(*operation, row);
        }
      });
    }
  }

 private:
  void run_on_row(const Operation& operation, int row) {
    switch (operation.kind) {
      case kEmbed:
        return run_row(operation.as<Embed>(), step_, row);
      case kNormalise:
        return run_row(operation.as<Normalise>(), step_, row);
      case kAdd:
        return run_row(operation.as<Add>(), step_, row);
      case kActivate:
        return run_row(operation.as<Activate>(), step_, row);
      case kJoin:
        return run_row(operation.as<Join>(), step_, row);
      case kRotations:
        return run_row(operation.as<Rotations>(), step_, row);
      case kPrepareHeads:
        return run_row(operation.as<PrepareHeads>(), step_, row);
      default:
        return;
    }
  }

  void run_on_all_rows(const Operation& operation) {
    switch (operation.kind) {
      case kProject:
        return run(operation.as<Project>(), step_);
      case kProjectHeads:
        return run(operation.as<ProjectHeads>(), step_);
      case kAttend:
        return attention_.run(operation.as<Attend>(), step_);
      case kMixExperts:
        return experts_.run(operation.as<MixExperts>(), step_);
      case kConvolve:
        return run(operation.as<Convolve>(), step_);
      case kScan:
        return run(operation.as<Scan>(), step_);
      case kExchange:
        return run(operation.as<Exchange>(), step_, exchanged_);
      case kKeepLogitRows:
        step_.keep_logit_rows(operation.as<KeepLogitRows>());
        return attention_.forget_plans();
      case kLogits:
        return run(operation.as<Logits>(), step_);
      default:
        return;
    }
  }

  Step step_;
  Attention attention_;
  Experts experts_;
  Scratch exchanged_;
};

}  // namespace rayloom
