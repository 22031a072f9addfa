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

// One lane's registers for an instruction that involves its whole wave.
struct kdx_lane_operands {
  const void *a, *b;
  void* result;
};

// Runs a matrix instruction, named as its builtin, over a wave. Returns null, or what went wrong.
__attribute__((visibility("default"))) const char* kdx_emulate_matrix(
    const char* name, const kdx_lane_operands* lanes);

unsigned kdx_lane_thread();
unsigned kdx_lane_block();
char* kdx_lane_shared(unsigned bytes);
void kdx_lane_barrier();
void kdx_lane_matrix(const char* name, const void* a, const void* b, void* sums);
int kdx_lane_permute(unsigned source_lane, int value);
}
