// Turns a planned GEMM into launches. The Problem and Settings structs, and the enums of tensors
// and kernels, are generated from kerndex/ops/gemm and included ahead of this file.
#include "gemm/arguments.h"
#include "queue.h"

namespace kdx {
namespace {

using namespace gemm;

Schedule schedule_of(const Problem& p, const Settings& s) {
  const i64 band_rows = least(s.band_rows, s.tile_rows), tiles = s.tile_rows * s.tile_columns;
  const i64 k_tiles = ceil_div(p.k, s.tile_k);
  return {Divisor::of(s.k_batch),
          Divisor::of(tiles),
          Divisor::of(band_rows * s.tile_columns),
          Divisor::of(band_rows),
          Divisor::of(most<i64>(s.tile_rows % band_rows, 1)),
          u32(s.tile_rows / band_rows),
          u32(s.tile_columns),
          u32(tiles * p.batch * s.k_batch),
          u32(k_tiles / s.k_batch),
          u32(k_tiles % s.k_batch)};
}

// An input as TMA sees it, and where to repack it first if it has a pitch.
struct Operand {
  Input& input;
  bool along_k;
  i64 lines, box_rows;
  i64 repack_offset, repack_pitch;
};

bool prepare(const Operand& operand, const Problem& p, const Settings& s, char* workspace,
             const Queue& queue, TensorMap* map) {
  const Input& input = operand.input;
  const i64 inner = operand.along_k ? p.k : operand.lines,
            outer = operand.along_k ? operand.lines : p.k;
  const i64 inner_stride = operand.along_k ? input.k_stride : input.line_stride;
  const i64 outer_stride = operand.along_k ? input.line_stride : input.k_stride;
  const i64 batch = input.batch_stride ? p.batch : 1;
  BoxedTensor tensor{input.data,
                     s.input_bytes,
                     {inner, outer, batch},
                     {outer_stride, input.batch_stride},
                     {128 / s.input_bytes, operand.box_rows}};

  if (const i64 pitch = operand.repack_pitch) {
    const i64 blocks_a_row = ceil_div<i64>(inner * s.input_bytes, kRepackRowBytes);
    const i64 row_groups = ceil_div<i64>(outer, kRepackRows);
    const RepackArguments repack{input.data,
                                 workspace + operand.repack_offset,
                                 inner_stride,
                                 outer_stride,
                                 input.batch_stride,
                                 pitch,
                                 int(inner),
                                 int(outer),
                                 Divisor::of(blocks_a_row),
                                 Divisor::of(row_groups)};
    if (!queue.launch(kRepack, {blocks_a_row * row_groups * batch, kRepackThreads, 0}, repack))
      return false;
    tensor.data = repack.destination;
    tensor.strides[0] = pitch;
    tensor.strides[1] = pitch * outer;
  }
  return driver::map_tensor(tensor, map);
}

bool launch_hopper(const Arguments& args, const Problem& p, const Settings& s, const Grid& grid,
                   char* workspace, const Queue& queue) {
  HopperArguments hopper{{}, {}, {}, args};
  const Operand a{hopper.gemm.a, s.a_along_k != 0, p.m, s.a_box_rows, 0, s.a_repack_pitch};
  const Operand b{hopper.gemm.b, s.b_along_k != 0,  p.n,
                  s.b_box_rows,  s.b_repack_offset, s.b_repack_pitch};
  // With K = 0 nothing is loaded, and an empty tensor has no map.
  if (p.k > 0 && !(prepare(a, p, s, workspace, queue, &hopper.a_map) &&
                   prepare(b, p, s, workspace, queue, &hopper.b_map))) {
    return false;
  }
  const BoxedTensor c{args.c.data,
                      s.output_bytes,
                      {p.n, p.m, p.batch},
                      {p.c_row_stride, p.c_batch_stride},
                      {s.c_box_columns, 16}};
  if (s.c_box_columns && !driver::map_tensor(c, &hopper.c_map)) return false;
  return queue.launch(kMain, grid, hopper);
}

bool launch(const Problem& p, const Settings& s, void* const* tensors, char* workspace,
            const Queue& queue) {
  if (p.m == 0 || p.n == 0 || p.batch == 0) return true;
  const Arguments args{{tensors[kA], p.a_row_stride, p.a_column_stride, p.a_batch_stride},
                       {tensors[kB], p.b_column_stride, p.b_row_stride, p.b_batch_stride},
                       {tensors[kOut], p.c_row_stride, p.c_column_stride, p.c_batch_stride},
                       {p.bias_type ? tensors[kBias] : nullptr, p.bias_stride,
                        DataType(p.bias_type), Activation(p.activation)},
                       schedule_of(p, s),
                       int(p.m),
                       int(p.n),
                       int(p.k),
                       int(p.batch),
                       s.partials_pitch ? workspace + s.partials_offset : nullptr,
                       s.partials_pitch};
  const Grid grid{s.blocks, s.threads, s.shared_bytes, s.cluster};
  if (!(s.a_box_rows ? launch_hopper(args, p, s, grid, workspace, queue)
                     : queue.launch(kMain, grid, args)))
    return false;
  if (!args.partials) return true;

  const i64 blocks_a_row = ceil_div(p.n, s.reduce_columns);
  return queue.launch(kReduce,
                      {blocks_a_row * p.m * p.batch, kReduceThreads, s.reduce_shared_bytes},
                      ReduceArguments{args, Divisor::of(blocks_a_row)});
}

}  // namespace
}  // namespace kdx
