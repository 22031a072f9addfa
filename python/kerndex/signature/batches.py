"""Matrices with any leading dimensions, as numpy.matmul takes them, on kernels with one batch.

The leading dimensions broadcast, and merge wherever every tensor's strides allow. If the weights
have none, they become more rows, so that the weights are read once. Otherwise the largest merged
dimension is the batch, and the kernel is launched once for each index of any others.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product, zip_longest
from types import SimpleNamespace
from typing import Any

from kerndex.dtypes import bytes_of
from kerndex.limits import MAX_EXTENT
from kerndex.signature.inference import Inference, fit, merged_axes
from kerndex.signature.layout import Layout, alignment
from kerndex.signature.shapes import Shape
from kerndex.signature.tensors import Tensor

# A merged dimension: its extent, and each tensor's stride along it.
Run = tuple[int, dict[str, int]]


def _is_one(extent: Any) -> bool:
    """To compare one of PyTorch's symbols would fix its value."""
    return type(extent) is int and extent == 1


class BatchInference(Inference):
    """For a Problem with `batch_into`. Each of its tensors is [batch?, rows, columns]."""

    def __init__(self, signature: Any, tensors: Mapping[str, Layout], options: Sequence[Any]):
        required = (own.shape for x, own in tensors.items() if signature.tensors[x].is_required)
        aligned = zip_longest(*(shape[-3::-1] for shape in required), fillvalue=1)
        self._batch = tuple(next((x for x in own if not _is_one(x)), 1) for own in aligned)[::-1]
        # The dimensions that the launches go through.
        self._outer: list[Run] = []
        super().__init__(signature, tensors, options)
        self._rows = signature.problem.batch_into
        self._given_rows = self.values[self._rows]
        self.values["batch_shape"] = self._batch

    def offsets(self) -> list[dict[str, int]]:
        """For each launch, how many elements into each tensor it starts."""
        self.problem()
        return [
            {
                name: sum(at * own[name] for at, (_, own) in zip(index, self._outer, strict=True))
                for name in (self._outer[0][1] if index else ())
            }
            for index in product(*(range(extent) for extent, _ in self._outer))
        ]

    def _read_extents(self, tensor: Tensor, shape: tuple[int, ...]) -> None:
        super()._read_extents(tensor, shape[-2:])

    def _as_given(self, declared: Shape, shape: Sequence[int]) -> tuple[int, ...]:
        rows = () if self._rows in self.left_out else (self._given_rows,)
        return (
            *self._batch,
            *(rows if declared.axes[1].text == self._rows else shape[1:2]),
            shape[2],
        )

    def _as_declared(self, tensors: dict[str, Layout]) -> dict[str, Layout]:
        if self._rows not in self.left_out and all(len(x.shape) < 3 for x in tensors.values()):
            return tensors
        whole = {name: self._broadcast(self.declared[name], own) for name, own in tensors.items()}
        runs = list(merged_axes(self._batch, whole))
        if len(runs) == 1 and self._joins_rows(runs[0], tensors, whole):
            return self._with_rows(runs[0], whole)
        if len(runs) > 1:
            # Each launch writes a part of the outputs, so those still to be made count too.
            for name, blank in self.blanks().items():
                dense = Layout(blank.dtype, blank.shape, blank.strides)
                self.given = {name: dense, **self.given}
                whole.setdefault(name, self._broadcast(self.declared[name], dense))
            runs = sorted(merged_axes(self._batch, whole), key=lambda run: run[0])
        *self._outer, (self.values["batch"], steps) = runs or [(1, dict.fromkeys(whole, 0))]
        return {
            name: Layout(
                dtype,
                (self.values["batch"], *shape[-2:]),
                (steps[name], *strides[-2:]),
                self._alignment(name, dtype, aligned),
            )
            for name, (dtype, shape, strides, aligned) in whole.items()
        }

    def _alignment(self, name: str, dtype: str, aligned: int) -> int:
        """That of the worst place at which a launch starts."""
        steps = (bytes_of(abs(strides[name]), dtype) for _, strides in self._outer)
        return alignment(name, math.gcd(aligned, *steps))

    def _broadcast(self, tensor: Tensor, layout: Layout) -> Layout:
        """With all of the call's leading dimensions. Raises ArgumentError for a wrong shape."""
        p = SimpleNamespace(**{own.name: own.usual for own in self.signature.options} | self.values)
        if tensor.is_written:
            if layout.shape != self._as_given(tensor.shape, tensor.shape.of(p)):
                raise self._misfit(tensor, p)
            if self._rows in self.left_out:
                layout = layout.unsqueezed(len(self._batch))
        rank = len(self._batch) + 2
        while len(layout.shape) < rank:
            layout = layout.unsqueezed(0)
        while len(layout.shape) > rank and layout.shape[0] == 1:
            layout = layout.first()
        leading, matrix = layout.shape[:-2], Layout("", layout.shape[-2:], layout.strides[-2:])
        if (
            len(leading) > len(self._batch)
            or any(own not in (1, each) for own, each in zip(leading, self._batch, strict=True))
            or not any(fit(tensor, form, form.of(p), matrix) for form in tensor.shapes.values())
        ):
            raise self._misfit(tensor, p)
        steps = (step * (own != 1) for own, step in zip(leading, layout.strides, strict=False))
        return layout._replace(
            shape=(*self._batch, *matrix.shape), strides=(*steps, *matrix.strides)
        )

    def _has_rows(self, name: str) -> bool:
        return any(self._rows in own.names for own in self.declared[name].shapes.values())

    def _joins_rows(
        self, run: Run, tensors: Mapping[str, Layout], whole: Mapping[str, Layout]
    ) -> bool:
        def allows(name: str) -> bool:
            _, shape, (*_, down, across), _ = whole[name]
            if not self._has_rows(name):
                return math.prod(tensors[name].shape[:-2]) == 1
            # More rows must not change a matrix's layout.
            if self.declared[name].column_major and shape[-1] > 1 and abs(across) > 1:
                return False
            rows = self._given_rows
            return rows == 1 or 0 in shape or run[1][name] == down * rows * (shape[-2] != 1)

        return 0 < run[0] * self._given_rows <= MAX_EXTENT and all(map(allows, whole))

    def _with_rows(self, run: Run, whole: Mapping[str, Layout]) -> dict[str, Layout]:
        rows = self.values[self._rows] = run[0] * self._given_rows

        def joined(name: str, layout: Layout) -> Layout:
            shape, strides = layout.shape[-2:], layout.strides[-2:]
            if self._has_rows(name) and (shape != (1, 1) or run[1][name]):
                down = run[1][name] if shape[0] == 1 else strides[0]
                shape, strides = (rows, shape[1]), (down, strides[1])
            return layout._replace(shape=shape, strides=strides)

        return {name: joined(name, own) for name, own in whole.items()}
