"""Gathers the page's data. It travels as JSON, and the page's script shows it only as text."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from tqdm import tqdm

from kerndex.instance import Instance
from kerndex.report import roofline
from kerndex.report.maps import Mapper
from kerndex.select import Card
from kerndex.select.fallbacks import is_fallback
from kerndex.tune import Timing


def _row(card: Card, instance: Instance) -> dict[str, Any]:
    # Where shared memory is dynamic, only the declaration knows its size.
    usage = {"shared_bytes": instance.config.shared_bytes, **instance.resources.get("main", {})}
    return {
        "id": instance.id,
        "op": instance.op,
        "dtype": instance.dtype,
        "tile": instance.params.get("tile"),
        "fallback": is_fallback(instance),
        "disqualified": card.selector.disqualified.get(instance.id),
        "params": instance.params,
    } | usage


def _section(card: Card, timings: Sequence[Timing], mapper: Mapper) -> dict[str, Any]:
    best = roofline.fastest(card, timings)
    maps = mapper.maps(card, [timing.problem for timing in best])
    return {
        "target": card.selector.target.name,
        "compute_units": card.compute_units,
        "instances": [_row(card, instance) for instance in card.selector.catalog.instances],
        # The page opens at the first.
        "maps": sorted(maps, key=lambda own: own["tuned"], reverse=True),
        "points": list(roofline.points(card, best)),
        "roofs": roofline.roofs(card, best),
    }


def page(source: str, cards: Sequence[Card], timings: Sequence[Timing]) -> str:
    """The HTML, with a section for each of `cards` and its `timings`, under the title `source`."""
    folder, mapper = files(__package__), Mapper()
    style, script, template = (
        (folder / name).read_text("utf-8") for name in ("page.css", "page.js", "page.html.j2")
    )
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        source=source,
        sections=[
            _section(card, timings, mapper)
            for card in tqdm(cards, unit="target", leave=False, disable=None)
        ],
        style=Markup(style),
        script=Markup(script),
        # The page's policy lets this one script run, and nothing be fetched.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
