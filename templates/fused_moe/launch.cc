// Turns a planned fused_moe into launches: the sort, the products, and the sum over each token's
// experts. The Problem and Settings structs, and the enums of tensors and kernels, are generated
// from kerndex/ops/fused_moe.
#include <string.h>

#include "fused_moe/arguments.h"
#include "queue.h"

namespace kdx {
namespace {

using namespace moe;

// A range of H.
struct Columns {
  i64 first, count;
};

class Launches {
 public:
  Launches(const Problem& p, const Settings& s, void* const* tensors, char* workspace,
           const Queue& queue)
      : p_(p), s_(s), tensors_(tensors), workspace_(workspace), queue_(queue) {}

  bool sort() const {
    const u32 pairs = p_.tokens * p_.topk;
    const Strided map = tensor(kExpertMap);
    const SortArguments args{tensor(kTopkIds),
                             tensor(kTopkWeights),
                             tensor(kAScale),
                             tensor(kExpertMask),
                             map,
                             routing(),
                             at<u32>(s_.counts_offset),
                             Divisor::of(p_.topk),
                             pairs,
                             ceil_div<u32>(pairs, s_.sort_blocks),
                             u32(s_.sort_blocks),
                             u32(map.data ? p_.local_experts : p_.experts),
                             u32(p_.local_experts),
                             u32(p_.experts),
                             bool(p_.apply_router_weight_on_input)};
    const Grid grid{s_.sort_blocks, kHelperThreads, sizeof(SortShared)};
    return (s_.sort_blocks == 1 || queue_.launch(kCount, grid, args)) &&
           queue_.launch(kSort, grid, args);
  }

  bool up() const {
    Arguments args = arguments({0, p_.hidden});
    if (p_.g_order_type) {
      u32* own_rows = at<u32>(s_.own_rows_offset);
      if (!gather(tensor(kX), kGOrder, p_.hidden, p_.hidden, own_rows)) return false;
      args.up.rows = {at<void>(s_.gathered_offset), {p_.hidden, 1, 0}, DataType(p_.x_type)};
      args.routing.tokens = own_rows;
    }
    return product(kMain, {s_.up_blocks, s_.up_threads, s_.up_shared_bytes, s_.cluster}, args) &&
           (!p_.d_order_type ||
            gather(y_at(s_.y_offset), kDOrder, p_.intermediate, s_.y_pitch, nullptr)) &&
           (!s_.quantize_blocks ||
            queue_.launch(kQuantize, {s_.quantize_blocks, kHelperThreads, s_.helper_shared_bytes},
                          QuantizeArguments{args, u32(s_.quantize_blocks)}));
  }

  bool down(Columns columns) const {
    const Grid grid{down_blocks(columns), s_.down_threads, s_.down_shared_bytes, s_.cluster};
    return !s_.down_blocks || product(kDown, grid, arguments(columns));
  }

  // Unless the pairs are `sorted`, kCombine writes zeros.
  bool over_output(Kernel kernel, bool sorted, Columns columns) const {
    const i64 blocks_per_token = ceil_div<i64>(columns.count, s_.combine_columns);
    const i64 terms_per_token = !sorted || p_.intermediate == 0 ? 0 : s_.atomic ? 1 : p_.topk;
    const i64 token_groups = ceil_div<i64>(p_.tokens, 1 << s_.token_shift);
    // L2 discards whole lines, which must not reach into another token's terms.
    const bool discards = s_.discards_terms && reinterpret_cast<u64>(workspace_) % kLineBytes == 0;
    return queue_.launch(
        kernel, {token_groups * blocks_per_token, kHelperThreads, s_.helper_shared_bytes},
        CombineArguments{at<float>(s_.terms_offset), routing().rows,
                         sorted && p_.expert_mask_type ? routing().totals : nullptr, s_.terms_pitch,
                         s_.slice_stride, from(kOut, columns.first), int(columns.count),
                         int(terms_per_token), int(s_.slices), Divisor::of(blocks_per_token),
                         from(kDBias, columns.first), routing().routes, int(sorted * p_.topk),
                         u32(p_.tokens), u32(s_.token_shift), discards});
  }

 private:
  i64 down_column_tiles(Columns columns) const {
    return ceil_div<i64>(columns.count, s_.down_tile_columns) * s_.k_batch;
  }
  // No more than the most items that the pass can have.
  i64 down_blocks(Columns columns) const {
    return least<i64>(s_.down_blocks, s_.row_tiles * down_column_tiles(columns) * s_.cluster);
  }

  bool gather(const Strided& source, Tensor order, i64 k, i64 pitch, u32* own_rows) const {
    return queue_.launch(kGather, {s_.row_tiles, kHelperThreads, 0},
                         GatherArguments{routing(), source, tensor(order),
                                         at<u16>(s_.gathered_offset), pitch, u32(k), own_rows});
  }

  Strided y_at(i64 offset) const {
    return {at<void>(offset), {s_.y_pitch, 1, 0}, DataType(p_.x_type)};
  }

  Arguments arguments(Columns columns) const {
    const Strided y = y_at(p_.d_order_type ? s_.gathered_offset : s_.y_offset);
    const Strided y_scales{
        at<void>(s_.y_scales_offset), {s_.y_scales_pitch, s_.y_scales_step, 0}, DataType::kF32};
    const i64 first_scale = columns.first / s_.lines_per_scale;
    const int column_rows = 1 + p_.interleaved, part_rows = p_.interleaved ? 1 : p_.intermediate;
    // From [expert, row of g] to [expert, column, gate or up].
    const auto by_part = [](Strided own, i64 column, i64 part) {
      own.strides[2] = own.strides[1] * part, own.strides[1] *= column;
      return own;
    };
    const Strided g_scale = p_.block_scales ? tensor(kGScale)
                            : p_.g_scale_by_projection
                                ? by_part(tensor(kGScale), 0, 1)
                                : by_part(tensor(kGScale), column_rows, part_rows);
    // Hopper's kernels skip the rows' factors unless the rows have scales.
    const Strided x_scale = p_.apply_router_weight_on_input && !p_.block_scales
                                ? Strided{routing().x_factors, {1, 0, 0}, DataType::kF32}
                                : tensor(kAScale);
    return {routing(),
            {tensor(kX), tensor(kG), x_scale, g_scale, int(p_.intermediate), int(p_.hidden),
             Divisor::of(s_.up_column_tiles), u32(s_.up_blocks), at<void>(s_.u_offset), s_.y_pitch,
             column_rows, part_rows},
            {y, from(kD, columns.first), y_scales, from(kDScale, first_scale), int(columns.count),
             int(p_.intermediate), Divisor::of(down_column_tiles(columns)),
             u32(down_blocks(columns)), at<void>(s_.terms_offset), s_.terms_pitch, 1, 0},
            tensor(kYSmoothScale),
            Activation(p_.activation),
            s_.slice_stride,
            by_part(tensor(kGBias), column_rows, part_rows),
            packing(p_.group_size, p_.intermediate * (2 - p_.gate_only)),
            packing(p_.d_group_size, p_.hidden)};
  }

  // Packed rows are shuffled if they come in whole groups of 16.
  static pipeline::Packing packing(i64 group_size, i64 rows) {
    return pipeline::Packing::of(group_size, rows % 16 == 0);
  }

  // A tensor from that index of its second axis on.
  Strided from(Tensor which, i64 first) const {
    Strided part = tensor(which);
    if (part.data) {
      part.data = static_cast<const char*>(part.data) +
                  part.index(0, first) * kTypeBits[int(part.type)] / 8;
    }
    return part;
  }

  template <class T>
  T* at(i64 offset) const {
    return reinterpret_cast<T*>(workspace_ + offset);
  }

  Strided tensor(Tensor which) const {
    const auto strided = [&](i64 type, i64 first, i64 second, i64 third = 0) {
      return Strided{type ? tensors_[which] : nullptr, {first, second, third}, DataType(type)};
    };
    if (which == kExpertMap) return strided(p_.expert_map_type, p_.expert_map_first_stride, 0);
    if (which == kGBias)
      return strided(p_.g_bias_type, p_.g_bias_first_stride, p_.g_bias_second_stride);
    if (which == kDBias)
      return strided(p_.d_bias_type, p_.d_bias_first_stride, p_.d_bias_second_stride);
    if (which == kGOrder)
      return strided(p_.g_order_type, p_.g_order_first_stride, p_.g_order_second_stride);
    if (which == kDOrder)
      return strided(p_.d_order_type, p_.d_order_first_stride, p_.d_order_second_stride);
    // From x to out, each tensor has four fields: its type and three strides.
    int64_t fields[4];
    memcpy(fields,
           reinterpret_cast<const char*>(&p_) + __builtin_offsetof(Problem, x_type) +
               which * sizeof fields,
           sizeof fields);
    return strided(fields[0], fields[1], fields[2], fields[3]);
  }

  Routing routing() const {
    const i64 pairs = p_.tokens * p_.topk;
    u32* by_row = at<u32>(s_.rows_offset);
    return {at<Totals>(0),
            at<Band>(sizeof(Band)),
            by_row,
            reinterpret_cast<float*>(by_row + pairs),
            reinterpret_cast<float*>(by_row + 2 * pairs),
            reinterpret_cast<int*>(by_row + 3 * pairs),
            reinterpret_cast<Route*>(by_row + 4 * pairs)};
  }

  bool product(Kernel kernel, const Grid& grid, const Arguments& args) const {
    if (!s_.tma_element_bits) return queue_.launch(kernel, grid, args);
    const Product& own = kernel == kMain ? args.up : args.down;
    const i64 rows = own.n * (kernel == kMain && !p_.gate_only ? 2 : 1);
    const i64 weight_bits = kTypeBits[int(own.weights.type)];
    BoxedTensor weights{own.weights.data,
                        weight_bits,
                        {own.k, rows, p_.local_experts},
                        {own.weights.strides[1], own.weights.strides[0]},
                        {128 * 8 / weight_bits, 64}};
    HopperArguments hopper{{}, {}, args, {}, Divisor::of(s_.k_batch), s_.pass_columns < p_.hidden};
    if (kernel == kMain) {
      hopper.choices = {tensor(kTopkIds), Divisor::of(p_.topk), u32(s_.prefetched_pairs),
                        u32(p_.local_experts)};
    }
    const BoxedTensor y{own.rows.data,
                        s_.tma_element_bits,
                        {own.k, p_.tokens * p_.topk, 1},
                        {s_.y_pitch, 0},
                        {128 * 8 / s_.tma_element_bits, s_.y_box_rows}};
    if (kernel == kDown && !driver::map_tensor(y, &hopper.rows_map)) return false;
    if (kernel == kMain && s_.gathers_by_tma) {
      const i64 lines = p_.tokens * (p_.g_order_type ? p_.topk : 1);
      const BoxedTensor x{own.rows.data,
                          s_.tma_element_bits,
                          {own.k, lines, 1},
                          {own.rows.strides[0], 0},
                          {y.box[0], 1}};
      if (!driver::map_tensor(x, &hopper.rows_map)) return false;
    }
    if (p_.packed) return queue_.launch(kernel, grid, hopper);
    if (kernel == kMain && s_.turn_rows) {
      weights.turn_rows = s_.turn_rows;
      weights.second_offset = own.weights.index(0, own.part_rows);
      weights.strides[0] *= own.column_rows;
    } else if (kernel == kMain && s_.maps_each_part) {
      weights.extents[1] = own.n;
      weights.strides[0] *= own.column_rows;
      BoxedTensor up = weights;
      up.data = static_cast<const char*>(weights.data) +
                own.weights.index(0, own.part_rows) * weight_bits / 8;
      if (!driver::map_tensor(up, &hopper.rows_map)) return false;
    }
    return driver::map_tensor(weights, &hopper.weights_map) && queue_.launch(kernel, grid, hopper);
  }

  const Problem& p_;
  const Settings& s_;
  void* const* tensors_;
  char* workspace_;
  const Queue& queue_;
};

bool launch(const Problem& p, const Settings& s, void* const* tensors, char* workspace,
            const Queue& queue) {
  if (p.tokens == 0 || p.hidden == 0) return true;
  const Launches launches(p, s, tensors, workspace, queue);
  const Columns all{0, p.hidden};
  if (p.topk == 0 || p.experts == 0 || p.local_experts == 0 ||
      (p.intermediate == 0 && !p.d_bias_type))
    return launches.over_output(kCombine, false, all);
  if (p.intermediate == 0) return launches.sort() && launches.over_output(kCombine, true, all);
  if ((s.atomic && !launches.over_output(kClear, false, all)) || !launches.sort() || !launches.up())
    return false;
  // Each pass reuses the terms' workspace. By now x has been read, so out may be x.
  for (i64 first = 0; first < p.hidden; first += s.pass_columns) {
    const Columns pass{first, least<i64>(s.pass_columns, p.hidden - first)};
    if (!launches.down(pass) || !launches.over_output(kCombine, true, pass)) return false;
  }
  return true;
}

}  // namespace
}  // namespace kdx
