"""Why an instance was chosen, or why none was and what to declare."""

from collections import Counter
from textwrap import indent
from typing import Any

from kerndex.catalog import catalog_of
from kerndex.errors import ManifestError
from kerndex.manifest import manifest_text, read_text
from kerndex.ops import op_of
from kerndex.ops.base import SIGNATURE_RULES
from kerndex.problems import problem_to_json
from kerndex.select.selector import Choice, Query, Refusal, Selector, estimated_time

_REFUSALS_IN_AN_ERROR = 4
_RECORDS_SHOWN = 8
_OF_A_RECORD = ("instance", "k_batch", "microseconds", "target", "compute_units")


class Explanation:
    """Prints as a report.

    `choice` is what `select` gives, or None. `ranking` holds the cost model's choices, best first,
    and `refusals` the other instances.
    """

    def __init__(self, selector: Selector, query: Query) -> None:
        self.query, self.target = query, selector.target
        verdicts = list(selector.judge(query))
        self.ranking = sorted((v for v in verdicts if isinstance(v, Choice)), key=estimated_time)
        refusals = (verdict for verdict in verdicts if isinstance(verdict, Refusal))
        self.refusals = sorted(refusals, key=lambda refusal: len(refusal.reasons))
        self.choice = next(iter(self.ranking), None)
        self._size_name = op_of(query.problem).fields._fields[0]
        self._records: list[dict[str, Any]] = []
        for record, verdict in selector.consult(query, selector.fields(query.problem)):
            used = isinstance(verdict, Choice)
            self._records.append(
                {name: getattr(record.row, name) for name in _OF_A_RECORD}
                | {"size": record.size, "used": used, "cause": None if used else verdict}
            )
            if isinstance(verdict, Choice):
                self.choice = verdict
                break

    def __str__(self) -> str:
        return self.report()

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def report(self, most_refusals: int | None = None) -> str:
        query = self.query
        where = f"{query.problem} on {self.target.name} ({query.compute_units} compute units)"
        if choice := self.choice:
            lines = [
                where,
                "",
                f"Chosen ({choice.source}): {choice.instance.id} k_batch={choice.k_batch}",
            ]
            lines += [*self._record_lines(), "", "Accepted, by the cost model's estimate:"]
            lines += [
                f"{place:4}. {choice.microseconds:10.1f} us  k_batch={choice.k_batch:<3} "
                f"{choice.instance.id}"
                for place, choice in enumerate(self.ranking, 1)
            ]
        else:
            lines = [
                f"{query.instance} does not accept {where}"
                if query.instance
                else f"no instance accepts {where}"
            ]
        lines += self._refusal_lines(most_refusals)
        if not self.ranking and not query.instance:
            lines += ["", self._advice()]
        return "\n".join(lines)

    def as_error(self) -> str:
        return self.report(_REFUSALS_IN_AN_ERROR)

    def _record_lines(self) -> list[str]:
        lines = ["", "Tuning records, nearest first:"] if self._records else []
        for place, record in enumerate(self._records):
            if place < _RECORDS_SHOWN or record["used"]:
                lines += [
                    f"  at {self._size_name}={record['size']}: {record['microseconds']:.1f} us  "
                    f"k_batch={record['k_batch']} {record['instance']}",
                    "      used" if record["used"] else f"      not used: {record['cause']}",
                ]
        return lines

    def _refusal_lines(self, most: int | None) -> list[str]:
        near, other_signatures = [], Counter[str]()
        for refusal in self.refusals:
            rule, cause = refusal.reasons[0]
            if rule in SIGNATURE_RULES and not self.query.instance:
                other_signatures[f"{rule}: {cause}"] += 1
            else:
                near.append(refusal)
        lines = ["", "Refused:"] if near else []
        for instance, reasons in near[:most]:
            lines += [f"  {instance.id}", *(f"      {rule}: {cause}" for rule, cause in reasons)]
        if most is not None and len(near) > most:
            lines.append(f"  and {len(near) - most} more, which `kerndex explain` lists")
        if other_signatures:
            lines += ["", "Of another signature:"]
            lines += [f"{count:5} x {cause}" for cause, count in other_signatures.most_common()]
        return lines

    def _advice(self) -> str:
        problem, target = self.query.problem, self.target.real
        op = op_of(problem)
        text = manifest_text(op.name, [{"targets": target.name} | op.suggest(problem, target)])
        # The entry is offered only once it has been seen to pass the checks and take the problem.
        try:
            trial = Selector(catalog_of(target, read_text(text)))
        except ManifestError as error:
            return f"No manifest entry can fit: {error.complaints[0].cause}."
        verdict = next(trial.judge(self.query))
        if isinstance(verdict, Refusal):
            return f"No manifest entry is on offer: {verdict.reasons[0][1]}."
        return "This manifest would fit:\n\n" + indent(text.rstrip(), "    ")

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": problem_to_json(self.query.problem),
            "target": self.target.name,
            "choice": self.choice and self.choice.to_json(),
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
