// A norm problem from the words of a C caller, as ops/norm/problem.py encodes it.
#pragma once

#include <strings.h>

#include "c/statement.h"

namespace kdx::stating {

static void read_types(Words& words, Problem& p) {
  const bool is_centered = strcasecmp(words.op(), "layernorm2d") == 0;
  const int64_t f32 = int(DataType::kF32), x = words.float_type("dtype", Words::kRequired);
  const int64_t quant = words.type("quant", 0, int(DataType::kInt8));
  p.x_type = x;
  p.out_type = words.type("out_dtype", quant ? quant : x);
  p.residual_type = x * words.flag("residual");
  p.residual_out_type = x * words.flag("store_residual");
  p.gamma_type = words.float_type("gamma", x, x);
  p.beta_type = is_centered ? words.float_type("beta", x, x) : 0;
  p.x_bias_type = words.float_type("x_bias", 0, x);
  p.smooth_scale_type = words.float_type("smooth_scale", 0, f32);
  const bool saves = words.flag("save_stats");
  p.mean_out_type = words.float_type("mean_dtype", f32) * (saves && is_centered);
  p.inv_std_out_type = words.float_type("inv_std_dtype", f32) * saves;
  p.y_scale_out_type = words.float_type("y_scale_dtype", f32) * (quant != 0);
  words.require(p.residual_type || !p.residual_out_type, "store_residual needs a residual");
  words.require(quant || !p.smooth_scale_type, "smooth_scale needs quant");
  words.require(!quant || (quant == p.out_type && kTypes[quant].bytes == 1),
                "quant must be a type of 8 bits, and the output's");
}

static void state(Words& words, Problem& p, Statement& statement) {
  p.m = words.extent("m"), p.n = words.extent("n");
  p.groups = words.number("groups", "", 1, 1, Words::kMostExtent);
  words.require(p.m % p.groups == 0, "groups must divide m");
  p.eps_bits = words.float_bits("eps", 1e-5);
  words.require(p.eps_bits >> 31 == 0, "eps must not be negative");
  read_types(words, p);

  const int64_t rows = p.m / p.groups;
  const struct {
    const char* name;
    int tensor;
    bool is_matrix;
    int64_t* field;
  } tensors[] = {{"x", kX, true, &p.x_type},
                 {"_residual", kResidual, true, &p.residual_type},
                 {"y", kOut, true, &p.out_type},
                 {"_residual_out", kResidualOut, true, &p.residual_out_type},
                 {"gamma", kGamma, false, &p.gamma_type},
                 {"beta", kBeta, false, &p.beta_type},
                 {"x_bias", kXBias, false, &p.x_bias_type},
                 {"smooth_scale", kSmoothScale, false, &p.smooth_scale_type}};
  for (auto [after_ld, tensor, is_matrix, field] : tensors) {
    const char* name = after_ld + (*after_ld == '_');
    const int64_t type = *field++, step = words.stride("inc_", name, 1);
    const bool is_empty = !type || !p.m || !p.n;
    if (is_matrix) {
      const int64_t leading = words.stride("ld", after_ld, span(p.n, step));
      *field++ =
          words.stride("group_stride_", name, span(rows, leading)) * (!is_empty && p.groups > 1);
      *field++ = leading * (!is_empty && rows > 1);
    }
    const int64_t alignment = words.alignment("align_", name);
    *field++ = is_empty ? 1 : step * (p.n > 1);
    *field = is_empty ? kVectorBytes : alignment;
    statement.need(tensor, type, is_empty, alignment);
  }
  statement.need(kMeanOut, p.mean_out_type, !p.m);
  statement.need(kInvStdOut, p.inv_std_out_type, !p.m);
  statement.need(kYScaleOut, p.y_scale_out_type, !p.m);
}

}  // namespace kdx::stating
