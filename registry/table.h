// What the build generates for each library: its ops and instances.
#pragma once

#include "formula.h"

namespace kdx {

class Queue;

constexpr int kMaxKernels = 8, kMaxFields = 96, kMaxSettings = 64;

// `problem` and `settings` hold the op's Problem and Settings structs, whose members are int64_t.
using Launcher = bool (*)(const int64_t* problem, const int64_t* settings, void* const* tensors,
                          char* workspace, const Queue& queue);

struct Op {
  const char* name;
  int fields, settings;
  Launcher launch;
};

struct KernelEntry {
  const char* name;               // null where the instance lacks this kernel of its op
  void (*emulated)(const void*);  // in emu- libraries only
};

struct Instance {
  const Op* op;
  const Step* program;
  int first_varying, varying_steps;  // its chain
  int repeated_steps;                // how many it begins with that the instance before it does too
  // Its id; the digest of its code; and each rule's name and refusal, all ended by zeros.
  const char *id, *digest, *rules;
  const char* code;  // the code object; null in emu- libraries
  KernelEntry kernels[kMaxKernels];
};

extern const char kTarget[], kSignatureRules[];
extern const int kUsualComputeUnits;
// By DataType, ended by null. Each has | between its spellings, and kerndex's own first.
extern const char* const kTypeSpellings[];
extern const Instance kInstances[];
extern const int kInstanceCount;
extern const Instance kPattern;  // of no op: the kernel of pattern/kernel.h
extern const int kSplits[];  // the values of k_batch that selection tries, ascending, ended by 0
extern "C" const char kdx_catalog_text[];

}  // namespace kdx
