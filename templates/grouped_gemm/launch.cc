// Turns a planned grouped GEMM into launches: the table of groups, one kernel for all of their
// tiles, and with split-K one more. The Problem and Settings structs, and the enums of tensors and
// kernels, are generated from kerndex/ops/grouped_gemm.
//
// For lists, each tensor is an array of addresses, one a group. The problem then has a part for
// each group, in the order to run them, with its place in those arrays.
#include "gemm/launching.h"
#include "grouped_gemm/arguments.h"

namespace kdx {
namespace {

// Writes consecutive bytes of the workspace, in as few launches as hold them.
class Uploader {
 public:
  Uploader(char* destination, const Queue& queue) : queue_(queue) {
    chunk_.destination = reinterpret_cast<u32*>(destination);
    chunk_.count = 0;
  }

  void write(const void* data, i64 bytes) {
    for (i64 at = 0; at < bytes; at += 4) {
      memcpy(&chunk_.words[chunk_.count++], static_cast<const char*>(data) + at, 4);
      if (chunk_.count == sizeof chunk_.words / 4) flush();
    }
  }
  bool flush() {
    queued_ =
        queued_ && (chunk_.count == 0 || queue_.launch(kUpload, {1, kSetupThreads, 0}, chunk_));
    chunk_.destination += chunk_.count;
    chunk_.count = 0;
    return queued_;
  }

 private:
  const Queue& queue_;
  UploadArguments chunk_;
  bool queued_ = true;
};

bool map_operands(const Arguments& args, const Settings& s, i64 b_matrices, TensorMap* a_map,
                  TensorMap* b_map) {
  if (args.m == 0 || args.n == 0 || args.k == 0) return true;
  return driver::map_tensor(operand_tensor(args, s, false, 1).tensor, a_map) &&
         (!s.b_box_rows ||
          driver::map_tensor(operand_tensor(args, s, true, b_matrices).tensor, b_map));
}

bool upload_lists(const Problem& p, const Settings& s, void* const* tensors,
                  const GroupTable& table, char* partials, const Queue& queue) {
  const auto each_group = [&](auto visit) {
    for (i64 i = 0; i < p.groups; ++i) {
      const Problem& own = reinterpret_cast<const Problem*>(queue.parts())[i];
      visit(arguments_of(own, s, [&](int tensor) {
        return static_cast<void* const*>(tensors[tensor])[own.place];
      }));
    }
  };
  Uploader uploader(table.maps ? (char*)table.maps : table.records, queue);
  bool mapped = true;
  if (table.maps) {
    each_group([&](const Arguments& args) {
      TensorMap maps[2] = {};
      mapped = mapped && map_operands(args, s, 1, &maps[0], &maps[1]);
      uploader.write(maps, sizeof maps);
    });
  }
  each_group([&](const Arguments& args) {
    Group record{0, 0, args};
    record.gemm.partials = partials;
    record.gemm.partials_pitch = partials_pitch(args.n);
    if (partials) partials += s.k_batch * args.m * record.gemm.partials_pitch * 4;
    uploader.write(&record, table.record_bytes);
  });
  u32 item = 0;
  uploader.write(&item, 4);
  each_group([&](const Arguments& args) {
    item += args.schedule.items;
    uploader.write(&item, 4);
  });
  return mapped && uploader.flush();
}

bool launch(const Problem& p, const Settings& s, void* const* tensors, char* workspace,
            const Queue& queue) {
  if (s.blocks == 0) return true;
  // The workspace holds the maps, which want 128-byte alignment; the records; the first items; and
  // from partials_offset on, the partial sums.
  char* start = workspace + -reinterpret_cast<u64>(workspace) % alignof(TensorMap);
  const bool own_maps = s.a_box_rows && !p.has_offsets;
  const u32 record_bytes = sizeof(Group) - unused_bytes(s.ds);
  char* records = start + own_maps * p.groups * 2 * sizeof(TensorMap);
  GroupedHopperArguments hopper{{},
                                {},
                                {},
                                {reinterpret_cast<u32*>(records + p.groups * record_bytes), records,
                                 own_maps ? reinterpret_cast<TensorMap*>(start) : nullptr,
                                 u32(p.groups), record_bytes, u32(s.blocks)}};
  GroupTable& table = hopper.table;
  if (reinterpret_cast<char*>(table.first_items + p.groups + 1) > workspace + s.partials_offset) {
    return fail("the table of groups outgrew its part of the workspace");
  }
  char* partials = s.k_batch > 1 ? workspace + s.partials_offset : nullptr;

  if (p.has_offsets) {
    OffsetsArguments offsets{table, tiles_of(s), static_cast<const int32*>(tensors[kOffsets]),
                             p.offsets_stride,
                             arguments_of(p, s, [&](int tensor) { return tensors[tensor]; })};
    offsets.whole.partials = partials;
    offsets.whole.partials_pitch = partials_pitch(p.n);
    if (!widen_scales(p, s, offsets.whole.epilogue, workspace, queue)) return false;
    if (s.a_box_rows && !map_operands(offsets.whole, s, p.groups, &hopper.a_map, &hopper.b_map))
      return false;
    if (!map_output(offsets.whole, s, 1, &hopper.c_map)) return false;
    if (!queue.launch(kReadOffsets, {1, kSetupThreads, kSetupThreads * 4}, offsets)) return false;
  } else if (!upload_lists(p, s, tensors, table, partials, queue)) {
    return false;
  }

  const Grid grid{s.blocks, s.threads, s.shared_bytes, s.cluster};
  if (!(s.a_box_rows ? queue.launch(kMain, grid, hopper) : queue.launch(kMain, grid, table)))
    return false;
  table.blocks = s.reduce_blocks;
  return !partials || queue.launch(kReduce, {s.reduce_blocks, kReduceThreads, 0}, table);
}

}  // namespace
}  // namespace kdx
