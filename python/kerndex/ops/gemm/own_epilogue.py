"""An epilogue functor that a project adds to gemm and grouped_gemm."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.keys import Choice, keys_of
from kerndex.ops.base import DEFINITIONS, Array
from kerndex.ops.gemm.config import DS, GemmConfig
from kerndex.ops.gemm.functors import ALIASES, FUNCTORS, NAMES, WITHOUT_DS, names_of

_DEFINITION = """\
#include "pipeline/functors.h"
static_assert({given} == {needed}, "the epilogue {name} takes {needed} Ds, not {given}");
namespace kdx::pipeline {{
struct {struct} {{
  static KDX_DEVICE float apply(float x, const float* ds, int, Scalars scalars) {{
    const float alpha = scalars.alpha, beta = scalars.beta;
    {device}
  }}
}};
}}  // namespace kdx::pipeline
"""


@dataclass(frozen=True)
class Epilogue:
    """One function, twice: `device` is its body in C++, and `reference` is it in NumPy.

    Both see x, the scaled sum; ds, that element of each of the `ds` D tensors; alpha and beta.
    """

    name: str
    device: str
    reference: Callable[[Array, Sequence[Array], float, float], Any]
    ds: int = 0

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", self.name):
            raise ArgumentError(f"an epilogue's name is like gated_sum, not {self.name!r}")
        if not 0 <= self.ds <= len(DS):
            raise ArgumentError(f"an epilogue takes 0 to {len(DS)} Ds, not {self.ds}")

    def install(self) -> None:
        choice: Any = keys_of(GemmConfig)["epilogue"].kind
        taken = {*NAMES, *choice.values}
        if taken & names_of(self.name).keys() or self.name.partition("_")[0] in ALIASES:
            raise ArgumentError(f"the name {self.name} is taken by another functor")
        FUNCTORS[self.name] = self.reference
        NAMES.update(names_of(self.name))
        WITHOUT_DS.extend([self.name] * (not self.ds))
        DEFINITIONS["epilogue", self.name] = self._definition
        Choice.__init__(choice, choice.what, (*choice.values, self.name), choice._spellings)

    def _definition(self, config: GemmConfig) -> str:
        return _DEFINITION.format(
            name=self.name,
            struct=self.name.title().replace("_", ""),
            device=self.device,
            needed=self.ds,
            given=len(config.d_tensors),
        )
