"""Choosing an instance for a problem, and saying why."""

from kerndex.select.explanation import Explanation
from kerndex.select.registry import ManifestRegistry, Registry
from kerndex.select.selector import Choice, Query, Selector

__all__ = ["Choice", "Explanation", "ManifestRegistry", "Query", "Registry", "Selector"]
