"""What checking a matrix product needs: error bounds, and the sizes of a small problem."""

# Relative to the sum of the products' magnitudes. Tensor cores truncate as they add, so this is
# several f32 roundings; it is still thousands of times less than one dropped product.
SUM_ERROR = 2.0**-20
# Hopper's tensor cores keep about 14 bits of a sum of fp8 products.
_FP8_SUM_ERROR = 2.0**-12


def sum_error(dtype: str) -> float:
    """How far a sum of products of `dtype` may be off, relative to their magnitudes' sum."""
    return _FP8_SUM_ERROR if dtype in ("fp8", "bf8") else SUM_ERROR


# The extents of the small problem that tuning repeats to check a large one. They are primes, so
# that an index that is off by some tiles, waves or lanes meets other values.
ROWS, COLUMNS, MATRICES = 31, 37, 3
