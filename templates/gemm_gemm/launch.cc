// Turns a planned gemm_gemm into its one launch. The Problem and Settings structs, and the enums of
// tensors and kernels, are generated from kerndex/ops/gemm_gemm and included ahead of this file.
#include "gemm_gemm/arguments.h"
#include "queue.h"

namespace kdx {
namespace {

using namespace gemm_gemm;

// The wgmma kernel takes 16-bit types only, in boxes 128 bytes wide.
bool map_matrix(const Matrix& matrix, i64 rows, i64 columns, i64 batch, bool row_major,
                i64 box_rows, TensorMap* map) {
  const BoxedTensor tensor{
      matrix.data,
      /*element_bits=*/16,
      {row_major ? columns : rows, row_major ? rows : columns, matrix.batch_stride ? batch : 1},
      {row_major ? matrix.row_stride : matrix.column_stride, matrix.batch_stride},
      {64, box_rows}};
  return driver::map_tensor(tensor, map);
}

bool launch(const Problem& p, const Settings& s, void* const* tensors, char*, const Queue& queue) {
  if (p.m == 0 || p.o == 0 || p.batch == 0) return true;
  const Arguments args{{tensors[kA], p.a_batch_stride, p.a_row_stride, p.a_column_stride},
                       {tensors[kB0], p.b0_batch_stride, p.b0_row_stride, p.b0_column_stride},
                       {tensors[kB1], p.b1_batch_stride, p.b1_row_stride, p.b1_column_stride},
                       {tensors[kOut], p.c_batch_stride, p.c_row_stride, p.c_column_stride},
                       p.bias_type ? tensors[kBias] : nullptr,
                       p.bias_stride,
                       DataType(p.bias_type),
                       Activation(p.activation),
                       int(p.m),
                       int(p.n),
                       int(p.k),
                       int(p.o),
                       int(s.n_tiles),
                       int(s.k_tiles),
                       Divisor::of(s.tile_rows),
                       Divisor::of(s.tile_columns),
                       u32(s.tile_rows * s.tile_columns * p.batch)};
  const Grid grid{s.blocks, s.threads, s.shared_bytes, s.cluster};
  if (!s.a_box_rows) return queue.launch(kMain, grid, args);

  HopperArguments hopper{{}, {}, {}, {}, args};
  return map_matrix(args.a, p.m, p.k, p.batch, true, s.a_box_rows, &hopper.a_map) &&
         map_matrix(args.b0, p.k, p.n, p.batch, s.b0_row_major, s.b0_box_rows, &hopper.b0_map) &&
         map_matrix(args.b1, p.n, p.o, p.batch, s.b1_row_major, s.b1_box_rows, &hopper.b1_map) &&
         map_matrix(args.c, p.m, p.o, p.batch, true, 16, &hopper.c_map) &&
         queue.launch(kMain, grid, hopper);
}

}  // namespace
}  // namespace kdx
