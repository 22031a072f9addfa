"""The problems that users have: read from their logs, or recorded from their programs."""

from kerndex.problems import problem_from_json, problem_to_json
from kerndex.workload.reading import Entry, Inexpressible, Workload, read_workload

__all__ = [
    "Entry",
    "Inexpressible",
    "Workload",
    "problem_from_json",
    "problem_to_json",
    "read_workload",
]
