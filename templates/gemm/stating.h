// One GEMM from its words, as kerndex/ops/gemm/problem.py encodes it. grouped_gemm shares it.
#pragma once

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "c/statement.h"
#include "gemm/arguments.h"

namespace kdx::stating {

constexpr int kActivations = 5;
enum Functors { kPassThrough, kScale, kAdd, kMultiply, kBilinear, kShippedFunctors };

struct Functor {
  int64_t kind = kPassThrough, activation = 0;
  double alpha = 1, beta = 1;
};

// A project's own functor is numbered by the CRC-32 of its name.
static int64_t own_functor(const char* name, int length) {
  uint32_t sum = ~0u;
  for (int i = 0; i < length; ++i) {
    sum ^= tolower(name[i]);
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? 0xedb88320 : 0);
  }
  return kShippedFunctors + int64_t(~sum);
}

// As in add, gelu, add_relu or bilinear(0.5, 2).
static Functor read_functor(Words& words, const char* name, int64_t usual) {
  Functor functor{usual};
  const char* text = words.text(name);
  if (!text) return functor;
  const int whole = strcspn(text, "(");
  int length = whole;
  for (int start = whole - 1; start >= 0; --start) {
    const int found = place_among(kActivationNames, text + start, whole - start);
    if (found > 0 && (start == 0 || text[start - 1] == '_'))
      functor.activation = found, length = most(start - 1, 0);
  }
  const int known =
      place_among("pass_through|scale|add|multiply|bilinear|passthrough|none||bias", text, length);
  functor.kind = known < 0                  ? own_functor(text, length)
                 : known < kShippedFunctors ? known
                 : known == 8               ? kAdd
                                            : kPassThrough;
  if (text[whole]) {
    char* end;
    functor.alpha = strtod(text + whole + 1, &end);
    const bool has_alpha = end != text + whole + 1;
    if (*end == ',') functor.beta = strtod(end + 1, &end);
    words.require(has_alpha && end[-1] != ',' && strcmp(end, ")") == 0 &&
                      __builtin_fabs(functor.alpha) < 3.4e38 &&
                      __builtin_fabs(functor.beta) < 3.4e38,
                  "%s must be written as in bilinear(0.5, 2), not '%s'", name, text);
  }
  const bool has_beta = functor.kind >= kBilinear, has_alpha = has_beta || functor.kind == kScale;
  words.require((has_alpha || functor.alpha == 1) && (has_beta || functor.beta == 1),
                "%s=%s has a scalar that it does not take", name, text);
  return functor;
}

// A bias, a scale or a D.
struct Side {
  int64_t type, rows, columns;
  bool is_row_major = true, is_shared = false;
};

// Reads ds=bf16,f32:c, and returns how many there are.
static int read_ds(Words& words, const Problem& p, Side* ds) {
  int count = 0;
  for (const char* text = words.text("ds"); text && words.is_sound(); ++count) {
    const int length = strcspn(text, ":,"), whole = strcspn(text, ",");
    const int layout = place_among("|:r|:c", text + length, whole - length);
    words.require(layout >= 0 && count < gemm::kMaxDs,
                  "ds lists up to %d types, each with :r or :c or neither", gemm::kMaxDs);
    if (words.is_sound()) ds[count] = {words.type_named(text, length), p.m, p.n, layout < 2};
    text = text[whole] ? text + whole + 1 : nullptr;
  }
  return count;
}

static void read_scales(Words& words, Problem& p, Side& a, Side& b) {
  enum { kAbsent, kTensor, kLine, kBlock };
  int a_kind = words.choice("a_scale", "none|tensor|row|block", kAbsent);
  int b_kind = words.choice("b_scale", "none|tensor|column|block", kAbsent);
  // One block is no different from none.
  if (0 < p.k && p.k <= kScaleBlock) {
    if (a_kind == kBlock) a_kind = kLine;
    if (b_kind == kBlock && p.n <= kScaleBlock) b_kind = kTensor;
  }
  words.require(a_kind != kBlock || b_kind != kLine,
                "with a_scale by block, b_scale must be by block or one value");
  p.scales = a_kind == kBlock || b_kind == kBlock ? 2 : a_kind || b_kind;
  const int64_t f32 = int(DataType::kF32), depth = ceil_div<int64_t>(p.k, kScaleBlock);
  a = {a_kind ? f32 : 0, a_kind == kTensor ? 1 : p.m, a_kind == kBlock ? depth : 1, true,
       a_kind == kTensor};
  b = {b_kind ? f32 : 0, b_kind == kBlock ? depth : 1,
       b_kind == kBlock  ? ceil_div<int64_t>(p.n, kScaleBlock)
       : b_kind == kLine ? p.n
                         : 1,
       true, b_kind == kTensor};
}

static void read_functors(Words& words, Problem& p, int ds) {
  const Functor a = read_functor(words, "a_op", kPassThrough),
                b = read_functor(words, "b_op", kPassThrough);
  const Functor epilogue = read_functor(words, "epilogue", ds ? kAdd : kPassThrough);
  words.require(a.kind <= kScale && b.kind <= kScale,
                "a_op and b_op are scale, an activation, or both");
  words.require(epilogue.kind >= kShippedFunctors || (ds > 0) == (epilogue.kind > kScale),
                "that epilogue %s ds", ds ? "takes no" : "needs");
  p.activation = words.choice("activation", kActivationNames, 0);
  words.require(!p.activation || !epilogue.activation || p.activation == epilogue.activation,
                "the epilogue has another activation");
  p.activation |= epilogue.activation;
  p.a_op = a.kind * kActivations + a.activation;
  p.b_op = b.kind * kActivations + b.activation;
  p.functor = epilogue.kind;
  p.a_alpha_bits = bits_of(a.alpha), p.b_alpha_bits = bits_of(b.alpha);
  p.alpha_bits = bits_of(epilogue.alpha), p.beta_bits = bits_of(epilogue.beta);
}

// With `shares_rows`, the batch has one A, one C, and one of each side that follows their rows.
static void read_gemm(Words& words, Problem& p, Statement& statement, int64_t batch,
                      bool shares_rows) {
  p.m = words.extent("m"), p.n = words.extent("n"), p.k = words.extent("k"), p.batch = batch;
  constexpr const char* kSideNames[] = {"bias", "a_scale", "b_scale", "d0", "d1", "d2",
                                        "d3",   "d4",      "d5",      "d6", "d7"};
  Side sides[3 + gemm::kMaxDs] = {};
  read_scales(words, p, sides[1], sides[2]);
  read_functors(words, p, read_ds(words, p, sides + 3));

  const int64_t input = words.type("dtype", Words::kRequired);
  const bool sums_integers = input == int(DataType::kInt8) && !p.scales;
  const DataType usual = sums_integers              ? DataType::kInt32
                         : kTypes[input].bytes == 1 ? DataType::kBf16
                                                    : DataType(input);
  const int64_t output = words.type("out_dtype", int(usual));
  sides[0] = {words.float_type("bias", 0, is_wide_float(output) ? output : int(DataType::kF32)), 1,
              p.n, true, true};

  const int layouts = words.choice("layout", "rrr|rrc|rcr|rcc|crr|crc|ccr|ccc", 2);
  const struct {
    const char* name;
    int tensor;
    int64_t type, rows, columns, *field;
  } matrices[] = {{"a", kA, input, p.m, p.k, &p.a_type},
                  {"b", kB, input, p.k, p.n, &p.b_type},
                  {"c", kOut, output, p.m, p.n, &p.c_type}};
  for (int i = 0; i < 3; ++i) {
    auto [name, tensor, type, rows, columns, field] = matrices[i];
    const bool is_column_major = layouts >> (2 - i) & 1, is_empty = !batch || !rows || !columns;
    Placement placed = Placement::read(words, name, !is_column_major, rows, columns);
    if (shares_rows && tensor != kB) placed.batch_stride = 0;
    if (is_empty) placed = {0, 0, 0, kVectorBytes};
    *field++ = type;
    // One row or one column has both layouts, and is said to have nn.Linear's.
    *field++ = least(rows, columns) <= 1 ? tensor == kB : is_column_major;
    *placed.put_strides(field, batch, rows, columns) = placed.alignment;
    statement.need(tensor, type, is_empty, placed.alignment);
  }

  int64_t* field = &p.bias_type;
  for (int i = 0; i < 3 + gemm::kMaxDs; ++i, field += 4) {
    const auto [type, rows, columns, is_row_major, is_shared] = sides[i];
    if (!type) continue;
    const bool follows_rows = i == 1 || i >= 3, is_empty = !batch || !rows || !columns;
    const char* name = kSideNames[i];
    const Placement placed{
        words.stride(name, "_batch_stride",
                     is_shared || (shares_rows && follows_rows) ? 0 : rows * columns),
        words.stride(name, "_row_stride", is_row_major ? columns : 1),
        words.stride(name, "_column_stride", is_row_major ? 1 : rows), 1};
    field[0] = type;
    if (!is_empty) placed.put_strides(field + 1, batch, rows, columns);
    statement.need(kBias + i, type, is_empty);
  }
}

}  // namespace kdx::stating
