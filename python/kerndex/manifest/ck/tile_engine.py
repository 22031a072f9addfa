"""A JSON configuration of CK's tile_engine as a search space."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

from kerndex.keys import Params
from kerndex.manifest.ck.rows import own_fp8
from kerndex.manifest.document import Unreadable
from kerndex.manifest.entries import SKIP_ILLEGAL
from kerndex.targets import Target

_MOST_VALUES = 1000
_SECTIONS = ("problem", "tile_config", "trait_config")
_OLDER_NAMES = {"kPadM": "pad_m", "kPadN": "pad_n", "kPadK": "pad_k"}
_SHAPES = {"tile": ("tile", "mnk"), "waves": ("warp", "mn"), "wave_tile": ("warp_tile", "mnk")}
# These change only the speed.
_WITHOUT_EQUIVALENT = ("pipeline", "scheduler", "epilogue", "persistent", "k_block_per_cu")


class _Settings:
    """The file's settings from all its sections. Each is removed as it is read."""

    def __init__(self, text: str) -> None:
        try:
            whole = json.loads(text)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deep, or a number is too long")
            raise Unreadable(getattr(error, "lineno", 1), f"not JSON: {cause}") from None
        self._text, self.left = text, dict[str, Any]()
        for name, value in whole.items() if isinstance(whole, dict) else ():
            section = value if name in _SECTIONS and isinstance(value, dict) else {name: value}
            self.left |= {_OLDER_NAMES.get(own) or str(own): part for own, part in section.items()}

    def refusal(self, name: str, cause: str) -> Unreadable:
        at = max(self._text.find(f'"{name}"'), 0)
        return Unreadable(self._text.count("\n", 0, at) + 1, f"{name[:40]!a} {cause}")

    def take(self, name: str, kind: type, default: Sequence[Any] = ()) -> list[Any]:
        if name not in self.left:
            if not default:
                raise self.refusal(name, "is missing, so this is no GEMM of tile_engine")
            return list(default)
        given = self.left.pop(name)
        try:
            values = given.get("values") or range(
                given["min"], given["max"] + 1, given.get("step", 1)
            )
            excluded = given.get("exclude") or ()
            if len(values) > _MOST_VALUES:
                raise self.refusal(name, f"has more than {_MOST_VALUES} values")
            values = [value for value in values if value not in excluded]
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            values = []
        if not values or any(type(value) is not kind for value in values):
            raise self.refusal(name, f'needs "values" of type {kind.__name__}, or "min" and "max"')
        return list(dict.fromkeys(values))


def search_space(
    text: str,
    target: Target,
    dtypes: Sequence[str],
    layouts: Sequence[str],
    note: Callable[[str], None],
) -> Params:
    """The gemm entry for `target` of the configuration in `text`. Raises Unreadable if it has none.

    `dtypes` and `layouts` hold if the file names none. `note` is told what was assumed or left out.
    """
    settings = _Settings(text)
    shapes = {
        ours: {axis: settings.take(f"{theirs}_{axis}", int) for axis in axes}
        for ours, (theirs, axes) in _SHAPES.items()
    }
    if (warps_k := settings.take("warp_k", int, [1])) != [1]:
        if 1 not in warps_k:
            raise settings.refusal("warp_k", "must include 1; kerndex does not split K among waves")
        note("only a warp_k of 1 is carried over")
    pads = product(*(settings.take(f"pad_{axis}", bool, [True]) for axis in "mnk"))
    padded = ("".join(axis for axis, pad in zip("MNK", own, strict=True) if pad) for own in pads)
    entry = {
        "targets": target.name,
        "dtypes": list(_types(settings, target, dtypes, note)),
        "layouts": _layouts(settings, layouts, note),
        "specialization": [f"{axes}Padding" if axes else "Default" for axes in padded],
        **shapes,
        SKIP_ILLEGAL: True,
    }
    if harmless := [name for name in settings.left if name in _WITHOUT_EQUIVALENT]:
        note(f"these have no equivalent, and change only the speed: {', '.join(harmless)}")
    if others := [ascii(name[:40]) for name in settings.left if name not in _WITHOUT_EQUIVALENT]:
        note(f"these are not carried over, so the instances are plain GEMMs: {', '.join(others)}")
    return entry


def _types(
    settings: _Settings, target: Target, given: Sequence[str], note: Callable[[str], None]
) -> Iterator[Params]:
    def ours(name: str) -> str:
        return own_fp8(target) if name == "fp8" else name

    if "datatype_a" in settings.left:
        for own in product(*(settings.take(f"datatype_{name}", str) for name in "abc")):
            yield dict(zip("abc", map(ours, own), strict=True))
        return
    if not given and "datatype" not in settings.left:
        note("it names no data type, so it is read as f16; --dtype gives others")
    for name in settings.take("datatype", str, given or ["f16"]):
        yield {"a": ours(name)}


def _layouts(settings: _Settings, given: Sequence[str], note: Callable[[str], None]) -> list[str]:
    if "layout_a" in settings.left:
        letters = (settings.take(f"layout_{name}", str) for name in "abc")
        return ["".join(own) for own in product(*letters)]
    if not given:
        note("it names no layout, so it is read as rcr; --layout gives others")
    return list(given or ["rcr"])
