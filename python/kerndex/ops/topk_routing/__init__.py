"""topk_routing: from a router's logits to each token's experts and their weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.dtypes import FLOATS, INDICES
from kerndex.formula import Number, Rule, ceil_div
from kerndex.keys import Integer, Params, key
from kerndex.ops.simple import SimpleConfig, SimpleOp
from kerndex.ops.topk_routing import checking
from kerndex.pipeline.accuracy import ROWS
from kerndex.signature import DataType, Extent, In, Option, Out, Problem, Scalar, Switch, replace
from kerndex.targets import Target

# A group is a bit of one word.
MOST_EXPERTS, _MOST_GROUPS = 1024, 32


class Routing(NamedTuple):
    """As fused_moe takes them."""

    weights: Any
    ids: Any


class TopkRouting(Problem):
    """Each token's topk experts by score + bias, best first, with their scores as weights.

    Of equal experts the lower id comes first. A call returns a Routing.
    """

    tokens = Extent("The number of tokens.")
    experts = Extent(f"The number of experts, up to {MOST_EXPERTS}.")
    dtype = DataType("The type of the logits.", FLOATS)
    topk = Extent("How many experts each token gets. By default 1.", lambda p: 1, option=True)
    scoring = Option(
        "The scores are the softmax or the sigmoid of the logits.", ("softmax", "sigmoid")
    )
    renormalize = Switch("Whether to divide a token's weights by their sum.")
    scale = Scalar("Multiplies the weights, last of all.", 1.0)
    groups = Extent(
        "Into how many equal groups the experts fall.", lambda p: 1, least=1, option=True
    )
    top_groups = Extent(
        "Experts are taken only from so many groups: those whose two best sum highest.",
        lambda p: p.groups,
        least=1,
        option=True,
    )
    ids_dtype = DataType(
        "The type of the ids. By default int32.", INDICES, lambda p: "int32", option=True
    )
    logits = In("*tokens experts", dtype, "The router's output.", strides="tokens experts")
    bias = In(
        "experts",
        FLOATS,
        "Added to the scores, for ranking only.",
        optional=True,
        strides="experts",
    )
    out = Out("*tokens topk", "f32", "The weights.", strides="tokens topk")
    ids_out = Out("*tokens topk", ids_dtype, "The ids.", strides="tokens topk")

    positional = "logits topk"
    returns = Routing
    field_order = (
        *("tokens", "experts", "dtype", "topk", "scoring", "renormalize", "scale_bits", "groups"),
        *("top_groups", "ids_dtype", "bias", logits, bias, out, ids_out),
    )

    def checks(self) -> Iterator[tuple[Number, str]]:
        experts, groups, kept = self.experts, self.groups, self.top_groups
        yield (
            (experts >= 1) & (experts <= MOST_EXPERTS),
            f"logits must have from 1 to {MOST_EXPERTS} experts, not {experts}",
        )
        yield groups <= _MOST_GROUPS, f"groups must be at most {_MOST_GROUPS}, not {groups}"
        yield experts % groups == 0, f"{groups} groups do not divide the {experts} experts"
        yield kept <= groups, f"top_groups is {kept}, but there are only {groups} groups"
        choice = experts // groups * kept
        yield (
            self.topk <= choice,
            f"topk is {self.topk}, but there are {choice} experts to pick from",
        )


@dataclass(frozen=True)
class RoutingConfig(SimpleConfig):
    experts: int = key(
        Integer(1, MOST_EXPERTS),
        "The most experts that it takes.",
        MOST_EXPERTS,
        tag="e",
        always=True,
    )

    @property
    def held(self) -> int:
        """The scores that a lane holds."""
        return -(-self.experts // self.target.wave_size)

    @property
    def shared_bytes(self) -> int:
        return 4 * self.held * self.threads


class TopkRoutingOp(SimpleOp):
    name = "topk_routing"
    problem = TopkRouting
    config = RoutingConfig
    template = "topk_routing/instance.hip.j2"
    any_type = ("bias", "ids_out")
    token_extents = ("tokens",)
    computed = ("group_size",)
    largest: ClassVar[Mapping[str, int]] = {"experts": MOST_EXPERTS}
    exports = (Routing,)

    reference = staticmethod(checking.reference)

    def blocks(self, c: RoutingConfig, p: Any, /) -> Number:
        return ceil_div(p.tokens, c.waves) * (p.topk > 0)

    def compute(self, c: RoutingConfig, p: Any, /) -> tuple[Number]:
        return (p.experts // p.groups,)

    def limits(self, c: RoutingConfig, p: Any, /) -> Iterator[Rule]:
        yield Rule("limit", p.experts <= c.experts, f"{p.experts} experts are past {c.experts}")

    def estimate(self, c: RoutingConfig, p: Any, run: Run, /) -> Estimate:
        """Instructions bound it: about 50 for a score, and 5 more for each pick."""
        cycles = c.held * (50 + 5 * p.topk) + 20 * p.topk
        waves = ceil_div(self.blocks(c, p), run.compute_units) * ceil_div(c.waves, 4)
        return Estimate(1.5 + waves * cycles / (c.target.gigahertz * 1e3))

    def suggest(self, problem: TopkRouting, target: Target, /) -> Params:
        return super().suggest(problem, target) | {"experts": problem.experts}

    def multiples(self, p: TopkRouting, /) -> Mapping[str, int]:
        return {"experts": p.groups * max(ceil_div(p.topk, p.top_groups), 1)}

    def reference_problem(self, problem: TopkRouting, /) -> TopkRouting:
        return replace(problem, tokens=min(problem.tokens, ROWS))

    def cases(self, c: RoutingConfig, /) -> Iterator[Any]:
        return checking.cases(TopkRouting, c)


OPS = (TopkRoutingOp(),)
