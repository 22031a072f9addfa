"""The reference, and the problems on which `kerndex verify` holds a grouped instance to it."""

from collections.abc import Iterator, Mapping

import numpy as np

from kerndex.dtypes import Array
from kerndex.ops.base import Case, Expected
from kerndex.ops.gemm import checking as gemm
from kerndex.ops.gemm.config import DS
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.ops.grouped_gemm.problem import GroupedGemm
from kerndex.signature import replace


def structure(problem: GroupedGemm) -> dict[str, Array]:
    """Any packed weights of `problem`, and offsets that split its rows at random."""
    members = [gemm.structure(member) for member in problem.members]
    if not problem.has_offsets:
        return {f"{x}[{at}]": own[x][0] for at, own in enumerate(members) for x in own}
    counts = np.random.default_rng(0).multinomial(
        problem.members[0].m, [1 / problem.groups] * problem.groups
    )
    layouts = problem.layouts()
    whole = {x: own if len(layouts[x].shape) == 3 else own[0] for x, own in members[0].items()}
    return whole | {"offsets": counts.cumsum().astype(np.int32)}


def reference(problem: GroupedGemm, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    """The outputs of `problem` with their tolerances, from its `inputs` in float64."""
    if not problem.has_offsets:
        outputs = {}
        for index, member in enumerate(problem.members):
            suffix = f"[{index}]"
            own = {
                name.removesuffix(suffix): value
                for name, value in inputs.items()
                if name.endswith(suffix)
            }
            outputs["out" + suffix] = gemm.reference(member, own)["out"]
        return outputs

    member = problem.members[0]
    ends = np.maximum.accumulate(inputs["offsets"].clip(0, member.m)).astype(int)
    values, tolerances = np.full((2, *member.layouts()["out"].shape[1:]), np.nan)
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        own = {name: value[group] if value.ndim == 3 else value for name, value in inputs.items()}
        own |= {
            name: own[name][rows]
            for name in ("a", "a_scale", *DS)
            if name in own and len(own[name]) == member.m
        }
        values[rows], tolerances[rows] = gemm.reference(member, own)["out"]
    return {"out": Expected(values, tolerances)}


def _invalid_offsets(name: str, tensor: Array) -> None:
    if name == "offsets":
        tensor[:] = [-5, tensor[1], 1, tensor[3], 2**31 - 1, -(2**31)]


def cases(c: GroupedGemmConfig) -> Iterator[Case[GroupedGemm]]:
    """The problems on which `kerndex verify` runs an instance with the config `c`."""

    def as_lists(k_batch: int, *shapes: tuple[int, int, int]) -> GroupedGemm:
        members = (
            gemm.tiled_problem(
                c,
                tiles,
                tail,
                k_batch,
                group_size=64 * c.packed,
                shuffled=c.is_wgmma,
                bias=True,
                activation="gelu",
                a_scale="row",
                b_scale="column",
            )
            for tail, tiles in enumerate(shapes, 1)
        )
        return GroupedGemm.of([gemm.strided(c, member, irregular=True) for member in members])

    deep = c.stages * c.wave_groups + 2
    uneven = [(0, 1, 1), (2, 1, 1), (1, 0, 2), (1, 1, 0), (1, 2, deep), (1, 1, 1), (0, 0, 0)]
    yield Case("uneven and empty groups", as_lists(1, *uneven), compute_units=2)
    yield Case("groups with split K", as_lists(3, (1, 2, 4), (1, 1, 0), (2, 1, 1)), k_batch=3)
    if not c.pads("m") or (c.layouts[0] == "c" and c.vector.a > 1):
        return

    def with_offsets(k_batch: int, tiles: tuple[int, int, int], scales: str) -> GroupedGemm:
        member = gemm.strided(
            c,
            gemm.tiled_problem(
                c,
                tiles,
                3,
                k_batch,
                batch=6,
                bias="f32",
                activation="relu",
                a_scale_dtype=scales,
                b_scale_dtype=scales,
                a_scale="row",
                b_scale="column",
            ),
        )
        strides = {
            name: (0, *side.strides[1:])
            for name, side in member.sides().items()
            if name in ("a_scale", *DS)
        }
        return GroupedGemm.of(
            [replace(member, stride_a=0, stride_c=0, strides=strides | {"bias": (member.n, 0, 1)})],
            2,
        )

    yield Case("offsets", with_offsets(1, (3, 2, 2), "f32"), compute_units=4)
    yield Case(
        "offsets that decrease and overrun, with split K",
        with_offsets(2, (4, 1, 2), "bf16"),
        k_batch=2,
        adjust=_invalid_offsets,
    )
