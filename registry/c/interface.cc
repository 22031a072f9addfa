// The functions of include/kerndex.h.
#include <stdio.h>
#include <string.h>

#include "c/records.h"
#include "c/refusals.h"
#include "probes/probe.h"

KDX_EXPORT const kdx_functions kdx_interface;

namespace kdx {
namespace {

struct Placement {
  int device, compute_units;
  // Why nothing can be launched there; empty if it can.
  char unavailable[512];
};

struct Library : kdx_library {
  Placement placement;
  Tuning tuning;
  char warning[1024];
};

struct Plan : kdx_plan {
  Placement placement;
  const Signature* signature;
  ParsedProblem parsed;
  kdx_raw_problem problem;
  kdx_raw_choice choice;
  const char* source;
  kdx_raw_plan* raw;
};

kdx_status copy_error(kdx_status status, kdx_error* error) {
  if (status != KDX_OK && error) snprintf(error->text, sizeof error->text, "%s", kdx_last_error());
  return status;
}

template <class Handle>
Handle* make() {
  auto* handle = static_cast<Handle*>(calloc(1, sizeof(Handle)));
  if (handle)
    handle->functions = &kdx_interface;
  else
    fail("out of host memory");
  return handle;
}

void close(kdx_library* handle) {
  free_tuning(static_cast<Library*>(handle)->tuning);
  free(handle);
}

kdx_status open(const char* folder, int32_t ordinal, int32_t needs_the_device, kdx_library** result,
                kdx_error* error) {
  Placement placement{ordinal, kUsualComputeUnits, ""};
  Device device;
  if (probe(ordinal, &device) &&
      (strcmp(device.target, kTarget) == 0 ||
       fail("GPU %d is %s, but the library is for %s; build it with --target %s", ordinal,
            device.target, kTarget, device.target))) {
    placement.compute_units = device.compute_units;
  } else if (needs_the_device) {
    return copy_error(KDX_DRIVER_ERROR, error);
  } else {
    snprintf(placement.unavailable, sizeof placement.unavailable, "%s", kdx_last_error());
  }

  Library* library = make<Library>();
  if (!library) return copy_error(KDX_DRIVER_ERROR, error);
  library->placement = placement;
  char path[4200];
  snprintf(path, sizeof path, "%s/tuning.sqlite", folder);
  if (!read_tuning(path, &library->tuning)) {
    close(library);
    return copy_error(KDX_LIBRARY_ERROR, error);
  }
  describe_tuning(library->tuning, path, library->warning, sizeof library->warning);
  *result = library;
  return KDX_OK;
}

void destroy(kdx_plan* handle) {
  Plan* plan = static_cast<Plan*>(handle);
  kdx_raw_plan_destroy(plan->raw);
  free(plan->parsed.parts);
  free(plan);
}

// Fills in the plan's problem, and as its choice what the caller insists on.
kdx_status read(const char* text, const char* instance, Plan& plan) {
  Words words(text);
  if (!words.is_sound()) return KDX_BAD_ARGUMENT;
  if (!(plan.signature = signature_named(words.op()))) {
    fail("the %s library has no instance of an op '%s'", kTarget, words.op());
    return KDX_REFUSED;
  }
  const int32_t units = words.number("compute_units", plan.placement.compute_units, 1, INT32_MAX);
  const int32_t k_batch = words.number("k_batch", kAny, 1, INT32_MAX);
  if (const char* stated = words.text("instance"); !instance) instance = stated;
  plan.choice = {instance ? instance_named(instance) : kAny, k_batch, 0, 0};
  words.require(!instance || plan.choice.instance != kAny, "unknown %s instance '%s'", kTarget,
                instance);
  ParsedProblem& parsed = plan.parsed;
  parse_problem(*plan.signature, words, parsed);
  const Op& op = *plan.signature->op;
  plan.problem = {op.name, parsed.fields, op.fields, units, parsed.parts, parsed.part_count};
  return words.finish() ? KDX_OK : KDX_BAD_ARGUMENT;
}

kdx_status choose_by_model(const kdx_raw_problem& problem, kdx_raw_choice* choice) {
  const kdx_status status = kdx_raw_select(&problem, choice);
  if (status == KDX_REFUSED) explain_refusal(problem, *choice);
  return status;
}

kdx_status set_choice(Plan& plan, const kdx_raw_choice& choice, const char* source) {
  kdx_raw_plan* raw = nullptr;
  if (!*plan.placement.unavailable) {
    if (const kdx_status status =
            kdx_raw_plan_create(&plan.problem, &choice, plan.placement.device, &raw))
      return status;
  }
  kdx_raw_plan_destroy(plan.raw);
  plan.raw = raw, plan.choice = choice, plan.source = source;
  return KDX_OK;
}

kdx_status supports(const kdx_library* handle, const char* problem, const char* instance,
                    kdx_error* error) {
  const Library& library = *static_cast<const Library*>(handle);
  Plan plan{};
  plan.placement = library.placement;
  kdx_status status = read(problem, instance, plan);
  kdx_raw_choice choice = plan.choice;
  if (status == KDX_OK) status = choose_by_model(plan.problem, &choice);
  if (status == KDX_OK)
    status = avoid_disqualified(library.tuning, plan.problem, plan.choice, &choice);
  free(plan.parsed.parts);
  return copy_error(status, error);
}

kdx_status create(const kdx_library* handle, const char* problem, kdx_plan** result,
                  kdx_error* error) {
  const Library& library = *static_cast<const Library*>(handle);
  *result = nullptr;
  Plan* plan = make<Plan>();
  if (!plan) return copy_error(KDX_DRIVER_ERROR, error);
  plan->placement = library.placement;
  kdx_status status = read(problem, nullptr, *plan);
  if (status == KDX_OK) {
    kdx_raw_choice choice = plan->choice;
    const char* source = choose_by_record(library.tuning, plan->problem, &choice);
    if (!source) status = choose_by_model(plan->problem, &choice);
    // An instance that the caller names runs even so, which is how its fault is debugged.
    if (status == KDX_OK && plan->choice.instance == kAny)
      status = avoid_disqualified(library.tuning, plan->problem, plan->choice, &choice);
    if (status == KDX_OK) status = set_choice(*plan, choice, source ? source : "model");
  }
  if (status == KDX_OK)
    *result = plan;
  else
    destroy(plan);
  return copy_error(status, error);
}

kdx_status set_k_batch(kdx_plan* handle, int32_t k_batch, kdx_error* error) {
  Plan& plan = *static_cast<Plan*>(handle);
  if (k_batch == plan.choice.k_batch) return KDX_OK;
  kdx_raw_choice choice{plan.choice.instance, most(k_batch, 0), 0, 0};
  const kdx_status status = choose_by_model(plan.problem, &choice);
  return copy_error(status == KDX_OK ? set_choice(plan, choice, "model") : status, error);
}

bool is_aligned(const void* address, int bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// Puts the tensors into the launcher's order, and holds them to what the problem says of them.
bool bind_tensors(const Plan& plan, const kdx_tensor* tensors, int count, void** addresses) {
  const char* names = plan.signature->tensors;
  for (const kdx_tensor* tensor = tensors; tensor < tensors + count; ++tensor) {
    const int place = place_among(names, tensor->name);
    if (place < 0) return fail("unknown tensor '%s'; use one of %s", tensor->name, names);
    if (!tensor->data) continue;
    const auto [kind, alignment] = plan.parsed.needs[place];
    if (kind == Need::kNothing) return fail("the plan's problem has no %s", tensor->name);
    if (addresses[place]) return fail("%s is given twice", tensor->name);
    addresses[place] = const_cast<void*>(tensor->data);
    const bool is_list = kind == Need::kList;
    void* const* items = is_list ? static_cast<void* const*>(tensor->data) : addresses + place;
    for (int64_t i = 0; i < (is_list ? plan.problem.part_count : 1); ++i) {
      if (!is_aligned(items[i], alignment))
        return fail("%s is not aligned to %d bytes, as the plan's problem says", tensor->name,
                    alignment);
    }
  }
  for (int place = 0; *names; ++place) {
    const int length = strcspn(names, "|");
    if (plan.parsed.needs[place].kind >= Need::kTensor && !addresses[place])
      return fail("the plan needs the tensor %.*s", length, names);
    names += length + (names[length] != 0);
  }
  return true;
}

kdx_status launch(const kdx_plan* handle, const kdx_tensor* tensors, int32_t count, void* workspace,
                  int64_t workspace_bytes, void* stream, kdx_error* error) {
  const Plan& plan = *static_cast<const Plan*>(handle);
  if (!plan.raw) {
    fail("%s cannot run: %s", kTarget, plan.placement.unavailable);
    return copy_error(KDX_DRIVER_ERROR, error);
  }
  void* addresses[kMaxTensors] = {};
  const long long needed = plan.choice.workspace_bytes;
  const bool fits =
      workspace_bytes >= needed ||
      fail("the workspace must have %lld bytes, not %lld", needed, (long long)workspace_bytes);
  if (!fits || !bind_tensors(plan, tensors, count, addresses))
    return copy_error(KDX_BAD_ARGUMENT, error);
  return copy_error(kdx_raw_launch(plan.raw, addresses, workspace, stream), error);
}

const char* target(const kdx_library*) { return kTarget; }

const char* warning(const kdx_library* handle) {
  const char* text = static_cast<const Library*>(handle)->warning;
  return *text ? text : nullptr;
}

int32_t instance_count(const kdx_library*) { return kInstanceCount; }

const char* instance_id(const kdx_library*, int32_t index) {
  return 0 <= index && index < kInstanceCount ? kInstances[index].id : nullptr;
}

const char* instance_op(const kdx_library*, int32_t index) {
  return 0 <= index && index < kInstanceCount ? kInstances[index].op->name : nullptr;
}

const char* catalog_json(const kdx_library*) { return kdx_catalog(); }

const kdx_raw_choice& choice_of(const kdx_plan* plan) {
  return static_cast<const Plan*>(plan)->choice;
}

const char* plan_instance(const kdx_plan* plan) { return kInstances[choice_of(plan).instance].id; }

const char* plan_source(const kdx_plan* plan) { return static_cast<const Plan*>(plan)->source; }

int32_t plan_k_batch(const kdx_plan* plan) { return choice_of(plan).k_batch; }

int64_t workspace_bytes(const kdx_plan* plan) { return choice_of(plan).workspace_bytes; }

}  // namespace
}  // namespace kdx

const kdx_functions kdx_interface{KDX_INTERFACE_VERSION, kdx::open,        kdx::close,
                                  kdx::target,           kdx::warning,     kdx::instance_count,
                                  kdx::instance_id,      kdx::instance_op, kdx::catalog_json,
                                  kdx::supports,         kdx::create,      kdx::destroy,
                                  kdx::plan_instance,    kdx::plan_source, kdx::plan_k_batch,
                                  kdx::workspace_bytes,  kdx::set_k_batch, kdx::launch};
