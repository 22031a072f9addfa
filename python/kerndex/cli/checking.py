"""kerndex check."""

import gc
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kerndex.audit.findings import MOST_SIGNATURES, Audit, audit
from kerndex.audit.holes import HOLE, PROVED
from kerndex.cli.options import (
    FINE,
    NO,
    Commands,
    add_command,
    add_filters,
    add_json,
    add_manifests_path,
    print_json,
)
from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError, counted
from kerndex.instance import Instance
from kerndex.manifest.entries import Duplicate, read_declarations
from kerndex.ops import op_named
from kerndex.targets import target_named
from kerndex.workload import problem_to_json

_MOST_OF_A_KIND = 40


class _Remark(NamedTuple):
    kind: str
    instance: Instance
    where: str
    text: str
    problem: object = None

    def to_json(self) -> dict[str, object]:
        kind, instance, where, text, problem = self
        row: dict[str, object] = {"kind": kind, "id": instance.id, "target": instance.target}
        row |= {"where": where, "text": text}
        return row | {"problem": problem_to_json(problem)} if problem else row


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "check", run_check)
    add_manifests_path(parser)
    add_filters(parser)
    parser.add_argument(
        "--thorough", action="store_true", help="leave nothing out, however large the manifests"
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit with 1 unless each signature is proved to be whole",
    )
    add_json(parser)


def run_check(options: Namespace) -> int:
    """Validate manifests, and look for holes, duplicates and idle instances. Compiles nothing."""
    with _no_collection():
        declared, repeated, skipped = read_declarations(options.path)
        instances = _filtered(declared, options)
        if not instances:
            cause = "no instance matches the options" if declared else "every instance is excluded"
            raise ArgumentError(f"nothing to check: {cause}")
        found = audit(instances, options.thorough)
    kept = set(instances) if repeated else ()
    remarks = list(_remarks(found, [each for each in repeated if each.instance in kept]))
    proved = sum(finding.verdict == PROVED for _, finding in found.signatures)
    if options.json:
        print_json(
            {
                "instances": len(instances),
                "signatures": len(found.signatures),
                "proved": proved,
                "has_proofs": found.has_proofs,
                "has_search": found.has_search,
                "skipped": [
                    {"where": str(entry.origin), "kept": entry.kept, "causes": entry.causes}
                    for entry in skipped
                ],
                "remarks": [remark.to_json() for remark in remarks],
            }
        )
    else:
        dropped = (f"{entry}\n" for entry in skipped)
        print("\n".join([*dropped, *_abridged(remarks), *_summary(instances, found, proved)]))
    is_whole = found.has_proofs and proved == len(found.signatures)
    return NO if options.strict and not is_whole else FINE


@contextmanager
def _no_collection() -> Iterator[None]:
    """Nearly all that is made here stays in use, so looking for garbage would only take time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _filtered(instances: list[Instance], options: Namespace) -> list[Instance]:
    targets = {target_named(name).real.name for name in options.target}
    ops, dtypes = {op_named(name).name for name in options.op}, set(map(dtype_name, options.dtype))
    return [
        instance
        for instance in instances
        if (not targets or instance.target in targets)
        and (not ops or instance.op in ops)
        and (not dtypes or instance.dtype in dtypes)
    ]


def _remarks(found: Audit, repeated: list[Duplicate]) -> Iterator[_Remark]:
    for instance, (verdict, problem, reason) in found.signatures:
        if verdict == HOLE:
            text = f"no {instance.target} instance takes {problem}" + f": {reason}" * bool(reason)
            yield _Remark(verdict, instance, str(instance.origin), text, problem)
        elif verdict != PROVED:
            text = f"neither a proof nor a hole was found for the signature of {instance.id}"
            yield _Remark(verdict, instance, str(instance.origin), text)
    for instance, again in repeated:
        text = f"{instance.id} is already declared at {instance.origin}"
        yield _Remark("duplicate", instance, str(again), text)
    for instance, twin, searched in found.unchosen:
        if twin:
            text = f"{instance.id} has the same rules and cost as {twin.id}, which wins each tie"
            yield _Remark("never chosen", instance, str(instance.origin), text)
        else:
            text = f"{instance.id} was the cost model's choice for none of {searched} problems"
            yield _Remark("not chosen", instance, str(instance.origin), text)


def _abridged(remarks: list[_Remark]) -> Iterator[str]:
    for kind, count in Counter(remark.kind for remark in remarks).items():
        alike = [remark for remark in remarks if remark.kind == kind]
        yield from (f"{remark.where}: {kind}: {remark.text}" for remark in alike[:_MOST_OF_A_KIND])
        if count > _MOST_OF_A_KIND:
            yield f"and {count - _MOST_OF_A_KIND} more of that kind, which --json lists"
        yield ""


def _summary(instances: list[Instance], found: Audit, proved: int) -> Iterator[str]:
    for (op, target), count in sorted(Counter((i.op, i.target) for i in instances).items()):
        yield f"{op:14}{target:10}{count:6}"
    remedy = "narrow it with --target and --op, or add --thorough"
    if found.has_proofs:
        total = counted(len(found.signatures), "signature")
        yield f"An instance for every shape is proved for {proved} of {total}."
    else:
        yield f"No shape was examined, as there are over {MOST_SIGNATURES} signatures; {remedy}."
    if not found.has_search:
        yield f"Idle instances were not looked for, as this is too large for that; {remedy}."
    yield f"{counted(len(instances), 'instance')}, no errors"
