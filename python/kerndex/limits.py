"""The limits on a tensor's extents, strides and accesses, which hold for every op."""

# The widest global access, and so the most alignment that any instance asks for.
VECTOR_BYTES = 16
# Kernels index in 32 bits, and round an extent up to a tile first.
MAX_EXTENT = 2**31 - 2**21
# Formulas compute in doubles, which hold a stride times an element's size exactly.
MAX_STRIDE = 2**48
# A number that a call passes must be smaller than this, so that an f32 holds it.
LARGEST_F32 = 3.4e38
# What the 32-bit offsets of a buffer load reach, less room for the length of a row.
WINDOW_BYTES = 2**31 - 2**16
# A TMA tensor map holds a stride in 40 bits of bytes, and an element has up to 4 bytes.
TMA_STRIDE = 2**38
