"""One kernel instance: an op, a target and a full set of parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from kerndex.formula import Program, Tracer
from kerndex.keys import Params, Record
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp, Run
from kerndex.targets import TARGETS, Target

# A program's outputs, as in registry/formula.h. The launcher's settings follow them.
WORTHWHILE, MICROSECONDS, WORKSPACE_BYTES, FIRST_SETTING = range(4)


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
    # Known only for a built one: registers, shared memory and spills by kernel; a digest of its
    # machine code; and the rules that it was built with.
    resources: Mapping[str, Mapping[str, int]] = field(
        default_factory=dict, compare=False, repr=False
    )
    code: str | None = field(default=None, compare=False, repr=False)
    built_program: Program | None = field(default=None, compare=False, repr=False)

    @property
    def dtype(self) -> str:
        """The type of the first input."""
        return str(next(iter(self.params["dtypes"].values())))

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
        built = {"resources": self.resources, "code": self.code} if self.code else {}
        return {"id": self.id, "op": self.op, "target": self.target, "params": self.params} | built


def complete(op: AnyOp, target: Target, given: Params) -> Params:
    """Every key of the op, in its order, with defaults for what is not given."""
    params = dict(given)
    for name, key in op.keys.items():
        if isinstance(key.kind, Record):
            params[name] = key.default_for(target, params) | given.get(name, {})
        elif name not in given:
            params[name] = key.default_for(target, params)
    return {name: params[name] for name in op.keys}


def identify(op: AnyOp, target: Target, params: Params) -> str:
    """The instance's id, which is also a C identifier."""
    parts = [op.name, target.real.name]
    for name, key in op.keys.items():
        if key.tag is not None and (key.always or params[name] != key.default_for(target, params)):
            parts.append(key.tag + key.kind.label(params[name]))
    return "_".join(parts)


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
