"""Which problems a norm instance accepts."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Run
from kerndex.dtypes import dtype_code
from kerndex.formula import Rule
from kerndex.ops.norm.config import ALWAYS, ANY, NEVER, OPTIONAL, RmsNormConfig
from kerndex.ops.norm.cost import blocks
from kerndex.ops.norm.problem import ALL_MATRICES, WEIGHTS
from kerndex.pipeline.access import dtype_rule, vector_rules
from kerndex.pipeline.launch import extent_rule, grid_rule


def rules(c: RmsNormConfig, p: Any, run: Run) -> Iterator[Rule]:
    """What the instance `c` asks of the problem's fields `p`, and of the `run`."""
    tensors = declared_tensors(c)
    yield from _signature(c, p, tensors)
    if not c.pad_n:
        yield Rule(
            "padding",
            (p.n % c.tile.n == 0) & (p.n > 0),
            f"N = {p.n} is not a positive multiple of the tile's {c.tile.n}, and it has pad_n: "
            "false",
        )
    yield from _access(c, p, tensors)
    if not c.two_pass:
        # The columns beside an unaligned row's vectors are held apart from them.
        most = c.tile.n * c.cluster.n + (c.vector - 1) * c.unaligned
        yield Rule(
            "limit",
            p.n <= most,
            f"N = {p.n} is more than the {most} columns that it holds, and it has two_pass: false",
        )
    yield extent_rule(p.m, p.n)
    yield Rule("limit", run.k_batch == 1, f"k_batch is {run.k_batch}, and norms have no K to split")
    yield grid_rule(c.target, blocks(c, p), c.threads)


def declared_tensors(c: RmsNormConfig) -> dict[str, tuple[str, str]]:
    """Each tensor's type, and whether the instance `c` takes it never, always or optionally."""
    types, uses = c.dtypes, c.uses
    dynamic = ALWAYS if c.quantized else NEVER
    tensors = {
        "x": (types.x, ALWAYS),
        "out": (types.y, ALWAYS),
        "y_scale_out": (types.y_scale, OPTIONAL if c.quant_options else dynamic),
        "scale": (ANY, OPTIONAL if c.quant_options else NEVER),
        "unquantized_out": (types.x, OPTIONAL if c.quant_options else NEVER),
        "gamma": (types.gamma, OPTIONAL),
        "x_bias": (types.x_bias, uses["x_bias"]),
        "residual": (c.residual_dtype, uses["residual"]),
        "residual_out": (c.residual_dtype, uses["residual_out"]),
        "smooth_scale": (types.smooth_scale, uses["smooth_scale"]),
        "inv_std_out": (types.inv_std, uses["statistics"]),
    }
    if c.centered:
        tensors |= {"beta": (types.beta, OPTIONAL), "mean_out": (types.mean, uses["statistics"])}
    return tensors


def _signature(c: RmsNormConfig, p: Any, tensors: dict[str, tuple[str, str]]) -> Iterator[Rule]:
    for name, (dtype, use) in tensors.items():
        code, shown = getattr(p, f"{name}_type"), "y" if name == "out" else name
        if use == NEVER:
            yield Rule(
                "fusion", code == 0, f"the problem has {shown}, which the instance does not take"
            )
        elif name in ("x", "out"):
            yield dtype_rule(shown, code, dtype)
        else:
            if use == ALWAYS:
                yield Rule(
                    "fusion", code != 0, f"the instance needs {shown}, which the problem lacks"
                )
            if dtype != ANY:
                holds = (code == 0) | (code == dtype_code(dtype))
                yield dtype_rule(shown, code, dtype)._replace(holds=holds)
    if c.quant_options:
        is_scaled = p.y_scale_out_type + p.scale_type > 0
        yield Rule("fusion", is_scaled, "the instance quantises, which the problem does not")
    else:
        yield Rule("fusion", p.span == 0, "the problem has a span, which takes quant_options")
    if not c.gamma_offset:
        yield Rule("fusion", p.gamma_offset_bits == 0, "the instance takes no gamma_offset")


def _access(c: RmsNormConfig, p: Any, tensors: dict[str, tuple[str, str]]) -> Iterator[Rule]:
    for name, (dtype, use) in tensors.items():
        if use == NEVER or name not in (*ALL_MATRICES, *WEIGHTS):
            continue
        step, address = getattr(p, f"{name}_step"), getattr(p, f"{name}_alignment")
        if c.unaligned:
            yield Rule(
                "stride",
                (step == 1) | (p.n <= 1),
                f"the elements of {name} are {step} apart along N, where vectors need 1",
            )
            continue
        strides = {
            which: getattr(p, f"{name}_{which}_stride")
            for which in ("row", "group")
            if name in ALL_MATRICES
        }
        for rule in vector_rules(name, dtype, c.vector, ("N", p.n), step, strides, address):
            if name == "x" or rule.name != "vector":
                # Its fields are all 0 where it is absent.
                is_absent = name == "unquantized_out" and p.unquantized_out_type == 0
                yield rule._replace(holds=rule.holds | is_absent)
