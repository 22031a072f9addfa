"""Finds new instances for a workload: proposes them, builds them, and keeps those that gain."""

from kerndex.search.searcher import Found, Settings, search

__all__ = ["Found", "Settings", "search"]
