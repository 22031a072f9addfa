"""Writes manifests."""

from collections.abc import Iterable

import yaml

from kerndex.keys import Params
from kerndex.manifest.entries import VERSION


def manifest_text(op: str, entries: Iterable[Params]) -> str:
    """A manifest of `op` with these `entries`."""
    manifest = {"version": VERSION, "op": op, "instances": list(entries)}
    return yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None, width=100)
