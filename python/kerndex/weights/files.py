"""Packed weights in a safetensors file.

A weight's tensors are <name>.values and so on. The file's metadata has the key kerndex_weights: a
JSON object with each weight's own metadata, by its name.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from kerndex.errors import ArgumentError
from kerndex.outputs import Kind, replacing
from kerndex.weights.arrays import contiguous, copied, is_torch
from kerndex.weights.packed import PackedWeight

_KEY = "kerndex_weights"


def save_weights(path: str | os.PathLike[str], weights: Mapping[str, PackedWeight]) -> None:
    """Writes packed weights to a safetensors file.

    Args:
        path: The file. One that holds anything but packed weights is not replaced.
        weights: The weights, by any names.
    """
    if not isinstance(weights, Mapping):
        raise ArgumentError(f"weights must be a dict by name, not a {type(weights).__name__}")
    tensors = {}
    for name, weight in weights.items():
        if not isinstance(name, str) or not isinstance(weight, PackedWeight):
            raise ArgumentError(
                f"weights must map text to a PackedWeight, not {name!r} to {type(weight).__name__}"
            )
        for part, own in PackedWeight.from_tensors(weight.tensors, weight.metadata).tensors.items():
            tensors[f"{name}.{part}"] = contiguous(own.numpy(force=True) if is_torch(own) else own)
    if Path(path).exists() and not Path(path).is_file():
        raise ArgumentError(f"{path} is not a plain file; name another output")
    metadata = json.dumps({name: weight.metadata for name, weight in weights.items()})
    with replacing(Path(path), Kind.PACKED_WEIGHTS) as file:
        # safetensors makes a file that only its owner can read, whatever the umask.
        file.touch()
        mode = file.stat().st_mode
        try:
            safetensors.numpy.save_file(tensors, file, {_KEY: metadata})
        except SafetensorError as error:
            raise ArgumentError(f"{path} cannot be written: {error}") from None
        file.chmod(mode)


def _listed(text: str | None) -> dict[str, Any]:
    if text is None:
        raise ArgumentError(
            "it holds no packed weights; give a checkpoint's tensors to pack_weight"
        )
    found = json.loads(text)
    if not isinstance(found, dict) or not all(isinstance(own, dict) for own in found.values()):
        raise ArgumentError(f"its {_KEY} is not an object of objects")
    return found


def load_weights(path: str | os.PathLike[str], device: Any = None) -> dict[str, PackedWeight]:
    """Reads the packed weights that `save_weights` wrote, by their names.

    Args:
        path: The file.
        device: Where to put them as PyTorch tensors, such as "cuda". By default they are NumPy's.
    """
    weights, within = {}, ""
    try:
        with safe_open(path, "numpy") as file:
            listed = _listed((file.metadata() or {}).get(_KEY))
            keys: dict[str, dict[str, str]] = {}
            for key in file.offset_keys():
                name, _, part = key.rpartition(".")
                keys.setdefault(name, {})[part] = key
            for name, metadata in listed.items():
                within = f"in {name[:200]!a}, "
                # A copy is aligned, and outlives the file.
                own = {
                    part: copied(file.get_tensor(key)) for part, key in keys.get(name, {}).items()
                }
                weight = PackedWeight.from_tensors(own, metadata)
                weights[name] = weight if device is None else weight.to(device)
    except (OSError, SafetensorError, ValueError) as error:
        raise ArgumentError(f"{path} cannot be read: {within}{error}") from None
    return weights
