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

}  // namespace kdx
