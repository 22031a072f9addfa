"""Runs instances against their op's reference."""

from kerndex.verify.runner import Verdict, check_case, verify

__all__ = ["Verdict", "check_case", "verify"]
