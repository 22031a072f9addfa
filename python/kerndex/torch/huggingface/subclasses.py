"""Swaps a module for a subclass of its own class, as transformers finds some by isinstance."""

from functools import cache
from typing import Any

from torch import nn

from kerndex.dispatch.library import Library
from kerndex.torch.modules import LibraryModule


class Mixin(LibraryModule):
    """Stands before a class of transformers among the bases of a subclass."""

    # The mixins, and then that class.
    _parts: tuple[type, ...]

    def __reduce_ex__(self, protocol: Any) -> Any:
        # No module has the subclass by name, so a pickle makes it again.
        return _blank, self._parts, self.__getstate__()  # type: ignore[no-untyped-call]


def extend(module: nn.Module, mixin: type, library: Library, **attributes: Any) -> None:
    """Puts `mixin` before the `module`'s class, and gives it `library` and the `attributes`."""
    parts = module._parts if isinstance(module, Mixin) else (type(module),)
    module.__class__ = _subclass(mixin, *parts)
    vars(module).update(attributes, library=library)


@cache
def _subclass(*parts: type) -> Any:
    return type(parts[-1].__name__, parts, {"_parts": parts, "__module__": __name__})


def _blank(*parts: type) -> Any:
    return object.__new__(_subclass(*parts))
