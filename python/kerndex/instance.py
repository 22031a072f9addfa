"""One kernel instance: an op, a target and a full set of parameters."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from kerndex.config import Run
from kerndex.formula import OUTPUTS, Program, Tracer
from kerndex.keys import REQUIRED, Params, Record
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp
from kerndex.targets import TARGETS, Target

WORTHWHILE, MICROSECONDS, WORKSPACE_BYTES = range(len(OUTPUTS))


class Origin(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Instance:
    id: str
    op: str
    target: str
    params: Params = field(compare=False)
    # Known only for an instance read from a manifest.
    origin: Origin | None = field(default=None, compare=False, repr=False)
    allow_spills: bool = field(default=False, compare=False, repr=False)
    # The entries that declare it, if all have skip_illegal. A build then drops it if it spills.
    skipping_entries: tuple[Origin, ...] = field(default=(), compare=False, repr=False)
    # Known only for a built one: registers, shared memory and spills by kernel; a digest of its
    # machine code; and the rules that it was built with.
    resources: Mapping[str, Mapping[str, float]] = field(
        default_factory=dict, compare=False, repr=False
    )
    code: str | None = field(default=None, compare=False, repr=False)
    built_program: Program | None = field(default=None, compare=False, repr=False)

    @property
    def dtype(self) -> str:
        """The type of the first input."""
        return str(next(iter(self.params["dtypes"].values())))

    @property
    def spills(self) -> bool:
        """Whether it is built, and one of its kernels spills registers."""
        return any(usage.get("spill_bytes") for usage in self.resources.values())

    @cached_property
    def config(self) -> Any:
        op, target = op_named(self.op), TARGETS[self.target].real
        # An older library lacks the keys that were added since.
        return op.configure(target, complete(op, target, self.params))

    @cached_property
    def program(self) -> Program:
        return self.built_program or trace(op_named(self.op), self.config)

    @property
    def kernels(self) -> dict[str, str]:
        """The symbol of each of its kernels."""
        names = op_named(self.op).kernels_of(self.config)
        return {name: self.id if name == "main" else f"{self.id}__{name}" for name in names}

    def to_json(self) -> dict[str, Any]:
        """Its id, op, target and parameters, and if it is built, its resources and code."""
        built = {"resources": self.resources, "code": self.code} if self.code else {}
        return {"id": self.id, "op": self.op, "target": self.target, "params": self.params} | built


def declare(op: AnyOp, target: Target, given: Params) -> tuple[str, Params]:
    """The id, which is also a C identifier; and each key in the op's order, given or by default."""
    seen, params, parts = dict(given), {}, [op.name, target.real.name]
    for name, (kind, _, default, tag, always, _) in op.keys.items():
        if callable(default):
            default = default(target, seen)
        value = given.get(name, default)
        if isinstance(kind, Record):
            value = default | value
        seen[name] = params[name] = value
        if tag is not None and (always or value != default):
            parts.append(tag + kind.label(value))
    return "_".join(parts), params


def complete(op: AnyOp, target: Target, given: Params) -> Params:
    return declare(op, target, given)[1]


def fewest_keys(op: AnyOp, target: Target, given: Params, keep: Container[str] = ()) -> Params:
    """The keys of the `op`'s instance that is `given` for `target`, less those that the rest imply.

    Those named in `keep` stay.
    """
    params = whole = complete(op, target, given)
    for name, key in op.keys.items():
        rest = {other: value for other, value in params.items() if other != name}
        is_optional = name not in keep and key.default is not REQUIRED
        if is_optional and complete(op, target, rest) == whole:
            params = rest
    return params


def trace(op: AnyOp, config: Any) -> Program:
    tracer = Tracer()
    run = Run(tracer.input(0), tracer.input(1))
    fields = op.fields(*(tracer.input(2 + index) for index in range(len(op.fields._fields))))
    for rule in op.rules(config, fields, run):
        tracer.require(rule)
    estimate = op.estimate(config, fields, run)
    tracer.output(estimate.worthwhile)
    tracer.output(estimate.microseconds)
    workspace_bytes, settings = op.arrange(config, fields, run)
    for value in (workspace_bytes, *settings):
        tracer.output(value)
    return tracer.finish()
