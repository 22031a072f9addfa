"""Why an instance was chosen, or why none was and what to declare."""

from collections import Counter
from textwrap import indent
from typing import Any

from kerndex.catalog import catalog_of
from kerndex.errors import ManifestError
from kerndex.manifest import manifest_text, read_text
from kerndex.ops import op_of
from kerndex.ops.base import SIGNATURE_RULES
from kerndex.select.selector import Choice, Query, Refusal, Selector, estimated_time

_REFUSALS_IN_AN_ERROR = 4


class Explanation:
    """Prints as a report. `ranking` holds the choices, best first, and `refusals` the rest."""

    def __init__(self, selector: Selector, query: Query) -> None:
        self.query, self.target = query, selector.target
        verdicts = list(selector.judge(query))
        self.ranking = sorted((v for v in verdicts if isinstance(v, Choice)), key=estimated_time)
        refusals = (verdict for verdict in verdicts if isinstance(verdict, Refusal))
        self.refusals = sorted(refusals, key=lambda refusal: len(refusal.reasons))

    def __str__(self) -> str:
        return self.report()

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def report(self, most_refusals: int | None = None) -> str:
        query = self.query
        where = f"{query.problem} on {self.target.name} ({query.compute_units} compute units)"
        if self.ranking:
            lines = [where, "", "Accepted, by the cost model's estimate:"]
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
            "problem": vars(self.query.problem),
            "target": self.target.name,
            "ranking": [choice.to_json() for choice in self.ranking],
            "refusals": [
                {
                    "id": instance.id,
                    "reasons": [{"rule": rule, "cause": cause} for rule, cause in reasons],
                }
                for instance, reasons in self.refusals
            ],
        }
