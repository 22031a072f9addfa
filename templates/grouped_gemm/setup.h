// The kernels that write the table of groups.
#pragma once

#include "grouped_gemm/arguments.h"
#include "tile/pack.h"
#include "tile/scan.h"
#ifdef __CUDA_ARCH__
#include "tile/hopper.h"
#endif

namespace kdx::gemm {

KDX_DEVICE void upload(const UploadArguments& args) {
  await_earlier_kernels();
  for (u32 i = thread_index(); i < args.count; i += kSetupThreads)
    args.destination[i] = args.words[i];
#ifdef __CUDA_ARCH__
  fence_tensor_map_release();
#endif
}

template <class T, class Pointer>
KDX_DEVICE void skip(Pointer*& data, i64 elements) {
  if (data) data = (Pointer*)(static_cast<const T*>(data) + elements);
}

template <class I>
KDX_DEVICE Group group_at(const OffsetsArguments& args, int group, int first_row, int rows) {
  Group record{first_row, args.whole.b.batch_stride ? group : 0, args.whole};
  Arguments& gemm = record.gemm;
  Epilogue& epilogue = gemm.epilogue;
  gemm.m = rows;
  gemm.batch = 1;
  gemm.schedule = args.tiles.schedule(rows, gemm.n, gemm.k, 1);
  skip<typename I::A::Stored>(gemm.a.data, first_row * gemm.a.line_stride);
  skip<Choose<I::B::kPacked, int32, typename I::B::Stored>>(gemm.b.data,
                                                            group * gemm.b.batch_stride);
  skip<typename I::C>(gemm.c.data, first_row * gemm.c.row_stride);
  skip<f32>(gemm.partials, i64(first_row) * args.tiles.k_batch * gemm.partials_pitch);
  skip<u16>(epilogue.bias.data,
            epilogue.bias.index(group, 0, 0) * (epilogue.bias_type == DataType::kF32 ? 2 : 1));
  using Scale = Choose<I::kScales == Scales::kMx, u8, f32>;
  skip<Scale>(epilogue.a_scale.data, epilogue.a_scale.index(group, first_row, 0));
  skip<Scale>(epilogue.b_scale.data, epilogue.b_scale.index(group, 0, 0));
  int d = 0;
  I::each_d([&](auto type, bool) {
    skip<decltype(type)>(epilogue.ds[d].data, epilogue.ds[d].index(group, first_row, 0));
    ++d;
  });
  return record;
}

// One block. Each thread takes a run of groups. An end is held between the end before it and the
// last row, so that no offsets can take a group out of bounds.
template <class I>
KDX_DEVICE void read_offsets(const OffsetsArguments& args, char* shared) {
  const GroupTable& table = args.table;
  const u32 share = ceil_div<u32>(table.groups, kSetupThreads);
  const u32 first = least(thread_index() * share, table.groups),
            last = least(first + share, table.groups);
  const auto each_group = [&](u32 start, auto visit) __attribute__((always_inline)) {
    for (u32 group = first; group < last; ++group) {
      const u32 end = most<int>(start, least(args.ends[group * args.ends_stride], args.whole.m));
      visit(group, start, end - start);
      start = end;
    }
    return start;
  };
  const u32 items_a_tile_row = ceil_div(args.whole.n, args.tiles.columns) * args.tiles.k_batch;
  const auto items_in = [&](u32 rows) {
    return ceil_div<u32>(rows, args.tiles.rows) * items_a_tile_row;
  };
  const u32 busy = ceil_div(table.groups, share);
  u32* slots = reinterpret_cast<u32*>(shared);
  await_earlier_kernels();

  const u32 start = scan_before(each_group(0, [](u32, u32, u32) {}), busy, slots,
                                [](u32 a, u32 b) { return most(a, b); });
  u32 item = 0;
  each_group(start, [&](u32, u32, u32 rows) { item += items_in(rows); });
  item = scan_before(item, busy, slots, [](u32 a, u32 b) { return a + b; });
  each_group(start, [&](u32 group, u32 first_row, u32 rows) __attribute__((always_inline)) {
    table.first_items[group] = item;
    item += items_in(rows);
    if (rows == 0) return;
    constexpr int kWords = (sizeof(Group) - unused_bytes(I::kDs)) / 8;
    struct Words {
      u64 words[sizeof(Group) / 8];
    };
    const auto record = bit_cast<Words>(group_at<I>(args, group, first_row, rows));
#pragma unroll
    for (int w = 0; w < kWords; ++w)
      reinterpret_cast<u64*>(&table.record(group))[w] = record.words[w];
  });
  if (thread_index() == busy - 1) table.first_items[table.groups] = item;
}

}  // namespace kdx::gemm
