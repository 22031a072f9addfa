"""Why an instance was chosen; or, if none was, what to do about it and why each one refused."""

import re
from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import Any

from kerndex.catalog import catalog_of
from kerndex.errors import ManifestError, counted
from kerndex.manifest import manifest_text, read_text
from kerndex.ops import op_of
from kerndex.ops.base import SIGNATURE_RULES
from kerndex.problems import problem_to_json
from kerndex.select.invariance import BATCH_INVARIANCE
from kerndex.select.selector import DISQUALIFIED, Choice, Query, Refusal, Selector, estimated_time

_CAUSES_IN_AN_ERROR = 8
_RECORDS_SHOWN = 8
_OF_A_RECORD = ("instance", "k_batch", "microseconds", "target", "compute_units")


class Explanation:
    """What `explain` returns, for one `query` to a `selector`. It prints as a report.

    Attributes:
        choice: What `select` gives, or None.
        ranking: The choices of the instances that accept, by the cost model, best first.
        refusals: The other instances, each with the rules that it breaks.
    """

    def __init__(self, selector: Selector, query: Query) -> None:
        self._selector, self.query, self.target = selector, query, selector.target
        self._fixed = selector.fixed_order(query)
        verdicts = list(selector.judge(query))
        self.ranking = sorted((v for v in verdicts if isinstance(v, Choice)), key=estimated_time)
        refusals = (verdict for verdict in verdicts if isinstance(verdict, Refusal))
        self.refusals = sorted(
            refusals, key=lambda own: (not _is_passed_over(own), len(own.reasons))
        )
        self.choice = next(iter(self.ranking), None)
        self._records: list[dict[str, Any]] = []
        for record, verdict in selector.consult(query, selector.fields(query.problem)):
            used = isinstance(verdict, Choice)
            self._records.append(
                {name: getattr(record.row, name) for name in _OF_A_RECORD}
                | {"size": next(iter(record.sizes.values()), None), "sizes": record.sizes}
                | {"used": used, "cause": None if used else verdict}
            )
            if isinstance(verdict, Choice):
                self.choice = verdict
                break

    def __str__(self) -> str:
        return self._report(brief=False)

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def as_error(self) -> str:
        """The report, cut to the length of a NoInstanceError."""
        return self._report(brief=True)

    def _report(self, brief: bool) -> str:
        query = self.query
        where = f"{query.problem} on {self.target.name} ({query.compute_units} compute units)"
        if self.choice:
            paragraphs = [where, *self._choice_paragraphs(self.choice)]
        elif query.instance:
            paragraphs = [f"{query.instance} does not accept {where}", self._fix()]
        else:
            paragraphs = [f"no instance accepts {where}", self._fix()]
        if self._fixed and self._fixed.order:
            order = f"adds {self._fixed.order.text}, with k_batch={self._fixed.k_batch}"
            paragraphs.insert(1, f"For batch invariance, every batch {order}.")
        return "\n\n".join([*paragraphs, *self._refusal_paragraphs(brief)])

    def _choice_paragraphs(self, choice: Choice) -> Iterator[str]:
        yield f"Chosen ({choice.source}): {choice.instance.id} k_batch={choice.k_batch}"
        if cause := self._selector.disqualified.get(choice.instance.id):
            yield f"It is disqualified, and runs only because instance= names it: {cause}"
        if self._records:
            yield "\n".join(["Tuning records, nearest first:", *self._record_lines()])
        yield "Accepted, by the cost model's estimate:" + "".join(
            f"\n{place:4}. {own.microseconds:10.1f} us  k_batch={own.k_batch:<3} {own.instance.id}"
            for place, own in enumerate(self.ranking, 1)
        )

    def _record_lines(self) -> Iterator[str]:
        for place, record in enumerate(self._records):
            if place < _RECORDS_SHOWN or record["used"]:
                sizes = "".join(f"{name}={size} " for name, size in record["sizes"].items())
                yield (
                    f"  at {sizes.rstrip()}: {record['microseconds']:.1f} us  "
                    f"k_batch={record['k_batch']} {record['instance']}"
                )
                yield "      used" if record["used"] else f"      not used: {record['cause']}"

    def _refusal_paragraphs(self, brief: bool) -> Iterator[str]:
        near, others = [], []
        for refusal in self.refusals:
            mismatches = [reason for reason in refusal.reasons if reason[0] in SIGNATURE_RULES]
            if mismatches and not self.query.instance:
                # Its other rules do not matter, since it computes something else.
                others.append(refusal._replace(reasons=mismatches))
            else:
                near.append(refusal)
        if self.query.instance:
            yield from ("\n  ".join(["Refused:", *_by_cause([own])]) for own in near)
        elif not brief:
            if near:
                lines = ("\n      ".join([cause, *ids]) for cause, ids in _by_cause(near).items())
                yield "\n  ".join(["Refused:", *lines])
            if others:
                counts = (f"{len(ids):5} x {cause}" for cause, ids in _by_cause(others).items())
                yield "\n".join(["For other data types, layouts or fusions:", *counts])
        elif near:
            yield "\n  ".join(["Refused:", *_brief_causes(near)])
        elif others:
            yield "\n  ".join(
                ["The nearest instances compute something else:", *_mismatches(others)]
            )

    def _fix(self) -> str:
        """The first of these that works: not forcing the choice, or declaring another instance."""
        forced = [name for name in ("k_batch", "instance") if getattr(self.query, name)]
        for names in [[name] for name in forced] + [forced] * (len(forced) > 1):
            freer = self.query._replace(**dict.fromkeys(names))  # type: ignore[arg-type]
            if choice := self._selector.choose(freer):
                return (
                    f"Leave out {'= and '.join(names)}=, and it runs on {choice.instance.id} with "
                    f"k_batch={choice.k_batch}."
                )
        if self.query.instance:
            return "No other does either. Leave out instance= to be offered a manifest entry."
        if not any(own.reasons[0][0] == BATCH_INVARIANCE for own in self.refusals):
            return self._offer()
        if self._fixed and self._fixed.order:
            return "Pass dense, aligned rows, or declare an instance that adds so and takes these."
        return "It runs only without batch_invariant."

    def _offer(self) -> str:
        problem, target = self.query.problem, self.target.real
        op = op_of(problem)
        text = manifest_text(op.name, [{"targets": target.name} | op.suggest(problem, target)])
        # The entry is offered only once it has been seen to pass the checks and take the problem.
        try:
            trial = Selector(catalog_of(target, read_text(text)))
        except ManifestError as error:
            return f"No manifest entry can fit: {error.complaints[0].cause}."
        verdict = next(trial.judge(self.query._replace(batch_invariant=False)))
        if isinstance(verdict, Refusal):
            if any(verdict.reasons[0] in refusal.reasons for refusal in self.refusals):
                return "No manifest entry is on offer."
            return f"No manifest entry is on offer: {verdict.reasons[0][1]}."
        if verdict.instance.id in self._selector.disqualified:
            return "Mend the disqualified kernel or declare another instance, and build again."
        return "This manifest would fit:\n\n" + indent(text.rstrip(), "    ")

    def to_json(self) -> dict[str, Any]:
        """What `kerndex explain --json` prints."""
        return {
            "problem": problem_to_json(self.query.problem),
            "target": self.target.name,
            "choice": self.choice and self.choice.to_json(),
            "summation_order": self._fixed and self._fixed.order and self._fixed.order.text,
            "records": self._records,
            "ranking": [choice.to_json() for choice in self.ranking],
            "refusals": [
                {
                    "id": instance.id,
                    "reasons": [{"rule": rule, "cause": cause} for rule, cause in reasons],
                }
                for instance, reasons in self.refusals
            ],
        }


def _is_passed_over(refusal: Refusal) -> bool:
    return refusal.reasons[0][0] in (DISQUALIFIED, BATCH_INVARIANCE)


def _by_cause(refusals: Iterable[Refusal]) -> dict[str, list[str]]:
    """The ids of the instances that each cause stops."""
    ids: dict[str, list[str]] = {}
    for instance, reasons in refusals:
        for rule, cause in dict.fromkeys(reasons):
            ids.setdefault(f"{rule}: {cause}", []).append(instance.id)
    return ids


def _brief_causes(refusals: list[Refusal]) -> Iterator[str]:
    """Causes that differ only in their numbers count as one, shown with the nearest instance's."""
    alike: dict[str, tuple[str, list[str]]] = {}
    for cause, ids in _by_cause(refusals).items():
        alike.setdefault(re.sub(r"\b[0-9]+\b", "", cause), (cause, []))[1].extend(ids)
    for cause, (first, *rest) in list(alike.values())[:_CAUSES_IN_AN_ERROR]:
        yield f"{cause}\n      {first}" + f", and {len(rest)} more like it" * bool(rest)
    if more := len(list(alike)[_CAUSES_IN_AN_ERROR:]):
        yield f"and {counted(more, 'more cause')}, which `kerndex explain` lists"


def _mismatches(refusals: list[Refusal]) -> Iterator[str]:
    """Those of the instances with the fewest, joined as in "the input is fp8, not f16 or bf16"."""
    fewest = min(len(refusal.reasons) for refusal in refusals)
    theirs: dict[str, list[str]] = {}
    for cause in _by_cause(own for own in refusals if len(own.reasons) == fewest):
        asked, joint, instead = cause.partition(", not ")
        theirs.setdefault(asked + joint, []).append(instead)
    return (asked + " or ".join(instead) for asked, instead in theirs.items())
