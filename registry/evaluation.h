// An instance's program, run on one problem.
#pragma once

#include "raw.h"
#include "table.h"

namespace kdx {

struct Evaluation : Evaluator<kFirstField + kMaxFields, kFirstSetting + kMaxSettings> {
  explicit Evaluation(const kdx_raw_problem& problem) {
    inputs[kComputeUnits] = problem.compute_units;
    for (int i = 0; i < problem.count; ++i) inputs[kFirstField + i] = problem.fields[i];
  }

  bool accepts(const Instance& instance, int k_batch, int last_output, int repeated = 0) {
    inputs[kKBatch] = k_batch;
    return run(instance.program, last_output, repeated);
  }
};

}  // namespace kdx
