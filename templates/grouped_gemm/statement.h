// A grouped_gemm problem from the words of a C caller, as ops/grouped_gemm/problem.py encodes it.
#pragma once

#include "gemm/stating.h"
#include "grouped_gemm/arguments.h"

namespace kdx::stating {

constexpr int kMostGroups = 65536;

// The fields that describe all the groups together.
static void summarize(Problem& p, const Problem* members, int count) {
  __int128 busy = 0, rows = 0, area = 0, volume = 0, partials = 0;
  for (const Problem* g = members; g < members + count; ++g) {
    if (!g->m || !g->n) continue;
    busy += 1, rows += g->m, area += g->m * g->n, volume += __int128(g->m * g->n) * g->k;
    partials += g->m * gemm::partials_pitch(g->n);
  }
  p.busy_groups = p.has_offsets ? least<__int128>(p.groups, rows) : busy;
  p.typical_m = rows / most<int64_t>(p.busy_groups, 1);
  p.typical_n = area / most<__int128>(rows, 1);
  p.typical_k = volume / most<__int128>(area, 1);
  p.partial_elements = least<__int128>(partials, INT64_MAX);
}

static void state_lists(Words& words, Problem& p, Statement& statement) {
  const int count = most(most(words.length("m"), words.length("n")), most(words.length("k"), 1));
  words.require(count <= kMostGroups, "there may be at most %d groups", kMostGroups);
  Problem* members = words.is_sound() ? static_cast<Problem*>(calloc(count, sizeof p)) : nullptr;
  words.require(members, "out of host memory");
  if (!members) return;
  statement.parts = reinterpret_cast<int64_t*>(members), statement.part_count = count;
  for (int i = 0; i < count; ++i) {
    Statement own{};
    words.take(i, count);
    read_gemm(words, members[i], own, 1, false);
    members[i].place = i;
    for (int tensor = 0; tensor < kMaxTensors; ++tensor) {
      const int alignment = own.needs[tensor].alignment;
      Need& need = statement.needs[tensor];
      if (alignment) need = {Need::kList, i ? least(need.alignment, alignment) : alignment};
    }
  }
  words.take(0, 1);
  p = members[0];
  p.groups = count;
  summarize(p, members, count);
  for (Problem* g = members; g < members + count; ++g) {
    const int64_t place = g->place;
    memcpy(&g->groups, &p.groups, sizeof p - __builtin_offsetof(Problem, groups));
    g->place = place;
  }
  qsort(members, count, sizeof p, [](const void* one, const void* other) {
    const Problem &a = *static_cast<const Problem*>(one), &b = *static_cast<const Problem*>(other);
    return int(a.k != b.k ? b.k - a.k : a.place - b.place);
  });
}

static void state(Words& words, Problem& p, Statement& statement) {
  p.groups = words.number("groups", "", 0, 1, kMostGroups);
  if (!p.groups) return state_lists(words, p, statement);
  read_gemm(words, p, statement, p.groups, true);
  p.has_offsets = 1;
  p.offsets_stride = p.groups > 1;
  summarize(p, &p, 1);
  statement.need(kOffsets, int(DataType::kInt32), false);
}

}  // namespace kdx::stating
