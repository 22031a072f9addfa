// Reads the small tensors. Each has the type that the instance declares, or with kNone its own.
#pragma once

#include "fused_moe/arguments.h"
#include "tile/numeric.h"

namespace kdx::moe {

template <DataType kDeclared>
KDX_DEVICE DataType type_of(const Strided& tensor) {
  return kDeclared == DataType::kNone ? tensor.type : kDeclared;
}

// A factor, which is 1 where the call has none. It can be loaded long before it is looked at.
template <DataType kDeclared>
struct Factor {
  u32 bits;

  static KDX_DEVICE Factor load(const Strided& tensor, i64 a, i64 b = 0, i64 c = 0) {
    return {tensor.data ? load_bits(tensor.data, tensor.index(a, b, c), type_of<kDeclared>(tensor))
                        : 0};
  }
  KDX_DEVICE float value(const Strided& tensor) const {
    return tensor.data ? widen_bits(bits, type_of<kDeclared>(tensor)) : 1.0f;
  }
};

template <DataType kDeclared>
KDX_DEVICE float factor(const Strided& tensor, i64 a, i64 b = 0, i64 c = 0) {
  return Factor<kDeclared>::load(tensor, a, b, c).value(tensor);
}

template <DataType kDeclared = DataType::kNone>
KDX_DEVICE i64 integer(const Strided& tensor, i64 a, i64 b = 0) {
  const DataType type = type_of<kDeclared>(tensor);
  const i64 index = tensor.index(a, b);
  if (type == DataType::kInt64) return static_cast<const i64*>(tensor.data)[index];
  if (type == DataType::kInt32) return static_cast<const int32*>(tensor.data)[index];
  return static_cast<const int8*>(tensor.data)[index];
}

template <class I>
KDX_DEVICE Activation activation_of(const Arguments& args) {
  return I::kAnyActivation ? args.activation : I::kActivation;
}

}  // namespace kdx::moe
