"""Choosing an instance for a problem, and saying why."""

from kerndex.select.explanation import Explanation
from kerndex.select.registry import Card, ManifestRegistry, Registry, card_of
from kerndex.select.selector import Choice, Query, Selector

__all__ = [
    "Card",
    "Choice",
    "Explanation",
    "ManifestRegistry",
    "Query",
    "Registry",
    "Selector",
    "card_of",
]
