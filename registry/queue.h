// What an op's launcher may ask of the device, and what each driver under drivers/ provides.
#pragma once

#include "table.h"
#include "tile/tensor_map.h"

namespace kdx {

// Records the message for kdx_last_error, and returns false.
bool fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

struct Grid {
  int64_t blocks, threads, shared_bytes;
  int64_t cluster = 1;
  // Whether the blocks may start before the kernel ahead of them has ended (PDL).
  bool starts_early = true;
};

// A batch of matrices for TMA, innermost dimension first. A box's rows are 32, 64 or 128 bytes,
// and are swizzled over their whole length.
struct BoxedTensor {
  const void* data;
  int64_t element_bits;
  int64_t extents[3];
  int64_t strides[2];  // of the outer two dimensions, in elements
  int64_t box[2];
  // Unless turn_rows is 0, the rows are those of two matrices, which take turns of so many. Both
  // have the strides above, and the second starts so many elements after the first.
  int64_t turn_rows = 0, second_offset = 0;
  // Unless 0, the map has a fourth dimension: so many such batches. Not with turn_rows.
  int64_t batches = 0, batches_stride = 0;
};

namespace driver {

bool open();
// Makes the device current for this thread. `previous` is for leave().
bool enter(int device, intptr_t* previous);
void leave(intptr_t previous);
// Loads the instance on the current device, and fills in a handle for each of its kernels.
bool load(const Instance& instance, void** kernels);
bool launch(void* kernel, const Grid& grid, const void* arguments, void* stream);
bool map_tensor(const BoxedTensor& tensor, TensorMap* map);

}  // namespace driver

class Queue {
 public:
  Queue(void* const* kernels, void* stream, const int64_t* parts)
      : kernels_(kernels), stream_(stream), parts_(parts) {}

  // The problem's parts, as an array of the op's Problem.
  const int64_t* parts() const { return parts_; }

  // Every kernel takes one struct.
  template <class Arguments>
  bool launch(int kernel, const Grid& grid, const Arguments& arguments) const {
    // The drivers take 32 bits, and would run part of a larger grid.
    if (grid.blocks > INT32_MAX) return fail("%lld blocks are too many", (long long)grid.blocks);
    return driver::launch(kernels_[kernel], grid, &arguments, stream_);
  }

 private:
  void* const* kernels_;
  void* stream_;
  const int64_t* parts_;
};

}  // namespace kdx
