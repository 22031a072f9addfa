// Which items a persistent block takes. Its first is its own number. Where items differ in length,
// it claims each further one from a counter, shortly before it has finished loading the last.
#pragma once

#include "attention/hopper_rings.h"
#include "attention/hopper_schedule.h"

namespace kdx::attention {

// The kernel that runs first, if there is a table of work or a counter.
template <class I>
KDX_DEVICE void prepare_items(const HopperArguments& launch, char* shared) {
  if (launch.claimed && thread_index() == 0) *launch.claimed = 0;
  if (launch.plain.work && launch.plain.batch > kFewSequences)
    Scheduler(launch.plain, shared).run<I>();
}

// The block of the portable grid whose item is taken in that turn. Dense items go a section of
// heads at a time, whose keys fit in L2, and in each section from the longest to the shortest.
KDX_DEVICE u32 block_in_turn(const HopperArguments& launch, u32 turn) {
  const Arguments& args = launch.plain;
  if (args.work) return turn;
  const u32 each = args.row_tiles.value * args.k_batch.value;
  const u32 first = turn / (launch.section * each) * launch.section;
  const u32 heads = least(launch.section, args.batch * args.head_tiles.value - first);
  const u32 in_section = turn - first * each;
  u32 sequence = first + in_section % heads;
  const u32 head_tile = args.head_tiles.split(sequence);
  return (sequence * each + in_section / heads) * args.head_tiles.value + head_tile;
}

template <class I>
KDX_DEVICE Assignment assignment_of(const Item<I>& item) {
  const Arguments& args = item.args;
  // Then no box lies in two pages, and a row's sums do not depend on the rows beside it.
  const Span keys = item.template key_slice</*kAlignment=*/I::kKeys>();
  const i64 position = i64(item.row(0).token) + item.keys - item.queries;
  const auto near = [&](i64 key) { return int(clamp<i64>(key, -I::kRows, item.keys)); };
  return {item,
          item.number,
          item.head_tile,
          keys.first,
          most(ceil_div(keys.end - keys.first, I::kKeys), 1),
          {kept_keys<I>(args, item, 0).first, keys.first < keys.end ? item.keys : 0},
          {near(position - args.left), near(position + args.right + 1)},
          args.scale * scale_of<I>(args.q_scale, item.kv_head) *
              scale_of<I>(args.k_scale, item.kv_head)};
}

// Run by one warp.
template <class I, class Shared>
KDX_DEVICE void assign_items(const HopperArguments& launch, const Shared& rings) {
  const Arguments& args = launch.plain;
  const bool is_leader = thread_index() % 32 == 0;
  const bool are_few = I::kPadSeqlen && args.work && args.batch <= kFewSequences;
  FewSequences<I> few;
  if (are_few) few.read(args);
  Assignments ring = rings.assignments();
  u32 turn = block_index();
  for (u32 parity = 0; turn < args.items * args.head_tiles.value; parity ^= 1) {
    const Item<I> item =
        are_few ? few.item(args, turn) : Item<I>(args, block_in_turn(launch, turn));
    // The table's unused entries are its last.
    if (item.slices == 0) break;
    const Assignment assignment = assignment_of(item);
    ring.wait_empty();
    if (is_leader) {
      ring.current() = assignment;
      ring.full().arrive();
    }
    ring.advance();

    rings.item_wanted().wait(parity);
    if (launch.claimed && is_leader) turn = atomicAdd(launch.claimed, 1);
    turn = uniform(turn) + gridDim.x;
  }
  ring.wait_empty();
  if (is_leader) {
    ring.current().tiles = 0;
    ring.full().arrive();
  }
}

}  // namespace kdx::attention
