// A strided tensor as a kernel's argument. Strides are in elements, and 0 along an extent of 1.
#pragma once

#include "tile/types.h"

namespace kdx {

template <class Element, int kRank, bool kLastIsDense>
struct TensorView {
  Element* data;
  i64 strides[kRank];

  // x(i, j) is that element. Indices that are left out at the end are 0.
  template <class... Index>
  KDX_DEVICE Element& operator()(Index... index) const {
    static_assert(sizeof...(index) <= kRank, "more indices than the tensor has axes");
    i64 offset = 0;
    int axis = 0;
    ((offset += i64(index) * (kLastIsDense && axis == kRank - 1 ? 1 : strides[axis]), ++axis), ...);
    return data[offset];
  }
};

// A tensor whose type is known only at run time.
template <class Void, int kRank>
struct AnyView {
  Void* data;
  alignas(8) DataType type;
  i64 strides[kRank];
};

KDX_DEVICE const int32* index_address(const AnyView<const void, 1>& tensor, i64 at) {
  const int words = tensor.type == DataType::kInt64 ? 2 : 1;
  return static_cast<const int32*>(tensor.data) + at * tensor.strides[0] * words;
}

// An element of a tensor of int32 or int64. It is two loads and no branch, so that other loads can
// be issued behind them.
KDX_DEVICE i64 load_index(const AnyView<const void, 1>& tensor, i64 at) {
  const int wide = tensor.type == DataType::kInt64;
  const int32* words = index_address(tensor, at);
  const int32 low = words[0], high = words[wide];
  return i64(u64(u32(high >> (wide ? 0 : 31))) << 32 | u32(low));
}

}  // namespace kdx
