"""Tells which of a model's modules run on kerndex, which were left, and why."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from kerndex.torch.modules import LibraryModule
from kerndex.torch.records import IMPLEMENTATION, record_of

# These compute nothing at inference.
_IDLE = (nn.Dropout, nn.Identity, nn.ModuleList, nn.ModuleDict, nn.Sequential)


class Row(NamedTuple):
    """Modules of one class that fared alike."""

    kind: str
    # The op that runs them, or that would. It is None if there is none.
    op: str | None
    # Why they were left, or None.
    reason: str | None
    names: tuple[str, ...]


@dataclass(frozen=True)
class Summary:
    """The rows of the modules that are `swapped`, and of those that are `left`. Print it."""

    swapped: tuple[Row, ...]
    left: tuple[Row, ...]

    def __str__(self) -> str:
        width = max((len(row.kind) for row in self.swapped + self.left), default=0)
        lines = []
        for title, rows in (("On kerndex:", self.swapped), ("Left to PyTorch:", self.left)):
            lines.append(title if rows else f"{title} nothing")
            for kind, op, reason, names in rows:
                lines.append(
                    f"{len(names):5} {kind:{width}}  {': '.join(filter(None, (op, reason)))}"
                )
        return "\n".join(lines)


def summarize(model: nn.Module) -> Summary:
    """What runs on kerndex in a `model` that `swap_modules` has seen, what does not, and why."""
    found: dict[tuple[str, str | None, str | None], list[str]] = {}
    # Activations and packed weights that are part of their parent's op.
    fused: set[nn.Module] = set()
    for name, module in model.named_modules():
        if module in fused:
            continue
        record = record_of(module)
        kind = record.original if record else type(module)
        for op, reason in _outcomes(module):
            found.setdefault((kind.__name__, op, reason), []).append(name)
            if reason is None and op in ("gemm", "fused_moe"):
                fused.update(module.children())
            elif reason is None and op == "act_and_mul":
                fused.update(filter(_has_no_weights, module.children()))
    rows = [Row(*key, tuple(names)) for key, names in found.items()]
    return Summary(
        tuple(row for row in rows if not row.reason), tuple(row for row in rows if row.reason)
    )


def _has_no_weights(module: nn.Module) -> bool:
    return not module.state_dict()


def _outcomes(module: nn.Module) -> Iterator[tuple[str | None, str | None]]:
    """Each op that there is for `module`, and why it was left."""
    if record := record_of(module):
        for op, reason in record.reasons.items():
            if record.setting and op != "rope":
                now = getattr(module.config, record.setting[0])
                reason = None if now == IMPLEMENTATION else f"the model has since been set to {now}"
            yield op, reason
    elif isinstance(module, LibraryModule):
        yield module.op, None
    elif isinstance(module, nn.Linear | nn.LayerNorm | nn.RMSNorm):
        yield None, "swap_modules has not seen it"
    elif _computes(module):
        yield None, "kerndex has no replacement for it"


def _computes(module: nn.Module) -> bool:
    """Whether it seems to do more than call its children."""
    return not isinstance(module, _IDLE) and (
        next(module.children(), None) is None
        or next(module.parameters(recurse=False), None) is not None
        or "Attention" in type(module).__name__
    )
