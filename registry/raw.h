// The library's core, over problems that are arrays of integers. Python calls it directly, and
// c/interface.cc builds the public interface on it. The catalog's "format" covers it, and what
// the emulator exports: they only ever grow. Python does without a call_memo.cc of other names.
#pragma once

#include <stdint.h>

#include "include/kerndex.h"

#define KDX_EXPORT extern "C" __attribute__((visibility("default")))

// The catalog names each op's fields and tensors, under "ops".
struct kdx_raw_problem {
  const char* op;
  const int64_t* fields;  // fields past `count` are 0
  int32_t count;
  int32_t compute_units;  // of the device, or fewer to leave some free
  const int64_t* parts;   // such as groups: `count` fields each. An instance must accept them all.
  int64_t part_count;
};

constexpr int32_t kAny = -1;

struct kdx_raw_choice {
  int32_t instance;  // its place in the catalog, or kAny
  int32_t k_batch;   // into how many slices the op splits its work, or kAny
  int64_t workspace_bytes;
  double microseconds;  // the cost model's estimate
};

struct kdx_raw_plan;

// The catalog, as JSON: the target, the ops, and each instance with its rules and resources.
KDX_EXPORT const char* kdx_catalog(void);

// The cause of this thread's last failure.
KDX_EXPORT const char* kdx_last_error(void);

// Completes `choice` by the cost model, keeping its instance and k_batch unless they are kAny.
KDX_EXPORT kdx_status kdx_raw_select(const kdx_raw_problem* problem, kdx_raw_choice* choice);

// Every choice that kdx_raw_select weighs. Returns their number, which may be past `room`.
KDX_EXPORT int32_t kdx_raw_candidates(const kdx_raw_problem* problem, kdx_raw_choice* choices,
                                      int32_t room);

// Checks the choice against the problem, and loads its kernels on that device.
KDX_EXPORT kdx_status kdx_raw_plan_create(const kdx_raw_problem* problem,
                                          const kdx_raw_choice* choice, int32_t device,
                                          kdx_raw_plan** plan);
KDX_EXPORT void kdx_raw_plan_destroy(kdx_raw_plan* plan);

// An absent tensor is null, and a list of tensors is an array of their addresses.
KDX_EXPORT kdx_status kdx_raw_launch(const kdx_raw_plan* plan, void* const* tensors,
                                     void* workspace, void* stream);

// Queues the kernel of pattern/kernel.h, on a pattern::Arguments.
KDX_EXPORT kdx_status kdx_raw_pattern(const void* arguments, int32_t device, void* stream);
