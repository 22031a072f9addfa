"""What swap_modules did with each module. The record stays on it, so it is copied and pickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch import nn

# kerndex's name in the interfaces of transformers.
IMPLEMENTATION = "kerndex"
_ATTRIBUTE = "_kerndex_record"


class CannotSwapError(Exception):
    """A module must stay as it is. The message is the reason that the summary gives."""


@dataclass
class Record:
    """A module's class before the swap, and for each op why it was left, or None if it was not."""

    original: type[nn.Module]
    reasons: dict[str, str | None] = field(default_factory=dict)
    # The key of the module's config that names transformers' implementation, and its old value.
    setting: tuple[str, str | None] | None = None


def record_of(module: nn.Module) -> Record | None:
    """The `module`'s record, if swap_modules had an op for it."""
    return vars(module).get(_ATTRIBUTE)


@contextmanager
def attempt(module: nn.Module, op: str) -> Iterator[Record]:
    """Records that `module` now runs on `op`, unless the block raises CannotSwapError."""
    record = vars(module).setdefault(_ATTRIBUTE, Record(type(module)))
    try:
        yield record
        record.reasons[op] = None
    except CannotSwapError as error:
        record.reasons[op] = str(error)


def undo(module: nn.Module) -> None:
    """Makes `module` what it was before a swap."""
    record = vars(module).pop(_ATTRIBUTE, None)
    if record is None or None not in record.reasons.values():
        return
    if type(module).__module__.startswith("kerndex."):
        module.__class__ = record.original
        del module.library
    if record.setting and getattr(module.config, record.setting[0]) == IMPLEMENTATION:
        setattr(module.config, *record.setting)
