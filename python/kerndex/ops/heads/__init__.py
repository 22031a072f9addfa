"""What comes between a token's projections and attention: rope, cache_append, and both at once."""

from kerndex.ops.heads.cache_append import CacheAppendOp
from kerndex.ops.heads.norm_rope_append import NormRopeAppendOp
from kerndex.ops.heads.rope import RopeOp

OPS = (RopeOp(), CacheAppendOp(), NormRopeAppendOp())
