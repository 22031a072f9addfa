"""skip_illegal: counts what an entry drops because it cannot exist, or because it spills."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kerndex.config import Fault
from kerndex.errors import BuildError
from kerndex.instance import Instance, Origin

# A number or a shape, but not the digits in a name such as f16.
_NUMBERS = re.compile(r"\b[0-9]+(?:x[0-9]+)*\b")


@dataclass
class Skipped:
    """What the entry at `origin` has kept and dropped."""

    origin: Origin
    kept: int = 0
    # By the first message of each cause. Messages that differ only in their numbers are one cause.
    causes: Counter[str] = field(default_factory=Counter)
    _first_messages: dict[str, str] = field(default_factory=dict)

    def add(self, fault: Fault) -> None:
        """Counts one instance that is dropped for that `fault`."""
        # What follows a semicolon is advice.
        message = fault.cause.partition("; use ")[0]
        cause = _NUMBERS.sub("", message)
        self.causes[self._first_messages.setdefault(cause, message)] += 1

    def describe(self) -> str:
        """How many were dropped, and then a line for each cause."""
        dropped = self.causes.total()
        heading = f"skip_illegal dropped {dropped} of this entry's {dropped + self.kept} instances"
        causes = (f"{count:>8} like: {message}" for message, count in self.causes.most_common())
        return "\n".join([heading, *causes])

    def __str__(self) -> str:
        return f"{self.origin}: {self.describe()}"


def without_spills(built: Iterable[Instance]) -> tuple[list[Instance], list[Skipped]]:
    """Those of one target's `built` instances that skip_illegal keeps, and what each entry lost.

    Raises BuildError if an entry has none left.
    """
    kept = []
    entries: dict[Origin, Skipped] = {}
    for instance in built:
        spill = next(_spills(instance), None) if instance.skipping_entries else None
        if spill is None:
            kept.append(instance)
        for origin in instance.skipping_entries:
            entry = entries.setdefault(origin, Skipped(origin))
            if spill:
                entry.add(spill)
            else:
                entry.kept += 1
    if empty := [entry for entry in entries.values() if not entry.kept]:
        advice = "Nothing is left; use smaller tiles or more waves, or add allow_spills: true"
        raise BuildError("\n".join([*map(str, empty), advice]))
    return kept, [entry for entry in entries.values() if entry.causes]


def _spills(instance: Instance) -> Iterator[Fault]:
    for kernel, usage in instance.resources.items():
        if usage.get("spill_bytes") and not instance.allow_spills:
            shape = f"tile {instance.params['tile']}" if "tile" in instance.params else "it"
            yield Fault(
                "tile",
                f"on {instance.target}, {shape} spills {usage['spill_bytes']} bytes a thread in "
                f"its {kernel} kernel",
            )
