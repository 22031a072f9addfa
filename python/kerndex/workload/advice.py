"""What to declare for the problems of a workload that are not served."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kerndex.errors import ManifestError
from kerndex.keys import Params
from kerndex.manifest import manifest_text, read_text
from kerndex.ops import op_of
from kerndex.problems import fields_of
from kerndex.select import Card
from kerndex.select.bulk import Batch
from kerndex.select.fallbacks import is_fallback
from kerndex.workload.coverage import NONE, SERVED, Service, refusal


class Advice(NamedTuple):
    """A manifest entry, and the places of the problems that it would help. If `objection` is set,
    no entry can, and that says why.
    """

    op: str
    entry: Params
    places: list[int]
    objection: str | None = None


def advice(card: Card, problems: Sequence[Any], got: Sequence[Service]) -> list[Advice]:
    """Entries for the problems that are not SERVED. Each has been seen to pass the manifest's
    checks and to take its problems, and where those have a fallback, to be none itself.
    """
    target = card.selector.target.real
    wanted: dict[tuple[str, str], Advice] = {}
    for place, (problem, service) in enumerate(zip(problems, got, strict=True)):
        if service.status != SERVED:
            op = op_of(problem)
            entry = {"targets": target.name} | op.suggest(problem, target)
            own = wanted.setdefault((op.name, repr(entry)), Advice(op.name, entry, []))
            own.places.append(place)
    tried = (part for own in wanted.values() for part in _tried(own, card, problems, got))
    return [part for part in tried if part.places]


def _tried(
    own: Advice, card: Card, problems: Sequence[Any], got: Sequence[Service]
) -> Iterator[Advice]:
    """The entry for the problems that it helps, and an objection for those left with nothing."""
    unserved = [place for place in own.places if got[place].status == NONE]
    try:
        trial = read_text(manifest_text(own.op, [own.entry]))[0]
    except ManifestError as error:
        yield own._replace(places=unserved, objection=error.complaints[0].cause)
        return
    places = unserved if is_fallback(trial) else own.places
    if not places:
        return
    rows = {place: fields_of(problems[place]) for place in places}
    distances = card.selector.verdicts(
        Batch(list(rows.values())), trial, card.compute_units
    ).distance
    refused = {place for place, distance in zip(rows, distances, strict=True) if distance}
    yield own._replace(places=[place for place in places if place not in refused])
    if beyond := [place for place in unserved if place in refused]:
        objection = refusal(card, trial, rows[beyond[0]])
        yield own._replace(places=beyond, objection=objection)


def manifest_for(offered: Sequence[Advice]) -> str:
    """One document for each op."""
    entries: dict[str, list[Params]] = {}
    for own in offered:
        if own.objection is None:
            entries.setdefault(own.op, []).append(own.entry)
    return "---\n".join(manifest_text(op, mine) for op, mine in entries.items())
