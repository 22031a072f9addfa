/* kerndex from C99 and C++, with no Python. docs/c.md is the manual.
 *
 * Libraries are opened at run time, so a program links against none of them (only libdl, on old
 * systems) and may use several targets at once. Any function may be called from any thread. Those
 * that return a kdx_status put the cause of a failure into `error`, which may be NULL. */
#ifndef KERNDEX_H
#define KERNDEX_H

#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A program works with the libraries of its header's version, and with all later ones. */
#define KDX_INTERFACE_VERSION 1

typedef enum kdx_status {
  KDX_OK = 0,
  KDX_REFUSED = 1, /* no instance accepts the problem */
  KDX_BAD_ARGUMENT = 2,
  KDX_DRIVER_ERROR = 3, /* no GPU or driver, a GPU of another target, or the driver failed */
  KDX_LIBRARY_ERROR = 4 /* a library or its tuning file is missing, damaged, too old or too new */
} kdx_status;

/* Which dimensions an instance pads. Numbered as in Composable Kernel; not a bit mask. */
typedef enum kdx_gemm_specialization {
  KDX_GEMM_Default,
  KDX_GEMM_MPadding,
  KDX_GEMM_NPadding,
  KDX_GEMM_KPadding,
  KDX_GEMM_MNPadding,
  KDX_GEMM_MKPadding,
  KDX_GEMM_NKPadding,
  KDX_GEMM_MNKPadding,
  KDX_GEMM_OPadding,
  KDX_GEMM_MOPadding,
  KDX_GEMM_NOPadding,
  KDX_GEMM_KOPadding,
  KDX_GEMM_MNOPadding,
  KDX_GEMM_MKOPadding,
  KDX_GEMM_NKOPadding,
  KDX_GEMM_MNKOPadding
} kdx_gemm_specialization;

typedef struct kdx_error {
  char text[1024];
} kdx_error;

/* For a list of tensors, such as a grouped GEMM's, `data` is a host array of their addresses. */
typedef struct kdx_tensor {
  const char* name;
  const void* data;
} kdx_tensor;

typedef struct kdx_library kdx_library;
typedef struct kdx_plan kdx_plan;

/* Opens that target's library in the folder, with the tuning records beside it, for that device.
 * With NULL as the target, it is the device's. A named target needs no GPU until a launch.
 * The whole file is checked against its checksum before it is loaded. */
static inline kdx_status kdx_open(const char* folder, const char* target, int32_t device,
                                  kdx_library** library, kdx_error* error);
/* Its plans, and the text that it has returned, stay valid; but for that of kdx_warning. */
static inline void kdx_close(kdx_library* library);

static inline const char* kdx_target(const kdx_library* library);
/* NULL, or what the tuning file keeps from being used: a record whose instance is gone or has
 * changed, and the instances that `kerndex tune` disqualified. */
static inline const char* kdx_warning(const kdx_library* library);

static inline int32_t kdx_instance_count(const kdx_library* library);
/* These two give NULL for an index out of range. */
static inline const char* kdx_instance_id(const kdx_library* library, int32_t index);
static inline const char* kdx_instance_op(const kdx_library* library, int32_t index);
/* Every instance's parameters and resources. */
static inline const char* kdx_catalog_json(const kdx_library* library);

/* A problem is stated as to `kerndex select`: "gemm m=16 n=1280 k=8192 dtype=bf16 layout=rcr".
 * The words instance=, k_batch= and compute_units= steer the choice. */

/* KDX_OK if the instance of that id accepts the problem, or with NULL if any does. Otherwise
 * KDX_REFUSED, and `error` has the rule that failed, with its numbers. A disqualified instance
 * counts as refusing. */
static inline kdx_status kdx_supports(const kdx_library* library, const char* problem,
                                      const char* instance, kdx_error* error);

/* Selects an instance and a k_batch as Python does, and loads the kernels. */
static inline kdx_status kdx_plan_create(const kdx_library* library, const char* problem,
                                         kdx_plan** plan, kdx_error* error);
/* Launches that are queued or captured stay valid. */
static inline void kdx_plan_destroy(kdx_plan* plan);

static inline const char* kdx_plan_instance(const kdx_plan* plan);
/* "tuned", "nearest" or "model". */
static inline const char* kdx_plan_source(const kdx_plan* plan);
static inline int32_t kdx_plan_k_batch(const kdx_plan* plan);
static inline int64_t kdx_plan_workspace_bytes(const kdx_plan* plan);

/* Keeps the instance, and changes the workspace's size. A refusal changes nothing. No other thread
 * may be using the plan. */
static inline kdx_status kdx_plan_set_k_batch(kdx_plan* plan, int32_t k_batch, kdx_error* error);

/* Queues the plan on a hipStream_t or cudaStream_t. It allocates nothing and waits for nothing.
 * The workspace is aligned to 16 bytes, may hold anything, and must not serve two streams. */
static inline kdx_status kdx_plan_launch(const kdx_plan* plan, const kdx_tensor* tensors,
                                         int32_t count, void* workspace, int64_t workspace_bytes,
                                         void* stream, kdx_error* error);

#include "kerndex_inline.h"

#ifdef __cplusplus
}
#endif
#endif
