"""Selects kerndex in one of transformers' interfaces, which a model's config does by name."""

import copy
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import transformers
from torch import nn

from kerndex.errors import ArgumentError
from kerndex.torch.conditions import Coverage, require_unchanged
from kerndex.torch.huggingface.families import require_known_version
from kerndex.torch.huggingface.subclasses import Mixin, extend
from kerndex.torch.records import IMPLEMENTATION, CannotSwapError, attempt


class Interface(NamedTuple):
    """How one interface is taken over."""

    # The attribute of a config that names the implementation.
    key: str
    # The implementations that compute what kerndex does.
    replaced: Collection[str | None]
    # It has the op's name, and the method that the interface calls.
    mixin: type[Mixin]
    # Whether a module may call the interface.
    is_user: Callable[[nn.Module], bool]
    # Gives the attributes that the mixin needs, or raises CannotSwapError.
    prepare: Callable[[Any, Coverage], dict[str, Any]]
    register: Callable[[], None]


def take_over(model: nn.Module, coverage: Coverage, interface: Interface) -> None:
    """Swaps the users of an `interface` in `model`: all of those with one config, or none."""
    groups: dict[int, list[Any]] = {}
    for module in filter(interface.is_user, model.modules()):
        groups.setdefault(id(getattr(module, "config", module)), []).append(module)
    for users in groups.values():
        prepared, op = {}, interface.mixin.op
        for module in users:
            with attempt(module, op):
                prepared[module] = _prepare(module, coverage, interface)
        if len(prepared) < len(users):
            for module in prepared:
                with attempt(module, op):
                    raise CannotSwapError("it shares its config with a module that was left")
            continue
        interface.register()
        _own_configs(model)
        config = users[0].config
        setting = interface.key, getattr(config, interface.key)
        setattr(config, interface.key, IMPLEMENTATION)
        for module, attributes in prepared.items():
            with attempt(module, op) as record:
                record.setting = setting
                extend(module, interface.mixin, coverage.library, **attributes)


def _prepare(module: Any, coverage: Coverage, interface: Interface) -> dict[str, Any]:
    require_known_version()
    attributes = interface.prepare(module, coverage)
    require_unchanged(type(module), module)
    if (name := getattr(module.config, interface.key)) not in (*interface.replaced, IMPLEMENTATION):
        raise CannotSwapError(f"the model is set to use {name}")
    return attributes


def _own_configs(model: nn.Module) -> None:
    """Other models may have been made from the same config."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, transformers.PretrainedConfig):
                vars(module)[name] = copy.deepcopy(value, copies)


def require_swapped(module: nn.Module, mixin: type[Mixin]) -> None:
    """Raises ArgumentError unless `module`, which has called an interface, has that `mixin`."""
    if not isinstance(module, mixin):
        raise ArgumentError(
            f"this {type(module).__name__} has the config of a swapped model, but no library; "
            "call swap_modules on its model, or make that from a config of its own"
        )
