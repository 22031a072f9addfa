// The C interface: selection over the instance table, plans, and launches.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "include/kerndex.h"
#include "queue.h"

// Followed in memory by the problem's parts, each widened to its op's number of fields.
struct kdx_plan {
  kdx::Launcher launch;
  void* const* kernels;
  int device;
  bool needs_workspace;
  int64_t problem[kdx::kMaxFields], settings[kdx::kMaxSettings];
};

namespace kdx {
namespace {

thread_local char last_error[512];

// A program's inputs: these two, then the problem's fields.
enum Input { kKBatch, kComputeUnits, kFirstField };

struct Evaluation {
  double inputs[kFirstField + kMaxFields] = {};
  double outputs[kFirstSetting + kMaxSettings];

  explicit Evaluation(const kdx_problem& problem) {
    inputs[kComputeUnits] = problem.compute_units;
    for (int i = 0; i < problem.count; ++i) inputs[kFirstField + i] = problem.fields[i];
  }
  bool accepts(const Instance& instance, int k_batch, int last_output) {
    inputs[kKBatch] = k_batch;
    return evaluate(instance.program, inputs, outputs, last_output);
  }
};

bool accepts_parts(const Instance& instance, const kdx_problem& problem, int k_batch) {
  kdx_problem part = problem;
  for (int64_t i = 0; i < problem.part_count; ++i) {
    part.fields = problem.parts + i * problem.count;
    if (!Evaluation(part).accepts(instance, k_batch, kWorthwhile)) return false;
  }
  return true;
}

bool well_formed(const kdx_problem& problem, const kdx_choice& choice) {
  if (problem.count < 0 || problem.count > kMaxFields)
    return fail("a problem has at most %d fields", kMaxFields);
  if (problem.part_count < 0) return fail("part_count must not be negative");
  if (problem.compute_units < 1) return fail("compute_units must be at least 1");
  if (choice.instance < KDX_ANY || choice.instance >= kInstanceCount)
    return fail("there is no instance %d", choice.instance);
  if (choice.k_batch < 1 && choice.k_batch != KDX_ANY) return fail("k_batch must be at least 1");
  return true;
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

kdx_status kdx_select(const kdx_problem* problem, kdx_choice* choice) {
  if (!well_formed(*problem, *choice)) return KDX_BAD_ARGUMENT;
  Evaluation evaluation(*problem);
  const int only_split[] = {choice->k_batch, 0};
  const int* splits = choice->k_batch == KDX_ANY ? kSplits : only_split;
  kdx_choice best{KDX_ANY, 0, 0, 0};

  for (int i = 0; i < kInstanceCount; ++i) {
    if (choice->instance != KDX_ANY && choice->instance != i) continue;
    if (strcmp(kInstances[i].op->name, problem->op) != 0) continue;
    for (const int* split = splits; *split; ++split) {
      const bool accepted = evaluation.accepts(kInstances[i], *split, kMicroseconds) &&
                            accepts_parts(kInstances[i], *problem, *split);
      // What the first k_batch cannot take, none can; past a pointless one, all are pointless.
      if (split == splits ? !accepted : accepted && !evaluation.outputs[kWorthwhile]) break;
      const double microseconds = evaluation.outputs[kMicroseconds];
      if (accepted && (best.instance == KDX_ANY || microseconds < best.microseconds)) {
        best = {i, *split, 0, microseconds};
      }
    }
  }
  if (best.instance == KDX_ANY) {
    fail("no %s instance accepts this problem", problem->op);
    return KDX_REFUSED;
  }
  evaluation.accepts(kInstances[best.instance], best.k_batch, kWorkspaceBytes);
  best.workspace_bytes = evaluation.outputs[kWorkspaceBytes];
  *choice = best;
  return KDX_OK;
}

kdx_status kdx_plan_create(const kdx_problem* problem, const kdx_choice* choice, int32_t device,
                           kdx_plan** result) {
  kdx_choice checked = *choice;
  if (const kdx_status status = kdx_select(problem, &checked)) return status;
  const Instance& instance = kInstances[checked.instance];
  Evaluation evaluation(*problem);
  evaluation.accepts(instance, checked.k_batch, kFirstSetting + instance.op->settings - 1);

  kdx_plan plan{instance.op->launch,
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
  *result = static_cast<kdx_plan*>(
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

void kdx_plan_destroy(kdx_plan* plan) { free(plan); }

kdx_status kdx_plan_launch(const kdx_plan* plan, void* const* tensors, void* workspace,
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
