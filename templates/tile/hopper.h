// Thin wrappers of Hopper's PTX: clusters, mbarriers, cp.async, TMA, stmatrix and wgmma's fences.
// Shared memory is addressed by 32-bit offsets into its own address space.
// pipeline/hopper/ builds main loops from these.
#pragma once

#include "tile/pack.h"
#include "tile/tensor_map.h"

namespace kdx {

KDX_DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// True in one lane of a converged warp. ptxas then knows that what follows runs on one lane alone.
KDX_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// Lowers or raises the registers a thread of this warpgroup may use.
template <int kRegisters>
KDX_DEVICE void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
KDX_DEVICE void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A barrier among kThreads threads only. Id 0 is block_barrier's.
template <int kThreads>
KDX_DEVICE void named_barrier(u32 id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

KDX_DEVICE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
// Also makes each block's shared memory writes visible to the others.
KDX_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.release;\n barrier.cluster.wait.acquire;" ::: "memory");
}
// Orders no memory, and so does not wait for stores in flight.
KDX_DEVICE void cluster_barrier_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;\n barrier.cluster.wait;" ::: "memory");
}
// Its two halves, for a kernel that has work to do in between.
KDX_DEVICE void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
KDX_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
// The same offset in the shared memory of another block of the cluster.
KDX_DEVICE u32 map_shared_rank(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
template <class T>
KDX_DEVICE Pack<T, 4> load_from_cluster(u32 address) {
  Pack<T, 4> v;
  asm volatile("ld.shared::cluster.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.words[0]), "=r"(v.words[1]), "=r"(v.words[2]), "=r"(v.words[3])
               : "r"(address)
               : "memory");
  return v;
}

// An mbarrier. Its phase completes when all expected arrivals and bytes have come.
struct Barrier {
  u32 address;

  KDX_DEVICE void initialize(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  KDX_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // Arrives on this barrier's counterpart in another block of the cluster.
  KDX_DEVICE void arrive_remote(u32 rank) const {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_shared_rank(address, rank))
        : "memory");
  }
  // Arrives, and holds the phase open until copies have delivered that many bytes.
  KDX_DEVICE void arrive_expect_tx(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Arrives once this thread's cp_async calls so far have landed.
  KDX_DEVICE void arrive_after_cp_async() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  // Whether `wait` would return at once.
  KDX_DEVICE bool is_over(u32 parity) const {
    u32 over;
    asm volatile(
        "{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
        "p;}"
        : "=r"(over)
        : "r"(address), "r"(parity)
        : "memory");
    return over;
  }
  // Returns once the phase of that parity is over. On a new barrier, parity 1 is over already.
  KDX_DEVICE void wait(u32 parity) const {
    asm volatile(
        "{.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};
// Stores 16 bytes in a block of the cluster, and counts them on its counterpart of that barrier.
template <class T>
KDX_DEVICE void store_to_cluster(u32 address, Pack<T, 4> v, Barrier done, u32 rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
      " [%0], {%1,%2,%3,%4}, [%5];" ::"r"(map_shared_rank(address, rank)),
      "r"(v.words[0]), "r"(v.words[1]), "r"(v.words[2]), "r"(v.words[3]),
      "r"(map_shared_rank(done.address, rank))
      : "memory");
}
// Follows the initialization of barriers that TMA or another block of the cluster will use.
KDX_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Copies from global to shared memory asynchronously, without using registers.
template <int kBytes>
KDX_DEVICE void cp_async(u32 destination, const void* source) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(destination), "l"(source)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(destination), "l"(source),
                 "n"(kBytes)
                 : "memory");
  }
}
// A cp.async that writes 16 zero bytes. It needs a source address, but reads nothing there.
KDX_DEVICE void cp_async_zeros(u32 destination, const void* unread) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, 0;" ::"r"(destination), "l"(unread)
               : "memory");
}
// Either of those, of 16 bytes, without a branch.
KDX_DEVICE void cp_async_or_zeros(u32 destination, const void* source, bool copies) {
  asm volatile(
      "{.reg .pred ignores; setp.eq.u32 ignores, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, ignores;}" ::"r"(destination),
      "l"(source), "r"(u32(copies))
      : "memory");
}
KDX_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
// Closes a group of this thread's copies, and waits for all but its last kPending groups.
KDX_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
KDX_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}
KDX_DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// TMA copies a box: a tile whose size the tensor map fixes. These are the coordinates of its first
// element, innermost first.
struct BoxOrigin {
  int inner, outer, batch;
};

// A tensor map in global memory is read through a proxy of its own. The kernel that writes it
// releases, and the one that uses it acquires.
KDX_DEVICE void fence_tensor_map_release() {
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
}
KDX_DEVICE void fence_tensor_map_acquire(const TensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(&map) : "memory");
}
KDX_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
// How soon L2 gives up what a load brings. These are the values that createpolicy makes.
enum class Eviction : u64 { kNormal = 0x1000000000000000, kFirst = 0x12F0000000000000 };
// With kBlocks above 1 this is a multicast: the box arrives at the same offset, and counts on the
// same barrier, in each block of the cluster that has a bit in `ranks`.
template <int kBlocks>
KDX_DEVICE void tma_load(u32 destination, const TensorMap& map, BoxOrigin at, Barrier done,
                         u16 ranks = (1 << kBlocks) - 1, Eviction eviction = Eviction::kNormal) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2,%3,%4}], [%5], %6;" ::"r"(destination),
        "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(done.address),
        "l"(u64(eviction))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint"
        " [%0], [%1, {%2,%3,%4}], [%5], %6, %7;" ::"r"(destination),
        "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(done.address), "h"(ranks),
        "l"(u64(eviction))
        : "memory");
  }
}
// tma_load from a map with two more dimensions after the innermost, which a box spans whole.
template <int kBlocks>
KDX_DEVICE void tma_load_5d(u32 destination, const TensorMap& map, BoxOrigin at, Barrier done,
                            u16 ranks, Eviction eviction = Eviction::kNormal) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2,%6,%6,%3,%4}], [%5], %7;" ::"r"(destination),
        "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(done.address), "r"(0),
        "l"(u64(eviction))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint"
        " [%0], [%1, {%2,%6,%6,%3,%4}], [%5], %7, %8;" ::"r"(destination),
        "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(done.address), "r"(0),
        "h"(ranks), "l"(u64(eviction))
        : "memory");
  }
}
// The same from one of the batches of a map with four dimensions, for this block alone.
KDX_DEVICE void tma_load_4d(u32 destination, const TensorMap& map, BoxOrigin at, int outermost,
                            Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2,%3,%4,%5}], [%6];" ::"r"(destination),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(outermost), "r"(done.address)
      : "memory");
}
// A bulk copy needs no tensor map. Its addresses and its size are multiples of 16.
KDX_DEVICE void bulk_load(u32 destination, const void* source, u32 bytes, Barrier done,
                          Eviction eviction) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(destination),
      "l"(source), "r"(bytes), "r"(done.address), "l"(u64(eviction))
      : "memory");
}
KDX_DEVICE void bulk_prefetch(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}
// These bring the box of tma_load and of tma_load_5d only as far as L2.
KDX_DEVICE void tma_prefetch(const TensorMap& map, BoxOrigin at) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(&map),
               "r"(at.inner), "r"(at.outer), "r"(at.batch));
}
KDX_DEVICE void tma_prefetch_5d(const TensorMap& map, BoxOrigin at) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1,%4,%4,%2,%3}];" ::"l"(&map),
               "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(0));
}
// Each store is a commit group of its own.
KDX_DEVICE void tma_store(const TensorMap& map, BoxOrigin at, u32 source) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1,%2,%3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(source)
      : "memory");
}
// An empty commit group, which keeps the count of tma_store_wait in step.
KDX_DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Returns once all but this thread's last kPending groups have been read out of shared memory.
template <int kPending>
KDX_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}
// Ordinary stores and cp.async reach TMA and wgmma (the async proxy) only through this fence.
KDX_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Stores four 8 x 8 matrices of 16-bit elements. Lane 8j + r gives the address of row r of matrix
// j, as it is once stored.
template <bool kTransposed = false>
KDX_DEVICE void stmatrix(u32 address, const u32 (&words)[4]) {
  if constexpr (kTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

// The reverse, into four words.
template <bool kTransposed = false>
KDX_DEVICE void load_matrices(u32 address, u32* words) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

// Transposes an 8 x 8 matrix of 16-bit elements, of which lane 4r + c holds pair c of row r.
KDX_DEVICE u32 movmatrix_transpose(u32 word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

// Where TMA's swizzle puts a byte of a box whose rows are kRowBytes (32, 64 or 128) long.
template <int kRowBytes>
KDX_DEVICE u32 swizzled(u32 offset) {
  return offset ^ (offset >> 3 & (kRowBytes - 16));
}

// wgmma's descriptor of an operand in the 128-byte swizzle. Groups of eight 128-byte rows are 1024
// bytes apart. `panel_bytes` is the stride between the 64-line panels of an MN-major operand.
KDX_DEVICE u64 matrix_descriptor(u32 address, u32 panel_bytes) {
  constexpr u64 kSwizzle128 = u64(1) << 62, kGroupStride = u64(1024 >> 4) << 32;
  return kSwizzle128 | kGroupStride | (panel_bytes >> 4) << 16 | (address & 0x3ffff) >> 4;
}
KDX_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KDX_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
KDX_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
// Keeps the compiler from moving uses of wgmma's registers across the asynchronous calls above.
template <int N>
KDX_DEVICE void pin_registers(float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
template <class Integer, int N>
KDX_DEVICE void pin_registers(Integer (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

}  // namespace kdx
