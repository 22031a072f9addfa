"""An epilogue functor that a project adds to gemm and grouped_gemm."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kerndex.dtypes import Array
from kerndex.errors import ArgumentError
from kerndex.pipeline.functors import MAX_DS, FunctorKind


@dataclass(frozen=True)
class Epilogue:
    """An elementwise function that manifests and calls can use by its `name`.

    It is written twice: `device` is its body in C++, and `reference` is the same in NumPy. Both see
    x, the scaled sum; ds, that element of each D tensor; and the call's alpha and beta. `ds` is how
    many D tensors it takes.
    """

    name: str
    device: str
    reference: Callable[[Array, Sequence[Array], float, float], Any]
    ds: int = 0

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", self.name):
            raise ArgumentError(f"an epilogue's name is like gated_sum, not {self.name!r}")
        if not 0 <= self.ds <= MAX_DS:
            raise ArgumentError(f"an epilogue takes 0 to {MAX_DS} Ds, not {self.ds}")

    @property
    def kind(self) -> FunctorKind:
        """Its entry in the registry of functors."""
        return FunctorKind(self.name, self.reference, self.ds, ("alpha", "beta"), self.device)
