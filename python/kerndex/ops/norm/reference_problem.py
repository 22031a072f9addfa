"""The small problem whose tensors, repeated, make those of a large one."""

from kerndex.ops.norm.problem import RmsNorm2d
from kerndex.signature import replace

# Primes, so that an index that is off by some tiles meets other values.
_ROWS, _GROUPS = 31, 3


def reference_problem(problem: RmsNorm2d) -> RmsNorm2d:
    groups = min(problem.groups, _GROUPS)
    return replace(problem, m=groups * min(problem.m // problem.groups, _ROWS), groups=groups)
