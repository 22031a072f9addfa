// Turns a planned GEMM into launches. The Problem and Settings structs, and the enums of tensors
// and kernels, are generated from kerndex/ops/gemm and included ahead of this file.
#include "gemm/launching.h"

namespace kdx {
namespace {

// Maps an operand for TMA, after repacking it if the plan gives it a pitch.
bool prepare(const Arguments& args, const Settings& s, bool is_b, char* workspace,
             const Queue& queue, TensorMap* map, TensorMap* edge_map) {
  auto [tensor, step] = operand_tensor(args, s, is_b, args.batch);
  if (const i64 pitch = is_b ? s.b_repack_pitch : s.a_repack_pitch) {
    const auto [inner, outer, batch] = tensor.extents;
    const i64 blocks_per_row = ceil_div<i64>(inner * tensor.element_bits, kRepackRowBytes * 8);
    const i64 row_groups = ceil_div<i64>(outer, kRepackRows);
    const RepackArguments repack{tensor.data,
                                 workspace + (is_b ? s.b_repack_offset : 0),
                                 step,
                                 tensor.strides[0],
                                 tensor.strides[1],
                                 pitch,
                                 int(inner),
                                 int(outer),
                                 is_b,
                                 is_b ? args.b_alpha : args.a_alpha,
                                 Divisor::of(blocks_per_row),
                                 Divisor::of(row_groups)};
    if (!queue.launch(kRepack, {blocks_per_row * row_groups * batch, kRepackThreads, 0}, repack))
      return false;
    tensor.data = repack.destination;
    tensor.strides[0] = pitch;
    tensor.strides[1] = pitch * outer;
  }
  if (!driver::map_tensor(tensor, map)) return false;
  tensor.box[1] = tensor.extents[1] % tensor.box[1];
  return !tensor.box[1] || !(is_b ? s.b_k_major : s.a_k_major) ||
         driver::map_tensor(tensor, edge_map);
}

bool launch_hopper(const Arguments& args, const Settings& s, const Grid& grid, char* workspace,
                   const Queue& queue) {
  const Streaming streaming{int(s.evicts_b_first), int(s.prefetched_tiles), int(s.cycles_a_tile)};
  HopperArguments hopper{{}, {}, {}, {}, {}, u32(s.width), u32(s.stages), streaming, args};
  // With K = 0 nothing is loaded, and an empty tensor has no map.
  if (args.k > 0 &&
      !(prepare(args, s, false, workspace, queue, &hopper.a_map, &hopper.a_edge_map) &&
        (!s.b_box_rows ||
         prepare(args, s, true, workspace, queue, &hopper.b_map, &hopper.b_edge_map)))) {
    return false;
  }
  return map_output(args, s, args.batch, &hopper.c_map) && queue.launch(kMain, grid, hopper);
}

// Starts copying A with its columns in that `order`, and points `args` at the copy.
bool gather(Arguments& args, const void* order, char* copy, const Queue& queue) {
  const i64 blocks_per_row = ceil_div(args.k, kGatherThreads);
  const i64 row_groups = ceil_div(args.m, kGatherRows);
  const GatherArguments own{
      args.a, static_cast<const int32*>(order), reinterpret_cast<u16*>(copy), args.m,
      args.k, Divisor::of(blocks_per_row),      Divisor::of(row_groups)};
  args.a = {copy, args.k, {1}, i64(args.m) * args.k};
  return queue.launch(kGather, {blocks_per_row * row_groups * args.batch, kGatherThreads, 0}, own);
}

bool launch(const Problem& p, const Settings& s, void* const* tensors, char* workspace,
            const Queue& queue) {
  if (p.m == 0 || p.n == 0 || p.batch == 0) return true;
  Arguments args = arguments_of(p, s, [&](int tensor) { return tensors[tensor]; });
  args.partials = s.partials_pitch ? workspace + s.partials_offset : nullptr;
  args.partials_pitch = s.partials_pitch;
  if (!widen_scales(p, s, args.epilogue, workspace, queue)) return false;
  if (p.k_order && p.k && !gather(args, tensors[kKOrder], workspace, queue)) return false;
  const Grid grid{s.blocks, s.threads, s.shared_bytes, s.cluster, !s.serialized};
  if (!(s.a_box_rows ? launch_hopper(args, s, grid, workspace, queue)
                     : queue.launch(kMain, grid, args)))
    return false;
  if (!args.partials) return true;

  const i64 blocks_per_row = ceil_div(p.n, s.reduce_columns);
  return queue.launch(kReduce,
                      {blocks_per_row * p.m * p.batch, kReduceThreads, s.reduce_shared_bytes},
                      ReduceArguments{args, Divisor::of(blocks_per_row)});
}

}  // namespace
}  // namespace kdx
