// What an op makes of a problem's words. An op that has a statement.h beside its launcher takes
// the words of its Python class, and must give the fields that Python's `encode` gives. For any
// other op, the words are the fields themselves.
#pragma once

#include <stdlib.h>

#include "c/words.h"
#include "table.h"
#include "tile/types.h"

namespace kdx {

constexpr int kMaxTensors = 32;

// What a launch must be given for one of the op's tensors.
struct Need {
  enum Kind { kNothing, kAnything, kTensor, kList } kind;
  int alignment;
};

struct Statement {
  int64_t fields[kMaxFields];
  // Each of the op's number of fields, in memory from malloc.
  int64_t *parts, part_count;
  Need needs[kMaxTensors];

  // A tensor of no type is absent, and one with no elements may be null.
  void need(int tensor, int64_t type, bool is_empty, int64_t alignment = 1) {
    if (type)
      needs[tensor] = {is_empty ? Need::kAnything : Need::kTensor,
                       int(most<int64_t>(alignment, kTypes[type].bytes))};
  }
};

struct Vocabulary {
  const Op* op;
  // The names, with | between; and for each field its role, as in kerndex/select/records.py.
  const char *fields, *tensors, *roles;
  void (*state)(Words&, Statement&);
};

extern const Vocabulary* const kVocabularies[];  // ended by null

constexpr bool is_wide_float(int64_t type) {
  return int(DataType::kF32) <= type && type <= int(DataType::kBf16);
}

// A batch of matrices, as the words ld<name>, inc_<name>, stride_<name> and align_<name> place it.
struct Placement {
  int64_t batch_stride, row_stride, column_stride, alignment;

  static Placement read(Words& words, const char* name, bool is_row_major, int64_t rows,
                        int64_t columns) {
    const int64_t step = words.stride("inc_", name, 1);
    const int64_t leading = words.stride("ld", name, span(is_row_major ? columns : rows, step));
    const int64_t apart =
        words.stride("stride_", name, span(is_row_major ? rows : columns, leading));
    return {apart, is_row_major ? leading : step, is_row_major ? step : leading,
            words.alignment("align_", name)};
  }

  // The stride along an extent of 1 is 0. Returns the field after the three.
  int64_t* put_strides(int64_t* field, int64_t batch, int64_t rows, int64_t columns) const {
    *field++ = batch > 1 ? batch_stride : 0;
    *field++ = rows > 1 ? row_stride : 0;
    *field++ = columns > 1 ? column_stride : 0;
    return field;
  }
};

}  // namespace kdx
