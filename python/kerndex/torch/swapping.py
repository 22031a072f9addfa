"""Puts kerndex's modules in the place of a model's own."""

from typing import TypeVar

from torch import nn

from kerndex.dispatch.library import Library
from kerndex.dispatch.loading import library_named
from kerndex.torch.conditions import Coverage, require_unchanged
from kerndex.torch.modules import Conv1D, LayerNorm, LibraryModule, Linear, RMSNorm
from kerndex.torch.records import CannotSwapError, attempt, undo

Model = TypeVar("Model", bound=nn.Module)
_REPLACEMENTS: dict[str, type[LibraryModule]] = {
    "torch.nn.modules.linear.Linear": Linear,
    "torch.nn.modules.normalization.LayerNorm": LayerNorm,
    "torch.nn.modules.normalization.RMSNorm": RMSNorm,
    "transformers.pytorch_utils.Conv1D": Conv1D,
}


def swap_modules(model: Model, library: Library | None = None) -> Model:
    """Makes a model run on kerndex's kernels, and returns it. `summarize` tells what was done.

    It swaps linear layers and norms, and in a model of transformers also attention, RoPE, gated
    MLPs, routers and experts. Parameters, hooks and names stay. A module is left alone if the
    library cannot run it, or if it may compute something else, as a subclass may.

    Args:
        model: The model, which is changed in place. An earlier swap is undone first.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """
    coverage = Coverage(library or library_named(None), model)
    for module in model.modules():
        undo(module)
        if isinstance(module, LibraryModule):
            module.library = coverage.library
        else:
            _swap_layer(module, coverage)
    if any(type(each).__module__.startswith("transformers.models.") for each in model.modules()):
        # Imported only now, since it imports transformers.
        from kerndex.torch.huggingface import swap_transformers

        swap_transformers(model, coverage)
    return model


def _swap_layer(module: nn.Module, coverage: Coverage) -> None:
    for kind in type(module).__mro__:
        if replacement := _REPLACEMENTS.get(f"{kind.__module__}.{kind.__name__}"):
            with attempt(module, replacement.op):
                if kind is not type(module):
                    raise CannotSwapError(
                        f"a subclass of {kind.__name__} may compute something else"
                    )
                require_unchanged(kind, module)
                # Under autocast, only a call shows the type.
                coverage.require_op(replacement.op)
                module.__class__ = replacement
                vars(module).update(library=coverage.library)
