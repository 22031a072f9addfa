"""The audit of a set of instances, within a bound on the work unless it is asked to be thorough."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kerndex.audit.holes import PROVED, UNDECIDED, Finding, Prover
from kerndex.audit.signatures import by_signature, templates_of
from kerndex.audit.unchosen import Unchosen, unchosen
from kerndex.instance import Instance
from kerndex.ops import op_named

# Past these, that part is left out, so that the time keeps in step with the manifests' size.
MOST_SIGNATURES = 500
MOST_SEARCHED = 500


class Examined(NamedTuple):
    """One target's signature, known by its first instance."""

    instance: Instance
    finding: Finding


@dataclass
class Audit:
    """What `audit` found, and whether it ran the proofs and the search for idle instances."""

    signatures: list[Examined] = field(default_factory=list)
    unchosen: list[Unchosen] = field(default_factory=list)
    has_proofs: bool = False
    has_search: bool = False


def audit(instances: Sequence[Instance], thorough: bool = False) -> Audit:
    """Looks among `instances` for shapes that none accepts, and for those that are never chosen.

    Unless `thorough`, it leaves out a part that would take too long.
    """
    by_op: dict[str, list[Instance]] = {}
    for instance in instances:
        by_op.setdefault(instance.op, []).append(instance)
    grouped = {name: by_signature(op_named(name), own) for name, own in by_op.items()}
    distinct = sum(len(set().union(*targets.values())) for targets in grouped.values())
    result = Audit(has_proofs=thorough or distinct <= MOST_SIGNATURES)
    result.has_search = result.has_proofs and (thorough or len(instances) <= MOST_SEARCHED)
    if not result.has_proofs:
        return result
    for name, targets in grouped.items():
        op = op_named(name)
        prover = Prover(op)
        first = {
            signature: group[0].instance
            for groups in targets.values()
            for signature, group in groups.items()
        }
        templates = {
            signature: templates_of(op, signature, instance)
            for signature, instance in first.items()
        }
        for groups in targets.values():
            for signature, group in groups.items():
                findings = (prover.examine(signature, groups, own) for own in templates[signature])
                best = Finding(PROVED if templates[signature] else UNDECIDED)
                finding = next((found for found in findings if found.verdict != PROVED), best)
                result.signatures.append(Examined(group[0].instance, finding))
            if result.has_search:
                result.unchosen += unchosen(op, groups, templates)
    return result
