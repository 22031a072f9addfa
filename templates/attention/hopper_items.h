// Which items a persistent block takes. Its first is its own number. Where items differ in length,
// it claims each further one from a counter, shortly before it has finished loading the last.
#pragma once

#include "attention/hopper_rings.h"
#include "attention/hopper_schedule.h"

namespace kdx::attention {

// The kernel that runs first, if there is a table of work or a counter.
template <class I>
KDX_DEVICE void prepare_items(const HopperArguments& launch, char* shared) {
  // The main kernel can then set itself up while this one waits.
  start_later_kernels();
  await_earlier_kernels();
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

// The item of a block of the portable grid, for a whole warp. Without a table it may have no rows.
template <class I>
KDX_DEVICE Item<I> item_of_block(const Arguments& args, const FewSequences<I>& few, u32 block) {
  if (FewSequences<I>::takes(args)) return few.item(args, block);
  if (args.work) return {args, block};
  const u32 head_tile = args.head_tiles.split(block), number = args.first_item + block;
  const auto find = [&](int sequence) {
    return args.cu_seqlens_q ? sequence_at(args, sequence) : dense_sequence(args, sequence);
  };
  return {args, regular_work(args, number, find), number, head_tile};
}

// The main kernel starts this one only once all before itself have ended, so the item can be found
// while the main kernel runs.
template <class I>
KDX_DEVICE void combine_item(const Arguments& args) {
  const Item<I> item = item_of_block(args, FewSequences<I>(args), block_index());
  await_earlier_kernels();
  combine(item);
}

// Run by one warp.
template <class I, class Shared>
KDX_DEVICE void assign_items(const HopperArguments& launch, const Shared& rings) {
  const Arguments& args = launch.plain;
  const bool is_leader = thread_index() % 32 == 0;
  const FewSequences<I> few(args);
  Assignments ring = rings.assignments();
  u32 turn = block_index(), parity = 0;
  while (turn < args.items * args.head_tiles.value) {
    const Item<I> item = item_of_block(args, few, block_in_turn(launch, turn));
    // The table's unused entries are its last.
    if (item.slices == 0) break;
    if (item.rows > 0) {
      const Assignment assignment = assignment_of(item);
      ring.wait_empty();
      if (is_leader) {
        ring.current() = assignment;
        ring.full().arrive();
      }
      ring.advance();
      rings.item_wanted().wait(parity);
      parity ^= 1;
    }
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
