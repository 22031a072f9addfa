// The core: selection over the instance table, plans, and launches.
//
// It knows nothing of any op but its traced program and its launcher. An op may split its work
// into slices, k_batch of them; what is split (K for a GEMM) is the op's business.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "evaluation.h"
#include "pattern/arguments.h"
#include "queue.h"

// Followed in memory by the problem's parts, each widened to its op's number of fields.
struct kdx_raw_plan {
  kdx::Launcher launch;
  void* const* kernels;
  int device;
  bool needs_workspace;
  int64_t problem[kdx::kMaxFields], settings[kdx::kMaxSettings];
};

namespace kdx {
namespace {

thread_local char last_error[1024];

bool accepts_parts(const Instance& instance, const kdx_raw_problem& problem, int k_batch) {
  kdx_raw_problem part = problem;
  for (int64_t i = 0; i < problem.part_count; ++i) {
    part.fields = problem.parts + i * problem.count;
    if (!Evaluation(part).accepts(instance, k_batch, kWorthwhile)) return false;
  }
  return true;
}

bool well_formed(const kdx_raw_problem& problem, const kdx_raw_choice& choice) {
  if (problem.count < 0 || problem.count > kMaxFields)
    return fail("a problem has at most %d fields", kMaxFields);
  if (problem.part_count < 0) return fail("part_count must not be negative");
  if (problem.compute_units < 1) return fail("compute_units must be at least 1");
  if (choice.instance < kAny || choice.instance >= kInstanceCount)
    return fail("there is no instance %d", choice.instance);
  if (choice.k_batch < 1 && choice.k_batch != kAny) return fail("k_batch must be at least 1");
  return true;
}

// Visits each instance that accepts the problem, with each k_batch that is worth trying.
// kerndex/select/bulk.py is the same search in Python, for manifests that are not built.
template <class Visit>
void each_candidate(const kdx_raw_problem& problem, const kdx_raw_choice& wanted, Visit visit) {
  Evaluation evaluation(problem);
  const int only_split[] = {wanted.k_batch, 0};
  const int* splits = wanted.k_batch == kAny ? kSplits : only_split;
  const int end = wanted.instance == kAny ? kInstanceCount : wanted.instance + 1;
  for (int i = wanted.instance == kAny ? 0 : wanted.instance; i < end; ++i) {
    const Instance& instance = kInstances[i];
    if (strcmp(instance.op->name, problem.op) != 0) continue;
    // What the first k_batch cannot take, none can.
    if (!evaluation.accepts(instance, *splits, kMicroseconds, instance.repeated_steps) ||
        !accepts_parts(instance, problem, *splits))
      continue;
    visit(kdx_raw_choice{i, *splits, 0, evaluation.outputs[kMicroseconds]});
    if (!evaluation.outputs[kWorthwhile]) continue;
    for (const int* split = splits + 1; split && *split;) {
      Lanes k_batches{};
      for (int lane = 0; lane < Lanes::kCount && split[lane]; ++lane)
        k_batches.pairs[lane / 2][lane % 2] = split[lane];
      const auto [accepted, outputs] = evaluation.rerun(instance.program, instance.first_varying,
                                                        instance.varying_steps, k_batches);
      for (int lane = 0; lane < Lanes::kCount && *split; ++lane, ++split) {
        if (!accepted[lane] || !accepts_parts(instance, problem, *split)) continue;
        // Past a pointless one, all are pointless.
        if (!outputs[kWorthwhile][lane]) {
          split = nullptr;
          break;
        }
        visit(kdx_raw_choice{i, *split, 0, outputs[kMicroseconds][lane]});
      }
    }
  }
}

kdx_raw_choice with_workspace(const kdx_raw_problem& problem, kdx_raw_choice choice) {
  Evaluation evaluation(problem);
  evaluation.accepts(kInstances[choice.instance], choice.k_batch, kWorkspaceBytes);
  choice.workspace_bytes = evaluation.outputs[kWorkspaceBytes];
  return choice;
}

// Instances stay loaded for good: a captured graph may launch them at any time.
struct Loaded {
  const Instance* instance;
  int device;
  void* kernels[kMaxKernels];
  Loaded* next;
};

void* const* kernels_on(int device, const Instance& instance) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static Loaded* first = nullptr;
  pthread_mutex_lock(&mutex);
  Loaded* found = first;
  while (found && (found->instance != &instance || found->device != device)) found = found->next;
  intptr_t previous;
  if (!found && driver::open() && driver::enter(device, &previous)) {
    Loaded loaded{&instance, device, {}, first};
    if (driver::load(instance, loaded.kernels)) {
      found = static_cast<Loaded*>(malloc(sizeof(Loaded)));
      if (found) {
        *found = loaded;
        first = found;
      } else {
        fail("out of host memory");
      }
    }
    driver::leave(previous);
  }
  pthread_mutex_unlock(&mutex);
  return found ? found->kernels : nullptr;
}

}  // namespace

bool fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  return false;
}

}  // namespace kdx

using namespace kdx;

const char* kdx_catalog(void) { return kdx_catalog_text; }

const char* kdx_last_error(void) { return last_error; }

kdx_status kdx_raw_select(const kdx_raw_problem* problem, kdx_raw_choice* choice) {
  if (!well_formed(*problem, *choice)) return KDX_BAD_ARGUMENT;
  kdx_raw_choice best{kAny, 0, 0, 0};
  each_candidate(*problem, *choice, [&](const kdx_raw_choice& candidate) {
    if (best.instance == kAny || candidate.microseconds < best.microseconds) best = candidate;
  });
  if (best.instance == kAny) {
    fail("no %s instance accepts this problem", problem->op);
    return KDX_REFUSED;
  }
  *choice = with_workspace(*problem, best);
  return KDX_OK;
}

int32_t kdx_raw_candidates(const kdx_raw_problem* problem, kdx_raw_choice* choices, int32_t room) {
  const kdx_raw_choice any{kAny, kAny, 0, 0};
  int32_t count = 0;
  if (!well_formed(*problem, any)) return count;
  each_candidate(*problem, any, [&](const kdx_raw_choice& candidate) {
    if (count < room) choices[count] = with_workspace(*problem, candidate);
    ++count;
  });
  return count;
}

kdx_status kdx_raw_plan_create(const kdx_raw_problem* problem, const kdx_raw_choice* choice,
                               int32_t device, kdx_raw_plan** result) {
  kdx_raw_choice checked = *choice;
  if (const kdx_status status = kdx_raw_select(problem, &checked)) return status;
  const Instance& instance = kInstances[checked.instance];
  Evaluation evaluation(*problem);
  evaluation.accepts(instance, checked.k_batch, kFirstSetting + instance.op->settings - 1);

  kdx_raw_plan plan{instance.op->launch,
                    kernels_on(device, instance),
                    device,
                    checked.workspace_bytes > 0,
                    {},
                    {}};
  if (!plan.kernels) return KDX_DRIVER_ERROR;
  memcpy(plan.problem, problem->fields, problem->count * sizeof(int64_t));
  for (int i = 0; i < instance.op->settings; ++i)
    plan.settings[i] = evaluation.outputs[kFirstSetting + i];
  const int width = instance.op->fields;
  *result = static_cast<kdx_raw_plan*>(
      calloc(1, sizeof plan + problem->part_count * width * sizeof(int64_t)));
  if (!*result) {
    fail("out of host memory");
    return KDX_DRIVER_ERROR;
  }
  **result = plan;
  for (int64_t i = 0; i < problem->part_count; ++i) {
    memcpy(reinterpret_cast<int64_t*>(*result + 1) + i * width, problem->parts + i * problem->count,
           (problem->count < width ? problem->count : width) * sizeof(int64_t));
  }
  return KDX_OK;
}

void kdx_raw_plan_destroy(kdx_raw_plan* plan) { free(plan); }

kdx_status kdx_raw_launch(const kdx_raw_plan* plan, void* const* tensors, void* workspace,
                          void* stream) {
  if (plan->needs_workspace && (!workspace || reinterpret_cast<uintptr_t>(workspace) % 16)) {
    fail("this plan needs a workspace, aligned to 16 bytes");
    return KDX_BAD_ARGUMENT;
  }
  intptr_t previous;
  if (!driver::enter(plan->device, &previous)) return KDX_DRIVER_ERROR;
  const bool queued =
      plan->launch(plan->problem, plan->settings, tensors, static_cast<char*>(workspace),
                   Queue(plan->kernels, stream, reinterpret_cast<const int64_t*>(plan + 1)));
  driver::leave(previous);
  return queued ? KDX_OK : KDX_DRIVER_ERROR;
}

kdx_status kdx_raw_pattern(const void* arguments, int32_t device, void* stream) {
  const auto& given = *static_cast<const pattern::Arguments*>(arguments);
  void* const* kernels = kernels_on(device, kPattern);
  intptr_t previous;
  if (!kernels || !driver::enter(device, &previous)) return KDX_DRIVER_ERROR;
  const bool queued =
      Queue(kernels, stream, nullptr).launch(0, {given.blocks, pattern::kThreads, 0}, given);
  driver::leave(previous);
  return queued ? KDX_OK : KDX_DRIVER_ERROR;
}
