// A fused_moe problem from the words of a C caller, as ops/fused_moe/problem.py encodes it.
#pragma once

#include "c/statement.h"

namespace kdx::stating {

constexpr int kShuffledRows = 16;

static void read_types(Words& words, Problem& p) {
  const int64_t f32 = int(DataType::kF32), int32 = int(DataType::kInt32),
                int64 = int(DataType::kInt64);
  p.x_type = words.type("dtype", Words::kRequired);
  const bool is_narrow = kTypes[p.x_type].bytes == 1;
  p.g_type = words.type("g_dtype", p.x_type);
  p.d_type = words.type("d_dtype", p.g_type);
  p.out_type = words.float_type("out_dtype", is_narrow ? int(DataType::kBf16) : p.x_type);
  p.topk_ids_type = words.type("index_dtype", int32);
  words.require(p.topk_ids_type == int32 || p.topk_ids_type == int64,
                "index_dtype must be int32 or int64");
  p.topk_weights_type = words.float_type("topk_weight_dtype", f32);
  const int64_t mask = words.type("mask_dtype", int32);
  words.require(mask >= int(DataType::kInt8), "mask_dtype must be bool or an integer type");
  p.expert_mask_type = words.text("local_experts") ? mask : 0;

  p.a_scale_type = words.float_type("a_scale", 0, f32);
  p.g_scale_type = words.float_type("g_scale", 0, f32);
  p.d_scale_type = words.float_type("d_scale", 0, f32);
  p.y_smooth_scale_type = words.float_type("y_smooth_scale", 0, f32);
  if (p.block_scales && !p.a_scale_type && !p.g_scale_type && !p.d_scale_type)
    p.a_scale_type = f32 * is_narrow, p.g_scale_type = p.d_scale_type = f32;
  const bool spans_blocks = words.choice("y_span", "row|block|128", p.block_scales);
  words.require(spans_blocks || !p.block_scales, "with block scales y has a scale for each block");
  p.y_span = spans_blocks && is_narrow;
}

static void state(Words& words, Problem& p, Statement& statement) {
  const int64_t t = p.tokens = words.extent("tokens"), h = p.hidden = words.extent("hidden");
  const int64_t i = p.intermediate = words.extent("intermediate");
  p.experts = words.extent("experts"), p.topk = words.extent("topk");
  const int64_t e = p.local_experts = words.extent("local_experts", p.experts);
  p.gate_only = words.flag("gate_only"), p.block_scales = words.flag("block_scales");
  p.shuffled = words.flag("shuffled"), p.atomic = words.flag("atomic");
  p.activation = words.choice("activation", kActivationNames, int(Activation::kSilu));
  read_types(words, p);
  const int64_t n = p.gate_only ? i : 2 * i;
  words.require(!p.shuffled || (h % kShuffledRows == 0 && n % kShuffledRows == 0 &&
                                i * kTypes[p.d_type].bytes % kVectorBytes == 0),
                "shuffled weights need whole groups of %d rows, and rows of whole vectors",
                kShuffledRows);

  // An axis that a tensor lacks is as one of extent 1.
  const auto rows = [&](int64_t extent) {
    return p.block_scales ? ceil_div<int64_t>(extent, kScaleBlock) : extent;
  };
  const auto depth = [&](int64_t extent) { return p.block_scales ? rows(extent) : 1; };
  const struct {
    const char* name;
    int64_t shape[3], *alignment;
  } tensors[] = {{"x", {t, h, 1}, &p.x_alignment},
                 {"g", {e, n, h}, &p.g_alignment},
                 {"d", {e, h, i}, &p.d_alignment},
                 {"topk_ids", {t, p.topk, 1}, nullptr},
                 {"topk_weights", {t, p.topk, 1}, nullptr},
                 {"a_scale", {t, depth(h), 1}, nullptr},
                 {"g_scale", {e, rows(n), depth(h)}, nullptr},
                 {"d_scale", {e, rows(h), depth(i)}, nullptr},
                 {"y_smooth_scale", {e, i, 1}, nullptr},
                 {"expert_mask", {p.experts, 1, 1}, nullptr},
                 {"out", {t, h, 1}, &p.out_alignment}};
  for (int tensor = kX; tensor <= kOut; ++tensor) {
    const auto& [name, shape, alignment] = tensors[tensor];
    int64_t* field = &p.x_type + 4 * tensor;
    if (!*field) continue;
    const bool is_empty = !shape[0] || !shape[1] || !shape[2];
    constexpr const char* kAxes[] = {"_first_stride", "_second_stride", "_third_stride"};
    int64_t dense = 1;
    for (int axis = 2; axis >= 0; dense = span(shape[axis--], dense)) {
      const int64_t given = words.stride(name, kAxes[axis], dense);
      field[1 + axis] = shape[axis] <= 1 ? 0 : is_empty ? dense : given;
      words.require(!p.shuffled || (tensor != kG && tensor != kD) || axis == 0 || given == dense,
                    "each expert of a shuffled %s must be dense", name);
    }
    const int64_t aligned = alignment ? words.alignment("align_", name) : 1;
    if (alignment) *alignment = is_empty ? kVectorBytes : aligned;
    statement.need(tensor, *field, is_empty, aligned);
  }
}

}  // namespace kdx::stating
