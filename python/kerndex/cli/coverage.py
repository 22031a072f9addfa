"""kerndex coverage."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from textwrap import indent
from typing import Any, NamedTuple

from kerndex.cli.options import Commands, add_command, print_json
from kerndex.cli.workloads import add_instances, add_workload, cards_from, status_of, workload_from
from kerndex.errors import counted
from kerndex.select import Card
from kerndex.workload import Entry, Workload, problem_to_json
from kerndex.workload.advice import Advice, advice, manifest_for
from kerndex.workload.coverage import NONE, ONLY_FALLBACK, SERVED, Service, services

_INEXPRESSIBLE = "inexpressible"
_HEADINGS = {SERVED: "Served by {}", ONLY_FALLBACK: "Only by the fallback {}", NONE: "No instance"}


class _OnTarget(NamedTuple):
    target: str
    entries: list[Entry]
    services: list[Service]
    advice: list[Advice]


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "coverage", run_coverage)
    add_workload(parser)
    add_instances(parser)
    parser.add_argument(
        "--strict", action="store_true", help="exit with 1 also if a problem gets only a fallback"
    )


def run_coverage(options: Namespace) -> int:
    """Say which instance serves each problem of a workload, and what to add for the rest."""
    cards = cards_from(options)
    workload = workload_from(options, [card.selector.target.name for card in cards])
    results = [_on_target(card, workload) for card in cards]
    summary = _summary(workload, results)
    if options.json:
        print_json(summary | _details(workload, results))
    else:
        print("\n".join(line for result in results for line in _lines(workload, result)))
    is_whole = summary["covered"] == summary["problems"]
    return status_of(workload, is_whole and not (options.strict and summary["only_fallback"]))


def _on_target(card: Card, workload: Workload) -> _OnTarget:
    target = card.selector.target.name
    entries = workload.entries_for(target)
    problems = [entry.problem for entry in entries]
    got = services(card, problems)
    return _OnTarget(target, entries, got, advice(card, problems, got))


def _summary(workload: Workload, results: list[_OnTarget]) -> dict[str, Any]:
    """With several targets, a problem counts as it fares on the worst of them."""
    worst = [
        max((service.status for service in each), key=list(_HEADINGS).index)
        for each in zip(*(result.services for result in results), strict=True)
    ]
    counts = Counter(worst)
    weights = [entry.weight for entry in workload.entries]
    return {
        "targets": [result.target for result in results],
        "problems": len(workload.entries) + len(workload.inexpressible),
        "covered": counts[SERVED] + counts[ONLY_FALLBACK],
        "only_fallback": counts[ONLY_FALLBACK],
        "weight": sum(weights) + sum(foreign.weight for foreign in workload.inexpressible),
        "covered_weight": sum(
            weight for weight, status in zip(weights, worst, strict=True) if status != NONE
        ),
    }


def _details(workload: Workload, results: list[_OnTarget]) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    for result in results:
        for entry, service in zip(result.entries, result.services, strict=True):
            row = {"line": entry.line, "weight": entry.weight, "target": result.target}
            row |= {
                "problem": problem_to_json(entry.problem),
                **service._asdict(),
                "instance": None,
            }
            named = "nearest" if service.status == NONE else "instance"
            rows.append(row | {named: service.instance and service.instance.id})
    rows += [foreign._asdict() | {"status": _INEXPRESSIBLE} for foreign in workload.inexpressible]
    return {
        "results": sorted(rows, key=lambda row: row["line"]),
        "unreadable": [{"line": line, "cause": cause} for _, line, cause in workload.unreadable],
        "other_lines": workload.other_lines,
        "notes": workload.notes,
        "manifest": manifest_for([own for result in results for own in result.advice]),
    }


def _lines(workload: Workload, result: _OnTarget) -> Iterator[str]:
    for status, heading in _HEADINGS.items():
        yield from _section(result, status, heading)
    if workload.inexpressible:
        yield "Not a problem that kerndex can express:"
        for text, reason, weight, line in workload.inexpressible:
            yield _row(line, weight, ascii(text[:200])[1:-1], reason)
        yield ""
    for own in result.advice:
        if own.objection:
            first, more = workload.entries[own.places[0]].line, len(own.places) - 1
            others = f" and {more} more" * bool(more)
            yield f"No manifest entry can fit line {first}{others}: {own.objection}.\n"
    if manifest := manifest_for(result.advice):
        helped = sum(len(own.places) for own in result.advice if not own.objection)
        yield f"These entries would serve {helped} of those:\n\n{indent(manifest, '    ')}"
    summary = _summary(workload, [result])
    share = summary["covered_weight"] / (summary["weight"] or 1)
    # Rounded down, so that 100% means all.
    yield (
        f"{result.target}: {summary['covered']} of {summary['problems']} problems are covered, "
        f"{int(share * 1000) / 10:g}% by weight; {summary['only_fallback']} of them only by a "
        "fallback"
    )
    if workload.other_lines:
        yield f"Passed over: {counted(workload.other_lines, 'line')} of other output"


def _section(result: _OnTarget, status: str, heading: str) -> Iterator[str]:
    by_instance: dict[str, list[str]] = {}
    for entry, service in zip(result.entries, result.services, strict=True):
        if service.status != status:
            continue
        text = str(entry.problem)
        if status != NONE:
            source = "" if service.source == "model" else f" ({service.source})"
            text += f" k_batch={service.k_batch}{source}"
        title = heading.format(service.instance and service.instance.id)
        by_instance.setdefault(title, []).append(
            _row(entry.line, entry.weight, text, service.reason)
        )
    for title, rows in by_instance.items():
        yield from (f"{title}:", *rows, "")


def _row(line: int, weight: float, text: str, reason: str | None) -> str:
    return f"  line {line:<7} {weight:>8} x {text}" + (f"\n{'':26}{reason}" if reason else "")
