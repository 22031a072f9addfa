// What the launchers of gemm and grouped_gemm share. Both have gemm's fields in their Problem, and
// its settings in their Settings.
#pragma once

#include <string.h>

#include "gemm/arguments.h"
#include "queue.h"

namespace kdx {
namespace {

using namespace gemm;

float from_bits(i64 bits) { return __builtin_bit_cast(float, u32(bits)); }

Tiles tiles_of(const Settings& s) {
  return {int(s.cluster_rows), int(s.cluster_columns), int(s.tile_k), int(s.band_rows),
          int(s.k_batch)};
}

// `address` gives a tensor's data. Partial sums are left for the caller to place.
template <class Address>
Arguments arguments_of(const Problem& p, const Settings& s, Address address) {
  // A side tensor's fields are its type, then its batch, row and column strides.
  const auto side = [&](int tensor, const int64_t* fields) {
    int64_t own[4];
    memcpy(own, fields, sizeof own);
    return Side{own[0] ? address(tensor) : nullptr, own[1], own[2], own[3]};
  };
  const auto* fields = reinterpret_cast<const int64_t*>(&p);
  const int64_t* sides = fields + (&p.bias_type - fields);
  Arguments args{{address(kA), p.a_row_stride, {p.a_column_stride}, p.a_batch_stride},
                 {address(kB), p.b_column_stride, {p.b_row_stride}, p.b_batch_stride},
                 {address(kOut), p.c_row_stride, p.c_column_stride, p.c_batch_stride},
                 tiles_of(s).schedule(p.m, p.n + s.halved_tiles * s.cluster_columns, p.k, p.batch),
                 int(p.m),
                 int(p.n),
                 int(p.k),
                 int(p.batch),
                 nullptr,
                 0,
                 {{from_bits(p.a_alpha_bits), from_bits(p.b_alpha_bits)}},
                 {DataType(p.bias_type),
                  Activation(p.activation),
                  {{from_bits(p.alpha_bits), from_bits(p.beta_bits)}},
                  side(kBias, sides),
                  side(kAScale, sides + 4),
                  side(kBScale, sides + 8),
                  {}}};
  for (int i = 0; i < kMaxDs; ++i) args.epilogue.ds[i] = side(kD0 + i, sides + 12 + 4 * i);
  if (!p.a_op && !p.b_op)
    args.out_scale = p.out_scale ? static_cast<const float*>(address(kOutScale)) : nullptr;
  if (p.packed) args.b.packing = Packing::of(p.group_size, p.shuffled);
  if (p.gated)
    args.epilogue.gated = p.interleaved ? GatedColumns{2, 1} : GatedColumns{1, args.n / 2};
  return args;
}

// Starts making f32 copies of any 16-bit scales, and points the `epilogue` at those.
bool widen_scales(const Problem& p, const Settings& s, Epilogue& epilogue, char* workspace,
                  const Queue& queue) {
  if (!p.a_scale_dtype && !p.b_scale_dtype) return true;
  WidenArguments args{};
  for (int is_b = 0; is_b < 2; ++is_b) {
    Side& side = is_b ? epilogue.b_scale : epilogue.a_scale;
    const i64 type = is_b ? p.b_scale_dtype : p.a_scale_dtype;
    if (!type) continue;
    const i64 batches = is_b ? s.b_scale_batches : s.a_scale_batches,
              blocks = is_b ? s.b_scale_blocks : s.a_scale_blocks,
              lines = is_b ? s.b_scale_lines : s.a_scale_lines, count = batches * blocks * lines;
    i64& block_stride = is_b ? side.row_stride : side.column_stride;
    i64& line_stride = is_b ? side.column_stride : side.row_stride;
    float* copy = reinterpret_cast<float*>(workspace + s.scales_offset) + args.scales[0].count;
    args.scales[is_b] = {side.data, copy,  side.batch_stride, block_stride, line_stride, blocks,
                         lines,     count, DataType(type)};
    side.data = count ? copy : nullptr;
    side.batch_stride = batches > 1 ? blocks * lines : 0;
    block_stride = blocks > 1 ? lines : 0;
    line_stride = lines > 1;
  }
  const i64 longest = most(args.scales[0].count, args.scales[1].count);
  args.blocks = least<i64>(ceil_div<i64>(longest, kWidenThreads), kMostWidenBlocks);
  return !longest || queue.launch(kWidenScales, {args.blocks, kWidenThreads, 0}, args);
}

// An operand as TMA sees it. `step` is its stride along the contiguous extent, which TMA needs to
// be 1.
struct OperandTensor {
  BoxedTensor tensor;
  i64 step;
};

OperandTensor operand_tensor(const Arguments& args, const Settings& s, bool is_b, i64 batch) {
  const Input& input = is_b ? args.b : args.a;
  const bool k_major = is_b ? s.b_k_major : s.a_k_major;
  const i64 lines = is_b ? args.n : args.m, bits = is_b ? s.b_bits : s.a_bits;
  OperandTensor operand{
      {input.data,
       bits,
       {k_major ? args.k : lines, k_major ? lines : args.k, input.batch_stride ? batch : 1},
       {k_major ? input.line_stride : input.k_stride, input.batch_stride},
       {128 * 8 / bits, is_b ? s.b_box_rows : s.a_box_rows}},
      k_major ? input.k_stride : input.line_stride};
  if (is_b && s.b_parts == 2) {
    operand.tensor.turn_rows = kWgmmaTurnLines;
    operand.tensor.second_offset = input.line_stride * args.epilogue.gated.up;
    operand.tensor.strides[0] *= args.epilogue.gated.step;
  }
  return operand;
}

// Does nothing for an instance that does not store by TMA.
bool map_output(const Arguments& args, const Settings& s, i64 batch, TensorMap* map) {
  const BoxedTensor c{args.c.data,
                      s.c_bits,
                      {args.n / s.b_parts, args.m, batch},
                      {args.c.row_stride, args.c.batch_stride},
                      {s.c_box_columns, s.c_box_rows}};
  return !s.c_box_columns || driver::map_tensor(c, map);
}

}  // namespace
}  // namespace kdx
