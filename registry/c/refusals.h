// Why no instance accepts a problem, in the words of the rules that the library embeds.
#pragma once

#include <stdio.h>
#include <string.h>

#include "c/parser.h"
#include "evaluation.h"
#include "queue.h"

namespace kdx {

// Fills the slots that kerndex/formula.py leaves: {7:}, {7:dtype} and {7:this|that}. A signature's
// program also has `symbols`.
inline void fill_slots(const char* format, const double* values, char* text, size_t room,
                       const char* const* symbols = nullptr) {
  const char* end = text + room - 1;
  while (*format && text < end) {
    if (*format != '{' || format[1] == '{') {
      *text++ = *format;
      format += *format == '{' || *format == '}' ? 2 : 1;
      continue;
    }
    char* names;
    const long long value = values[strtol(format + 1, &names, 10)];
    format = strchr(names, '}') + 1;
    const char* name = *++names == '}' ? nullptr : names;
    const bool is_type = strncmp(names, "dtype}", 6) == 0;
    for (long long i = 0; name && i <= value; ++i) {
      if (is_type)
        name = kTypeSpellings[i];
      else if (i)
        name = name[strcspn(name, "|}")] == '|' ? strchr(name, '|') + 1 : nullptr;
    }
    if (symbols && value >= kFirstSymbol) name = symbols[value - int64_t(kFirstSymbol)];
    const size_t left = end - text + 1;
    name ? snprintf(text, left, "%.*s", int(strcspn(name, "|}")), name)
         : snprintf(text, left, "%lld", value);
    text += strlen(text);
  }
  *text = 0;
}

// Fails with the first broken rule of the instance that came nearest to accepting.
inline void explain_refusal(const kdx_raw_problem& problem, const kdx_raw_choice& wanted) {
  int best = -1;
  for (int i = 0; i < kInstanceCount; ++i) {
    const Instance& instance = kInstances[i];
    if ((wanted.instance != kAny && wanted.instance != i) ||
        strcmp(instance.op->name, problem.op) != 0)
      continue;
    for (int64_t part = -1; part < problem.part_count; ++part) {
      kdx_raw_problem own = problem;
      if (part >= 0) own.fields = problem.parts + part * problem.count;
      Evaluation evaluation(own);
      if (evaluation.accepts(instance, most(wanted.k_batch, 1), kWorthwhile)) continue;
      const char* rule = instance.rules;
      int passed = 0;
      for (const Step* step = instance.program; step < instance.program + evaluation.failed; ++step)
        passed += step->opcode == Opcode::kRequire;
      for (int skipped = 0; skipped < 2 * passed; ++skipped) rule += strlen(rule) + 1;
      const int nearness = passed + kMaxSteps * (place_among(kSignatureRules, rule) < 0);
      if (nearness > best) {
        char cause[400];
        fill_slots(rule + strlen(rule) + 1, evaluation.values, cause, sizeof cause);
        fail(wanted.instance == kAny ? "no instance accepts the problem. The nearest is %s: %s: %s"
                                     : "%s does not accept the problem: %s: %s",
             instance.id, rule, cause);
        best = nearness;
      }
      break;
    }
  }
  if (best < 0) fail("that instance is not of %s", problem.op);
}

}  // namespace kdx
