"""The catalog that a built library embeds: its format, written by the build and read to load."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kerndex.checksum import BLANK, checked_catalog
from kerndex.errors import ArgumentError, LibraryError
from kerndex.formula import Program
from kerndex.instance import Instance
from kerndex.ops import op_named
from kerndex.targets import Target, target_named

# Covers the catalog, the programs' steps and the C interface together.
FORMAT = 2
# The values of k_batch that selection tries.
SPLITS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64, 128)


class Catalog(NamedTuple):
    """What a library holds: its target, its instances, and how their problems are encoded."""

    target: Target
    instances: Sequence[Instance]
    # The names of the problem's fields, for each op.
    fields: dict[str, Sequence[str]]
    splits: Sequence[int] = SPLITS
    format: int = FORMAT


def catalog_of(target: Target, instances: Sequence[Instance]) -> Catalog:
    """The catalog of a library for `target` that holds those `instances`."""
    ops = sorted({instance.op for instance in instances})
    return Catalog(target, instances, {name: op_named(name).fields._fields for name in ops})


def library_name(target: Target) -> str:
    """The file name of the library for `target`."""
    return f"libkerndex-{target.name}.so"


def catalog_json(catalog: Catalog) -> str:
    """The text that a library embeds for `catalog`, with its checksum still blank."""
    ops = {
        name: {"fields": fields, "tensors": op_named(name).tensors}
        for name, fields in catalog.fields.items()
    }
    instances = [instance.to_json() | vars(instance.program) for instance in catalog.instances]
    whole = {"format": FORMAT, "target": catalog.target.name, "splits": catalog.splits, "ops": ops}
    return json.dumps(BLANK | whole | {"instances": instances}, separators=(",", ":"))


def read_catalog(file: Path, shown_as: Path | None = None) -> Catalog:
    """Checks that the library `file` is whole, and reads its catalog without loading it.

    Errors name `shown_as`, if that is given, in place of the file.
    """
    library = shown_as or file
    try:
        whole = json.loads(checked_catalog(file.read_bytes()))
    except OSError as error:
        raise LibraryError(f"{library} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise LibraryError(f"{library} is damaged ({error}); build it again") from None
    try:
        if whole["format"] > FORMAT:
            raise LibraryError(
                f"{library} has format {whole['format']}, and this kerndex reads up to {FORMAT}; "
                "upgrade kerndex"
            )
        return _catalog(whole)
    except (LookupError, TypeError) as error:
        cause = f"its catalog makes no sense at {error}"
        raise LibraryError(f"{library} is damaged ({cause}); build it again") from None


def _check_signature(name: str, built: dict[str, Any]) -> None:
    """Fields and tensors are passed by their places, so an op may only add to their ends."""
    op = op_named(name)
    for old, new in ((built["fields"], op.fields._fields), (built["tensors"], op.tensors)):
        for was, now in zip(old, new, strict=False):
            if was.removesuffix("_bits") != now.removesuffix("_bits"):
                raise ArgumentError(
                    f"op, {name}, that was built with {was} where its signature now has {now}; "
                    "build it again"
                )


def _catalog(whole: dict[str, Any]) -> Catalog:
    instances = [
        Instance(
            row["id"],
            row["op"],
            row["target"],
            row["params"],
            resources=row["resources"],
            code=row["code"],
            built_program=Program(row["steps"], row["rules"]),
        )
        for row in whole["instances"]
    ]
    for name, built in whole["ops"].items():
        _check_signature(name, built)
    fields = {name: op["fields"] for name, op in whole["ops"].items()}
    target = target_named(whole["target"])
    return Catalog(target, instances, fields, whole["splits"], whole["format"])
