"""The instance table of a library: registry/table.h, filled in."""

import struct
from collections.abc import Mapping
from itertools import takewhile
from operator import eq
from pathlib import Path

from kerndex.build import toolchain
from kerndex.build.sources import digest, render
from kerndex.catalog import SPLITS, catalog_json, catalog_of
from kerndex.dtypes import DTYPES, SPELLINGS
from kerndex.formula import Program, operands_of
from kerndex.instance import MICROSECONDS, Instance
from kerndex.ops import op_named
from kerndex.ops.base import SIGNATURE_RULES
from kerndex.select.records import REACH
from kerndex.select.store import constants_for_c
from kerndex.targets import Target

PATTERN_KERNEL = "kdx_pattern"
# A Step of registry/formula.h, with a constant and with a link.
_STEP, _LINKED_STEP = struct.Struct("=HHHHd"), struct.Struct("=HHHHHHHH")
_FIXED = 0xFFFF


def _packed(program: Program, varying: list[int]) -> bytes:
    packed = [_STEP.pack(*step) for step in program.steps]
    in_chain = {place: index for index, place in enumerate(varying)}
    for place, following in zip(varying, [*varying[1:], 0], strict=True):
        step = program.steps[place]
        operands = [in_chain.get(operand, _FIXED) for operand in operands_of(step)]
        packed[place] = _LINKED_STEP.pack(*step[:4], following, *[*operands, *[_FIXED] * 3][:3])
    return b"".join(packed)


def _repeated_steps(instance: Instance, before: Instance | None) -> int:
    """Neighbours begin with the same rules, which a selection need not run again."""
    if before is None or before.op != instance.op:
        return 0
    return sum(takewhile(bool, map(eq, instance.program.steps, before.program.steps)))


def compile_table(
    target: Target, objects: Mapping[Instance, Path], pattern: Path, folder: Path
) -> Path:
    """Compiles the table of a library for `target`, and returns its object's path.

    `objects` has each instance's compiled kernels, and `pattern` is the kernel that tuning checks
    with. `folder` is a scratch one, inside the cache that holds them.
    """
    rows, steps, rules = [], bytearray(), bytearray()
    before = None
    for number, (instance, code) in enumerate(objects.items()):
        varying = instance.program.varying(MICROSECONDS)
        rows.append(
            {
                "name": number,
                "instance": instance,
                "first_step": len(steps) // _STEP.size,
                "varying": varying,
                "repeated": _repeated_steps(instance, before),
                "first_rule": len(rules),
                "code": f"../{code.name}",
                "kernels": [instance.kernels.get(name) for name in op_named(instance.op).kernels],
            }
        )
        before = instance
        steps += _packed(instance.program, varying)
        rules += "".join(f"{name}\0{text}\0" for name, text in instance.program.rules).encode()
    catalog = catalog_of(target, list(objects))
    # Named by their contents, since zig's own cache does not see what the assembler embeds.
    embedded = {
        "steps": bytes(steps),
        "rules": bytes(rules),
        "catalog": catalog_json(catalog).encode(),
    }
    names = {name: digest(data) for name, data in embedded.items()}
    for name, data in embedded.items():
        (folder / names[name]).write_bytes(data)
    types = [
        [spelling for spelling, meant in SPELLINGS.items() if meant == name] for name in DTYPES
    ]
    source = folder / "table.cc"
    source.write_text(
        render(
            "table.cc.j2",
            target=target,
            ops=catalog.fields,
            rows=rows,
            pattern={"name": "pattern", "code": f"../{pattern.name}", "kernels": [PATTERN_KERNEL]},
            splits=SPLITS,
            types=types,
            tuning=constants_for_c(target.name) | {"reach": REACH},
            signature_rules=SIGNATURE_RULES,
            **names,
        )
    )
    toolchain.host_recipe().compile(source, source.with_suffix(".o"))
    return source.with_suffix(".o")
