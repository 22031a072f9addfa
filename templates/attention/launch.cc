// Turns a planned attention into its launches: the scheduler if there is a table of work, the main
// kernel, and with keys split through the workspace the combine kernel. The Problem and Settings
// structs, and the enums of tensors and kernels, are generated from kerndex/ops/attention.
#include "attention/arguments.h"
#include "queue.h"

namespace kdx {
namespace {

using namespace attention;

// A scalar that the call leaves out is a NaN.
float scalar_or(i64 bits, float usual) {
  const float value = __builtin_bit_cast(float, u32(bits));
  return value == value ? value : usual;
}

Arguments arguments_of(const Problem& p, const Settings& s, void* const* tensors, char* workspace) {
  const auto given = [&](int tensor, i64 type) { return type ? tensors[tensor] : nullptr; };
  Arguments args{};
#define KDX_STRIDES(x) p.x##_batch_stride, p.x##_token_stride, p.x##_head_stride
  args.q = {tensors[kQ], KDX_STRIDES(q), p.q_column_stride};
  args.k = {tensors[kK], KDX_STRIDES(k), p.k_column_stride};
  args.v = {tensors[kV], KDX_STRIDES(v), p.v_column_stride};
  args.out = {tensors[kOut], KDX_STRIDES(out), p.out_column_stride};
  args.lse = {given(kLseOut, p.lse_type), KDX_STRIDES(lse)};
  args.mask = {given(kMask, p.mask_type), KDX_STRIDES(mask), p.mask_column_stride};
#undef KDX_STRIDES
  args.sinks = {given(kSinks, p.sinks_type), 0, 0, p.sinks_head_stride};
  args.alibi_slopes = {given(kAlibiSlopes, p.alibi_slopes_type), p.alibi_slopes_batch_stride, 0,
                       p.alibi_slopes_head_stride};
  args.q_scale = {given(kQScale, p.q_scale_type), 0, 0, p.q_scale_head_stride};
  args.k_scale = {given(kKScale, p.k_scale_type), 0, 0, p.k_scale_head_stride};
  args.v_scale = {given(kVScale, p.v_scale_type), 0, 0, p.v_scale_head_stride};
  args.block_table = {tensors[kBlockTable], p.block_table_batch_stride, 0, 0,
                      p.block_table_column_stride};
  args.cu_seqlens_q = static_cast<int*>(tensors[kCuSeqlensQ]);
  args.cu_seqlens_k = static_cast<int*>(tensors[kCuSeqlensK]);
  args.seqused_k = static_cast<int*>(given(kSequsedK, p.seqused_k_type));
  args.work = s.is_listed ? reinterpret_cast<Work*>(workspace) : nullptr;
  args.partials =
      s.partial_rows ? reinterpret_cast<float*>(workspace + s.partials_offset) : nullptr;

  constexpr i64 kUnbounded = i64(1) << 32;
  args.left = p.window_left < 0 ? kUnbounded : p.window_left;
  args.right = p.causal ? 0 : p.window_right < 0 ? kUnbounded : p.window_right;
  args.scale = scalar_or(p.scale_bits, s.usual_scale * 0x1p-48);
  args.softcap = scalar_or(p.softcap_bits, 0);
  args.q_type = DataType(p.dtype);
  args.mask_type = DataType(p.mask_type);
  args.sinks_type = DataType(p.sinks_type);
  args.batch = p.batch, args.head_dim = p.head_dim, args.v_dim = p.v_dim;
  args.max_seqlen_q = s.longest_q, args.max_seqlen_k = s.longest_k;
  args.q_tokens = p.q_tokens, args.k_tokens = p.k_tokens;
  args.pages = args.seqused_k ? p.pages : p.batch;
  args.partial_rows = s.partial_rows;
  args.packed_heads = Divisor::of(s.packed_heads);
  args.head_tiles = Divisor::of(p.heads / s.packed_heads);
  args.group = Divisor::of(p.group);
  args.page_size = Divisor::of(most<i64>(p.page_size, 1));
  args.k_batch = Divisor::of(s.k_batch);
  args.row_tiles = Divisor::of(s.row_tiles);
  args.items = s.items;
  return args;
}

// Whether v is the first columns of k, as in MLA.
bool shares_kv(const Arguments& args) {
  const Strided &k = args.k, &v = args.v;
  return v.data == k.data && args.v_dim <= args.head_dim && v.batch_stride == k.batch_stride &&
         v.token_stride == k.token_stride && v.head_stride == k.head_stride &&
         v.column_stride == k.column_stride;
}

bool launch_items(int kernel, i64 threads, i64 shared_bytes, Arguments args, const Queue& queue) {
  // HIP counts a grid's threads in 32 bits.
  const i64 heads = args.head_tiles.value, at_once = UINT32_MAX / threads / heads;
  for (i64 first = 0; first < args.items; first += at_once) {
    args.first_item = first;
    const i64 blocks = least(at_once, args.items - first) * heads;
    if (!queue.launch(kernel, {blocks, threads, shared_bytes}, args)) return false;
  }
  return true;
}

bool launch_portable(const Settings& s, const Arguments& args, const Queue& queue) {
  if (args.work && !queue.launch(kSchedule, {1, kScheduleThreads, kScheduleSharedBytes}, args))
    return false;
  const bool is_shared = s.shared_kv_bytes && shares_kv(args);
  return launch_items(is_shared ? kSharedKv : kMain, s.threads,
                      is_shared ? s.shared_kv_bytes : s.shared_bytes, args, queue);
}

bool map_heads(const Problem& p, const Strided& tensor, i64 columns, i64 box_keys, TensorMap* map) {
  const i64 tokens = p.cu_seqlens_q_type ? p.k_tokens + p.page_size : p.max_seqlen_k;
  const i64 bits = DataType(p.kv_dtype) == DataType::kFp8 ? 8 : 16;
  BoxedTensor boxed{tensor.data,
                    bits,
                    {columns, tokens, p.kv_heads},
                    {tensor.token_stride, tensor.head_stride},
                    {128 * 8 / bits, box_keys}};
  boxed.batches = p.seqused_k_type ? p.pages : p.cu_seqlens_q_type ? 1 : p.batch;
  boxed.batches_stride = tensor.batch_stride;
  return driver::map_tensor(boxed, map);
}

bool launch_hopper(const Problem& p, const Settings& s, const Arguments& args, char* workspace,
                   const Queue& queue) {
  u32* claimed = s.is_claimed ? reinterpret_cast<u32*>(workspace + s.claimed_offset) : nullptr;
  HopperArguments hopper{{}, {}, args, claimed, int(s.box_keys), u32(s.section)};
  // No map can be made of an empty tensor, and none is then used.
  if (s.longest_k > 0 && !(map_heads(p, args.k, p.head_dim, s.box_keys, &hopper.k_map) &&
                           map_heads(p, args.v, p.v_dim, s.box_keys, &hopper.v_map))) {
    return false;
  }
  if (((args.work && p.batch > kFewSequences) || claimed) &&
      !queue.launch(kSchedule, {1, kScheduleThreads, kScheduleSharedBytes}, hopper)) {
    return false;
  }
  const bool is_shared = s.shared_kv_bytes && shares_kv(args);
  return queue.launch(is_shared ? kSharedKv : kMain,
                      {s.blocks, s.threads, is_shared ? s.shared_kv_bytes : s.shared_bytes},
                      hopper);
}

bool launch(const Problem& p, const Settings& s, void* const* tensors, char* workspace,
            const Queue& queue) {
  if (s.items == 0) return true;
  const Arguments args = arguments_of(p, s, tensors, workspace);
  if (s.cluster) return queue.launch(kMain, {s.blocks, s.threads, s.shared_bytes, s.cluster}, args);
  return (s.box_keys ? launch_hopper(p, s, args, workspace, queue)
                     : launch_portable(s, args, queue)) &&
         (!args.partials || launch_items(kCombine, kCombineThreads, 0, args, queue));
}

}  // namespace
}  // namespace kdx
