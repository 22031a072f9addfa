// Turns the words of a C caller into an op's fields, in the same way for every op. The build traces
// the op's Python signature into a table of words and a program over their values
// (kerndex/signature/words.py), so C and Python give a problem the same fields.
#pragma once

#include <stdlib.h>

#include "c/words.h"
#include "table.h"
#include "tile/types.h"

namespace kdx {

constexpr int kMaxTensors = 32, kMaxTotals = 8, kMaxInputs = 256;
// The program's values from here on stand for None, data types and names.
constexpr double kFirstSymbol = 0x1p52;

struct Spelling {
  const char* text;
  double value;
};

// One input of the program, and the word that it is read from.
struct WordInput {
  enum Kind { kInteger, kAlignment, kScalar, kChoice };
  // The whole value; an item of a,b,c; or of f(a, b) the head or an argument.
  enum Piece { kWhole, kItem, kHead, kArgument };

  const char* name;
  Kind kind;
  Piece piece;
  int index, count;  // which item or argument, and the most that there may be
  double least, most;
  bool is_required;
  double usual;
  const Spelling* spellings;  // ended by a null text
  const char* listing;
};

struct Signature {
  const Op* op;
  // The tensors' names, with | between; and each field's role, as in kerndex/select/records.py.
  const char *tensors, *roles;
  int tensor_count;
  bool takes_lists;
  const WordInput* inputs;  // ended by a null name
  const Step* program;
  // The error of each of the program's checks, and the name of each of its symbols.
  const char *const *errors, *const *symbols;
};

extern const Signature* const kSignatures[];  // ended by null

// What a launch must be given for one of the op's tensors.
struct Need {
  enum Kind { kNothing, kAnything, kTensor, kList } kind;
  int alignment;
};

struct ParsedProblem {
  int64_t fields[kMaxFields];
  // Each of the op's number of fields, in memory from malloc.
  int64_t *parts, part_count;
  Need needs[kMaxTensors];
};

// Any fault is left with `words`.
void parse_problem(const Signature& signature, Words& words, ParsedProblem& problem);

}  // namespace kdx
