// The emulator's interface: to the host that launches, and to the lanes of a running kernel.
#pragma once

extern "C" {

// Runs a kernel to its end. Returns null, or what went wrong.
__attribute__((visibility("default"))) const char* kdx_emulate(void (*kernel)(const void*),
                                                               const void* arguments,
                                                               unsigned blocks, unsigned threads,
                                                               unsigned wave_size);

// The order in which this thread's launches run their waves between barriers: 0 forwards, 1
// backwards, and anything else as the seed of a new shuffle after each barrier.
__attribute__((visibility("default"))) void kdx_emulate_order(unsigned order);

// Has this thread's launches call `observer` before they run, until it is called again with null.
using kdx_launch_observer = void (*)(void (*kernel)(const void*), const void* arguments);
__attribute__((visibility("default"))) void kdx_emulate_observe(kdx_launch_observer observer);

// Cycles of shared memory: those that the accesses need, and those that bank conflicts add.
struct kdx_bank_cycles {
  unsigned long needed, conflicts;
};

// Has this thread's launches add to `cycles`, until it is called again with null. `family` is
// "cdna", "cdna5" or "rdna".
__attribute__((visibility("default"))) void kdx_emulate_banks(kdx_bank_cycles* cycles,
                                                              const char* family, int generation);

// One lane's registers for an instruction that involves its whole wave.
struct kdx_lane_operands {
  const void *a, *b;
  void* result;
};

// What `a` and `b` point to for gfx950's f8f6f4 instructions. The scale is an E8M0.
struct kdx_scaled_operand {
  unsigned char bytes[32];
  unsigned format, scale;
};

// Runs a matrix instruction, named as its builtin, over a wave. Returns null, or what went wrong.
__attribute__((visibility("default"))) const char* kdx_emulate_matrix(
    const char* name, const kdx_lane_operands* lanes);

unsigned kdx_lane_thread();
unsigned kdx_lane_block();
char* kdx_lane_shared(unsigned bytes);
void kdx_lane_barrier();
// While this is 0, a kernel need not tell of its accesses.
extern int kdx_counting_threads;
void kdx_lane_access(const void* address, unsigned bytes, bool is_store);
// 16 bytes, or zeros if `source` is null, to this lane's place after `shared`.
void kdx_lane_load_directly(char* shared, const char* source);
// Lets direct loads land, oldest first, until no more than so many are left.
void kdx_lane_await(unsigned left);
void kdx_lane_matrix(const char* name, const void* a, const void* b, void* sums);
int kdx_lane_permute(unsigned source_lane, int value);
}
