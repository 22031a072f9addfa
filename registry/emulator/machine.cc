// Runs a kernel with a fiber for each lane. A wave runs alone until all its lanes stand at a
// barrier, so waves drift as far apart as the kernel lets them and a missing barrier shows.

// The checked longjmp refuses to change stacks, and swapcontext costs a system call each switch.
#undef _FORTIFY_SOURCE

#include "emulator/machine.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "emulator/banks.h"

int kdx_counting_threads;

// Present only where AddressSanitizer is loaded.
extern "C" __attribute__((weak)) void __asan_poison_memory_region(const volatile void*, size_t);
extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(const volatile void*, size_t);

namespace {

constexpr size_t kStackBytes = 256 * 1024 + 192;  // the odd size spreads stacks over cache sets
constexpr unsigned kMaxThreads = 1024, kMaxWave = 64, kMaxShared = 320 * 1024;
// vmcnt has six bits, and a wave stalls when it is full.
constexpr unsigned kMaxInFlight = 63, kDirectBytes = 16;
constexpr unsigned kMaxAccesses = 4096, kSharedGuard = 4096;

enum class State { kReady, kAtWaveInstruction, kAtBarrier, kFinished };

struct DirectLoad {
  char* destination;
  const char* source;
};

struct Lane {
  jmp_buf resume;
  State state;
  const char* instruction;  // a matrix instruction's name, or null for a permute
  kdx_lane_operands operands;
  unsigned accesses, loads_issued, loads_landed;
  DirectLoad in_flight[kMaxInFlight];
};

struct Machine {
  void (*kernel)(const void*);
  const void* arguments;
  unsigned threads, wave_size, block, thread;
  unsigned shuffle_state;
  char* shared;
  const char* fault;
  jmp_buf scheduler;
  Lane lanes[kMaxThreads];
  alignas(16) char shared_memory[kMaxShared + kSharedGuard];
  // Since the running wave's lanes last met. Their nth accesses are taken to be one instruction.
  kdx::Access accesses[kMaxAccesses][kMaxWave];
};

thread_local Machine* running;
thread_local unsigned wave_order;
thread_local kdx_launch_observer launch_observer;
thread_local kdx_bank_cycles* bank_cycles;
thread_local kdx::Banks banks;

void suspend(State state) {
  Machine& machine = *running;
  Lane& lane = machine.lanes[machine.thread];
  lane.state = state;
  if (!_setjmp(lane.resume)) _longjmp(machine.scheduler, 1);
}

__attribute__((noinline)) void resume(Machine& machine, unsigned thread) {
  machine.thread = thread;
  if (!_setjmp(machine.scheduler)) _longjmp(machine.lanes[thread].resume, 1);
}

// A fiber serves the same lane of every block.
void fiber_main() {
  for (;;) {
    suspend(State::kFinished);
    running->kernel(running->arguments);
    kdx_lane_await(0);
  }
}

__attribute__((noinline)) void start_fiber(Machine& machine, unsigned thread, char* stack) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  machine.thread = thread;
  if (!_setjmp(machine.scheduler)) setcontext(&context);
}

const char* run_wave_instruction(const Lane* lanes, unsigned count) {
  kdx_lane_operands operands[kMaxWave];
  for (unsigned i = 0; i < count; ++i) {
    if (lanes[i].state != State::kAtWaveInstruction ||
        lanes[i].instruction != lanes[0].instruction) {
      return "only some lanes of a wave reached an instruction that needs them all";
    }
    operands[i] = lanes[i].operands;
  }
  if (lanes[0].instruction) return kdx_emulate_matrix(lanes[0].instruction, operands);
  for (unsigned i = 0; i < count; ++i) {
    const unsigned source = *static_cast<const unsigned*>(operands[i].b) % count;
    memcpy(operands[i].result, operands[source].a, 4);
  }
  return nullptr;
}

void count_conflicts(Machine& machine, Lane* lanes) {
  unsigned instructions = 0;
  for (unsigned i = 0; i < machine.wave_size; ++i) {
    if (lanes[i].accesses > instructions) instructions = lanes[i].accesses;
    lanes[i].accesses = 0;
  }
  for (unsigned i = 0; i < instructions; ++i)
    banks.count(machine.accesses[i], machine.wave_size, *bank_cycles);
  memset(machine.accesses, 0, instructions * sizeof(machine.accesses[0]));
}

const char* run_wave(Machine& machine, unsigned wave) {
  const unsigned count = machine.wave_size, first = wave * count;
  Lane* lanes = machine.lanes + first;
  for (;;) {
    bool waiting = false;
    for (unsigned i = 0; i < count; ++i) {
      const unsigned lane = wave_order % 2 ? count - 1 - i : i;
      if (lanes[lane].state != State::kFinished) resume(machine, first + lane);
      waiting |= lanes[lane].state == State::kAtWaveInstruction;
    }
    if (bank_cycles) count_conflicts(machine, lanes);
    if (!waiting || machine.fault) return machine.fault;
    if (const char* fault = run_wave_instruction(lanes, count)) return fault;
  }
}

void order_waves(Machine& machine, unsigned* waves, unsigned count) {
  for (unsigned i = 0; i < count; ++i) waves[i] = wave_order == 1 ? count - 1 - i : i;
  for (unsigned i = 1; wave_order > 1 && i < count; ++i) {
    const unsigned other = rand_r(&machine.shuffle_state) % (i + 1), moved = waves[other];
    waves[other] = waves[i];
    waves[i] = moved;
  }
}

const char* run_block(Machine& machine) {
  const unsigned count = machine.threads / machine.wave_size;
  machine.shared = nullptr;
  for (unsigned i = 0; i < machine.threads; ++i) machine.lanes[i].state = State::kReady;
  for (bool live = true; live;) {
    unsigned waves[kMaxThreads / 32];
    order_waves(machine, waves, count);
    for (unsigned i = 0; i < count; ++i) {
      if (const char* fault = run_wave(machine, waves[i])) return fault;
    }
    // As on the hardware, a barrier does not wait for waves that have ended.
    live = false;
    for (unsigned i = 0; i < machine.threads; ++i)
      live |= machine.lanes[i].state == State::kAtBarrier;
  }
  return nullptr;
}

void wave_instruction(const char* name, kdx_lane_operands operands) {
  Lane& lane = running->lanes[running->thread];
  lane.instruction = name;
  lane.operands = operands;
  suspend(State::kAtWaveInstruction);
}

}  // namespace

const char* kdx_emulate(void (*kernel)(const void*), const void* arguments, unsigned blocks,
                        unsigned threads, unsigned wave_size) {
  if (threads > kMaxThreads || threads % wave_size)
    return "a block must be whole waves, and at most 1024 threads";
  if (launch_observer) launch_observer(kernel, arguments);
  const size_t bytes = sizeof(Machine) + threads * kStackBytes;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return "out of host memory";
  Machine& machine = *(running = static_cast<Machine*>(memory));
  machine.kernel = kernel;
  machine.arguments = arguments;
  machine.threads = threads;
  machine.wave_size = wave_size;
  machine.shuffle_state = wave_order;
  char* stacks = reinterpret_cast<char*>(&machine + 1);
  for (unsigned i = 0; i < threads; ++i) start_fiber(machine, i, stacks + i * kStackBytes);

  const char* fault = nullptr;
  for (unsigned i = 0; i < blocks && !fault; ++i) {
    machine.block = wave_order % 2 ? blocks - 1 - i : i;
    fault = run_block(machine);
  }
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(memory, bytes);
  munmap(memory, bytes);
  return fault;
}

void kdx_emulate_order(unsigned order) { wave_order = order; }

void kdx_emulate_observe(kdx_launch_observer observer) { launch_observer = observer; }

void kdx_emulate_banks(kdx_bank_cycles* cycles, const char* family, int generation) {
  __atomic_add_fetch(&kdx_counting_threads, bool(cycles) - bool(bank_cycles), __ATOMIC_RELAXED);
  bank_cycles = cycles;
  if (cycles) banks = {family, generation};
}

unsigned kdx_lane_thread() { return running->thread; }

unsigned kdx_lane_block() { return running->block; }

char* kdx_lane_shared(unsigned bytes) {
  Machine& machine = *running;
  if (!machine.shared) {
    // All ones are a NaN in every float type but fp8_fnuz, so a read before any write shows.
    machine.shared = machine.shared_memory;
    memset(machine.shared, 0xff, bytes);
    if (__asan_poison_memory_region)
      __asan_poison_memory_region(machine.shared + bytes, sizeof machine.shared_memory - bytes);
  }
  return machine.shared;
}

void kdx_lane_barrier() { suspend(State::kAtBarrier); }

void kdx_lane_access(const void* address, unsigned bytes, bool is_store) {
  Machine& machine = *running;
  const size_t offset = size_t(address) - size_t(machine.shared_memory);
  if (!bank_cycles || offset >= kMaxShared) return;
  Lane& lane = machine.lanes[machine.thread];
  for (unsigned done = 0; done < bytes; done += 16) {
    if (lane.accesses == kMaxAccesses) {
      machine.fault = "too many accesses to shared memory in a row to count their conflicts";
      return;
    }
    machine.accesses[lane.accesses++][machine.thread % machine.wave_size] = {
        unsigned(offset + done), static_cast<unsigned char>(bytes < 16 ? bytes : 16), is_store};
  }
}

// The load may land at any moment before it is awaited. So until then its place holds neither the
// old bytes nor the new ones, but NaNs.
void kdx_lane_load_directly(char* shared, const char* source) {
  Machine& machine = *running;
  Lane& lane = machine.lanes[machine.thread];
  kdx_lane_await(kMaxInFlight - 1);
  char* destination = shared + machine.thread % machine.wave_size * kDirectBytes;
  kdx_lane_access(destination, kDirectBytes, true);
  memset(destination, 0xff, kDirectBytes);
  lane.in_flight[lane.loads_issued++ % kMaxInFlight] = {destination, source};
}

void kdx_lane_await(unsigned left) {
  constexpr char kZeros[kDirectBytes] = {};
  Lane& lane = running->lanes[running->thread];
  while (lane.loads_issued - lane.loads_landed > left) {
    const DirectLoad& load = lane.in_flight[lane.loads_landed++ % kMaxInFlight];
    memcpy(load.destination, load.source ? load.source : kZeros, kDirectBytes);
  }
}

void kdx_lane_matrix(const char* name, const void* a, const void* b, void* sums) {
  wave_instruction(name, {a, b, sums});
}

int kdx_lane_permute(unsigned source_lane, int value) {
  int result;
  wave_instruction(nullptr, {&value, &source_lane, &result});
  return result;
}
