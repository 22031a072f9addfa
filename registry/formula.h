// Evaluates an instance's rules, cost and launch settings. They are written once, in Python, and
// traced into the steps below; kerndex/formula.py holds the same evaluator for explanations.
#pragma once

#include <stdint.h>

#include "generated/program.h"

#define KDX_INLINE __attribute__((always_inline))

namespace kdx {

// The steps that vary with the first input, k_batch, are chained, as far as the cost.
struct Link {
  static constexpr uint16_t kFixed = 0xffff;
  uint16_t next;
  // Each operand's place in the chain, or kFixed.
  uint16_t operands[3];
};

// a, b and c are the places of earlier steps, but for the index of an input (b) or an output (b).
struct Step {
  Opcode opcode;
  uint16_t a, b, c;
  union {
    double constant;
    Link link;
  };
};

using Pair = double __attribute__((vector_size(16)));

// Adding 2^52 rounds to a whole number. Without SSE4, libm's floor is a call for each lane.
template <class Number>
Number rounded_down(Number x) {
  const Number zero{}, large = zero + 0x1p52, shift = x < 0 ? -large : large;
  const Number nearest = x + shift - shift;
  return (x < 0 ? -x : x) < large ? nearest - (nearest > x ? zero + 1 : zero) : x;
}

inline double square_root_of(double x) { return x > 0 ? __builtin_sqrt(x) : 0; }
inline Pair square_root_of(Pair x) { return Pair{square_root_of(x[0]), square_root_of(x[1])}; }

// Hands `use` the opcode's function of three Numbers, or calls `otherwise` if it is no arithmetic.
template <class Number, class Use, class Otherwise>
KDX_INLINE inline void with_function(Opcode opcode, Use use, Otherwise otherwise) {
  using N = Number;
  switch (opcode) {
    case Opcode::kAdd:
      return use([](N a, N b, N) { return a + b; });
    case Opcode::kSubtract:
      return use([](N a, N b, N) { return a - b; });
    case Opcode::kMultiply:
      return use([](N a, N b, N) { return a * b; });
    case Opcode::kDivide:
      return use([](N a, N b, N) { return b != 0 ? a / b : N{}; });
    case Opcode::kFloorDivide:
      return use([](N a, N b, N) { return b != 0 ? rounded_down(a / b) : N{}; });
    case Opcode::kModulo:
      return use([](N a, N b, N) { return b != 0 ? a - rounded_down(a / b) * b : N{}; });
    case Opcode::kMinimum:
      return use([](N a, N b, N) { return b < a ? b : a; });
    case Opcode::kMaximum:
      return use([](N a, N b, N) { return a < b ? b : a; });
    case Opcode::kEqual:
      return use([](N a, N b, N) { return a == b ? N{} + 1 : N{}; });
    case Opcode::kAtMost:
      return use([](N a, N b, N) { return a <= b ? N{} + 1 : N{}; });
    case Opcode::kWhere:
      return use([](N a, N b, N c) { return a != 0 ? b : c; });
    case Opcode::kRoot:
      return use([](N a, N, N) { return square_root_of(a); });
    default:
      return otherwise();
  }
}

// One step's value for each of several k_batch.
struct Lanes {
  static constexpr int kCount = 8, kPairs = kCount / 2;
  Pair pairs[kPairs];

  template <class PairAt>
  KDX_INLINE static Lanes of(PairAt pair_at) {
    Lanes lanes;
    for (int i = 0; i < kPairs; ++i) lanes.pairs[i] = pair_at(i);
    return lanes;
  }

  double operator[](int lane) const { return pairs[lane / 2][lane % 2]; }
  void fill(double value) {
    for (Pair& pair : pairs) pair = Pair{value, value};
  }
};

template <int kInputs, int kOutputs>
struct Evaluator {
  double inputs[kInputs] = {}, outputs[kOutputs], values[kMaxSteps];
  // The step at which the last run ended: the rule that failed, if one did.
  int failed = 0;

  // Runs as far as output `last`. False if a rule failed on the way. The first `repeated` steps
  // and the inputs are those of the last run, whose values serve again.
  bool run(const Step* steps, int last, int repeated = 0) {
    const int first = repeated < failed ? repeated : failed;
    if (first == 0) values[0] = 0;
    for (int i = first;; ++i) {
      const Step& step = steps[i];
      bool has_ended = false;
      with_function<double>(
          step.opcode,
          [&](auto function) {
            values[i] = function(values[step.a], values[step.b], values[step.c]);
          },
          [&] {
            if (step.opcode == Opcode::kConstant) {
              values[i] = step.constant;
            } else if (step.opcode == Opcode::kInput) {
              values[i] = inputs[step.b];
            } else if (step.opcode == Opcode::kRequire) {
              has_ended = values[step.a] == 0;
            } else {
              outputs[step.b] = values[step.a];
              has_ended = step.b == last;
            }
          });
      if (!has_ended) continue;
      failed = i;
      return step.opcode == Opcode::kOutput;
    }
  }

  struct Reruns {
    Lanes accepted, outputs[kMicroseconds + 1];
  };

  // After `run` has held as far as the cost: the same for other values of the first input. Only
  // the chain's steps are run, each once for all of the lanes.
  Reruns rerun(const Step* steps, int first, int length, const Lanes& first_input) const {
    Lanes* chain = static_cast<Lanes*>(__builtin_alloca(length * sizeof(Lanes)));
    Reruns result;
    result.accepted.fill(1);
    result.outputs[kWorthwhile].fill(outputs[kWorthwhile]);
    const Step* step = steps + first;
    for (Lanes* own = chain; own < chain + length; ++own, step = steps + step->link.next) {
      // Hands `use` a function that gives the operand's pairs. A fixed one stays in a register.
      const auto with_operand = [&](int which, int place, auto use) KDX_INLINE {
        const int link = step->link.operands[which];
        if (link != Link::kFixed) return use([&](int i) { return chain[link].pairs[i]; });
        use([value = values[place]](int) { return Pair{value, value}; });
      };
      with_operand(0, step->a, [&](auto a) KDX_INLINE {
        const auto compute = [&](auto function) KDX_INLINE {
          with_operand(1, step->b, [&](auto b) KDX_INLINE {
            with_operand(2, step->c, [&](auto c) KDX_INLINE {
              *own = Lanes::of([&](int i) { return function(a(i), b(i), c(i)); });
            });
          });
        };
        with_function<Pair>(step->opcode, compute, [&] {
          if (step->opcode == Opcode::kInput) {
            *own = first_input;
          } else if (step->opcode == Opcode::kOutput) {
            result.outputs[step->b] = Lanes::of(a);
          } else {
            for (int i = 0; i < Lanes::kPairs; ++i)
              result.accepted.pairs[i] = a(i) != 0 ? result.accepted.pairs[i] : Pair{};
          }
        });
      });
    }
    return result;
  }
};

}  // namespace kdx
