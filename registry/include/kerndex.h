/* The C interface of libkerndex-<target>.so. Every function may be called from any thread.
 *
 * A problem is an array of integers, and a launch takes an array of addresses. The catalog names
 * the elements of both for each op, under "ops". Later versions only add elements at the end. */
#ifndef KERNDEX_H
#define KERNDEX_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KDX_EXPORT __attribute__((visibility("default")))

typedef enum kdx_status {
  KDX_OK = 0,
  KDX_REFUSED = 1,      /* no instance accepts the problem */
  KDX_BAD_ARGUMENT = 2, /* kdx_last_error says which */
  KDX_DRIVER_ERROR = 3  /* kdx_last_error has the driver's words */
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

typedef struct kdx_problem {
  const char* op;
  const int64_t* fields; /* fields past `count` are 0 */
  int32_t count;
  int32_t compute_units; /* of the device, or fewer to leave some free */
  const int64_t* parts; /* such as groups: `count` fields each. An instance must accept them all. */
  int64_t part_count;
} kdx_problem;

typedef struct kdx_choice {
  int32_t instance; /* its place in the catalog, or KDX_ANY */
  int32_t k_batch;  /* the number of K slices, or KDX_ANY */
  int64_t workspace_bytes;
  double microseconds; /* the cost model's estimate */
} kdx_choice;

enum { KDX_ANY = -1 };

typedef struct kdx_plan kdx_plan;

/* The catalog, as JSON: the target, the ops, and each instance with its rules and resources. */
KDX_EXPORT const char* kdx_catalog(void);

/* The cause of this thread's last failure. */
KDX_EXPORT const char* kdx_last_error(void);

/* Completes `choice`, keeping its instance and k_batch unless they are KDX_ANY. Needs no GPU. */
KDX_EXPORT kdx_status kdx_select(const kdx_problem* problem, kdx_choice* choice);

/* Checks the choice against the problem, and loads its kernels on that device. */
KDX_EXPORT kdx_status kdx_plan_create(const kdx_problem* problem, const kdx_choice* choice,
                                      int32_t device, kdx_plan** plan);
KDX_EXPORT void kdx_plan_destroy(kdx_plan* plan);

/* Queues the plan on a stream. It allocates nothing and waits for nothing. An absent tensor is
 * NULL, and a list of tensors is an array of their addresses. The workspace is 16-byte aligned, may
 * hold anything, and must not serve two streams. */
KDX_EXPORT kdx_status kdx_plan_launch(const kdx_plan* plan, void* const* tensors, void* workspace,
                                      void* stream);

#ifdef __cplusplus
}
#endif
#endif
