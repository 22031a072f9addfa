// Turns a planned layernorm2d or rmsnorm2d into its one launch. The Problem and Settings structs,
// and the enums of tensors and kernels, are generated from kerndex/ops/norm.
#include "norm/arguments.h"
#include "queue.h"

namespace kdx {

static bool launch(const Problem& p, const Settings& s, void* const* tensors, char*,
                   const Queue& queue) {
  if (s.blocks == 0) return true;
  const auto given = [&](Tensor tensor, i64 type) { return type ? tensors[tensor] : nullptr; };
  const norm::Arguments args{
      {tensors[kX], p.x_group_stride, p.x_row_stride, p.x_step},
      {given(kResidual, p.residual_type), p.residual_group_stride, p.residual_row_stride,
       p.residual_step},
      {tensors[kOut], p.out_group_stride, p.out_row_stride, p.out_step},
      {given(kResidualOut, p.residual_out_type), p.residual_out_group_stride,
       p.residual_out_row_stride, p.residual_out_step},
      {given(kXBias, p.x_bias_type), p.x_bias_step},
      {given(kGamma, p.gamma_type), p.gamma_step},
      {given(kBeta, p.beta_type), p.beta_step},
      {given(kSmoothScale, p.smooth_scale_type), p.smooth_scale_step},
      given(kMeanOut, p.mean_out_type),
      given(kInvStdOut, p.inv_std_out_type),
      given(kYScaleOut, p.y_scale_out_type),
      int(p.m),
      int(p.n),
      int(s.rows_ahead),
      __builtin_bit_cast(float, u32(p.eps_bits)),
      __builtin_bit_cast(float, u32(p.gamma_offset_bits)),
      Divisor::of(p.m / most<i64>(p.groups, 1)),
      Divisor::of(s.blocks_per_row),
      DataType(p.residual_type),
      DataType(p.gamma_type),
      DataType(p.beta_type),
      DataType(p.scale_type),
      int(s.span),
      given(kScale, p.scale_type),
      {given(kYScaleOut, p.y_scale_out_type), p.y_scale_out_group_stride, p.y_scale_out_row_stride,
       p.y_scale_out_step},
      {given(kUnquantizedOut, p.unquantized_out_type), p.unquantized_out_group_stride,
       p.unquantized_out_row_stride, p.unquantized_out_step},
      bool(s.starts_next_early)};
  return queue.launch(kMain, {s.blocks, s.threads, s.shared_bytes, s.blocks_per_row}, args);
}

}  // namespace kdx
