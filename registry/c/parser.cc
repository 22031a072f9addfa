#include "c/parser.h"

#include <string.h>
#include <strings.h>

#include "c/refusals.h"

namespace kdx {
namespace {

constexpr int kMaxParts = 65536;
// The program's inputs and outputs, as kerndex/signature/words.py orders them.
enum { kPart, kPartCount, kFirstTotal, kFirstWord = kFirstTotal + kMaxTotals };
enum { kHasParts, kOrder, kFirstTerm, kFirstOutputField = kFirstTerm + kMaxTotals };
using Program = Evaluator<kMaxInputs, kFirstOutputField + kMaxFields + 3 * kMaxTensors>;

struct Text {
  const char* start;
  int length;
};

// Of items with commas between, that one. Its start is null if there are fewer.
Text item_of(Text list, int index) {
  for (const char* end = list.start + list.length;; --index) {
    const auto* comma = static_cast<const char*>(memchr(list.start, ',', end - list.start));
    if (index == 0) return {list.start, int((comma ? comma : end) - list.start)};
    if (!comma) return {};
    list.start = comma + 1;
  }
}

Text piece_of(const WordInput& input, Words& words) {
  const char* value = words.text(input.name);
  // Words::number reads these, which may be long lists.
  if (!value || (input.kind <= WordInput::kAlignment && input.piece == WordInput::kWhole))
    return {value, 0};
  Text text{value, int(strlen(value))};
  if (input.piece == WordInput::kWhole) return text;
  const int head = strcspn(value, "(");
  if (input.piece == WordInput::kHead) return {value, head};
  if (input.piece == WordInput::kArgument) {
    if (!value[head]) return {};
    words.require(value[text.length - 1] == ')', "%s must be written as in name(0.5, 2), not '%s'",
                  input.name, value);
    text = {value + head + 1, most(text.length - head - 2, 0)};
  }
  words.require(!item_of(text, input.count).start, "%s lists at most %d values", input.name,
                input.count);
  return item_of(text, input.index);
}

double read_input(const WordInput& input, Words& words) {
  const Text text = piece_of(input, words);
  words.require(text.start || !input.is_required, "a %s problem needs %s=", words.op(), input.name);
  if (!text.start) return input.usual;
  if (input.kind == WordInput::kChoice) {
    for (const Spelling* own = input.spellings; own->text; ++own) {
      if (strncasecmp(own->text, text.start, text.length) == 0 && !own->text[text.length])
        return own->value;
    }
    words.require(false, "unknown %s '%.*s'; use one of %s", input.name, least(text.length, 40),
                  text.start, input.listing);
    return 0;
  }
  if (input.kind == WordInput::kScalar) {
    char* end;
    const double value = strtod(text.start, &end);
    words.require(end != text.start && end + strspn(end, " ") == text.start + text.length &&
                      input.least <= value && value < input.most,
                  "%s must be a number from %g to %g, not '%.*s'", input.name, input.least,
                  input.most, least(text.length, 40), text.start);
    return __builtin_bit_cast(uint32_t, float(value));
  }
  if (input.piece != WordInput::kWhole) {
    char* end;
    const int64_t value = strtoll(text.start, &end, 10);
    words.require(end != text.start && end == text.start + text.length && input.least <= value &&
                      value <= input.most,
                  "%s must list whole numbers from %.0f to %.0f, not '%.*s'", input.name,
                  input.least, input.most, least(text.length, 40), text.start);
    return value;
  }
  const int64_t number = words.number(input.name, 0, input.least, input.most);
  const int64_t bits = number | 16;
  return input.kind == WordInput::kAlignment ? bits & -bits : number;
}

// Runs the program on one part's words.
bool run(const Signature& signature, Words& words, Program& program, int part, int parts) {
  words.take(part, parts);
  program.inputs[kPart] = part, program.inputs[kPartCount] = parts;
  for (int i = 0; signature.inputs[i].name; ++i)
    program.inputs[kFirstWord + i] = read_input(signature.inputs[i], words);
  const int last = kFirstOutputField + signature.op->fields + 3 * signature.tensor_count - 1;
  if (!words.is_sound() || program.run(signature.program, last)) return words.is_sound();
  int passed = 0;
  for (int i = 0; i < program.failed; ++i)
    passed += signature.program[i].opcode == Opcode::kRequire;
  char cause[400];
  fill_slots(signature.errors[passed], program.values, cause, sizeof cause, signature.symbols);
  words.require(false, "%s", cause);
  return false;
}

// A dense stride may be a product past 64 bits. It is kept to what the rules can still refuse.
void copy_fields(const Program& program, int count, int64_t* fields) {
  for (int i = 0; i < count; ++i)
    fields[i] = most(least(program.outputs[kFirstOutputField + i], 0x1p60), -0x1p60);
}

void add_needs(const Signature& signature, const Program& program, Need* needs) {
  const double* output = program.outputs + kFirstOutputField + signature.op->fields;
  for (Need* need = needs; need < needs + signature.tensor_count; ++need, output += 3) {
    const int type = output[0];
    if (!type) continue;
    const int alignment = most(int(output[2]), ceil_div<int>(kTypeBits[type], 8));
    // A tensor with no elements may be null.
    const auto kind = output[1] ? Need::kAnything : Need::kTensor;
    *need = {program.outputs[kHasParts] ? Need::kList : kind,
             need->kind ? least(need->alignment, alignment) : alignment};
  }
}

// Puts the parts in the order that the program gives, keeping that of equal ones.
void read_parts(const Signature& signature, Words& words, Program& program, int count,
                ParsedProblem& problem) {
  const int width = signature.op->fields, pitch = 2 + width;
  auto* rows = static_cast<int64_t*>(calloc(count, pitch * sizeof(int64_t)));
  words.require(rows, "out of host memory");
  if (!rows) return;
  problem.parts = rows, problem.part_count = count;
  for (int part = 0; part < count && run(signature, words, program, part, count); ++part) {
    int64_t* row = rows + int64_t(part) * pitch;
    row[0] = program.outputs[kOrder], row[1] = part;
    copy_fields(program, width, row + 2);
    add_needs(signature, program, problem.needs);
  }
  qsort(rows, count, pitch * sizeof(int64_t), [](const void* one, const void* other) {
    const auto *a = static_cast<const int64_t*>(one), *b = static_cast<const int64_t*>(other);
    const int key = a[0] == b[0];
    return a[key] < b[key] ? -1 : 1;
  });
  for (int64_t part = 0; part < count; ++part)
    memmove(rows + part * width, rows + part * pitch + 2, width * sizeof(int64_t));
}

}  // namespace

void parse_problem(const Signature& signature, Words& words, ParsedProblem& problem) {
  int count = 1;
  for (const WordInput* input = signature.inputs; signature.takes_lists && input->name; ++input) {
    if (input->kind <= WordInput::kAlignment) count = most(count, words.length(input->name));
  }
  words.require(count <= kMaxParts, "a list may have at most %d numbers", kMaxParts);

  Program program;
  double totals[kMaxTotals] = {};
  for (int part = 0; signature.takes_lists && part < count; ++part) {
    if (!run(signature, words, program, part, count)) return;
    for (int i = 0; i < kMaxTotals; ++i) totals[i] += program.outputs[kFirstTerm + i];
  }
  memcpy(program.inputs + kFirstTotal, totals, sizeof totals);
  if (!run(signature, words, program, 0, count)) return;
  copy_fields(program, signature.op->fields, problem.fields);
  add_needs(signature, program, problem.needs);
  if (program.outputs[kHasParts]) read_parts(signature, words, program, count, problem);
}

}  // namespace kdx
