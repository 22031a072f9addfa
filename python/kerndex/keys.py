"""The kinds of value that a manifest key can have, and how an op declares its keys."""

import dataclasses
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from kerndex.dtypes import SPELLINGS, TENSOR_TYPES
from kerndex.errors import unknown
from kerndex.targets import Target

# An instance's parameters as a manifest spells them: text, numbers, flags and maps of those.
Params: TypeAlias = dict[str, Any]
Schema: TypeAlias = dict[str, Any]


# Not an ABC, whose isinstance is slow enough to show in reading a large manifest.
class Kind:
    """How a key's value is parsed, loaded, described in JSON Schema and shown in an id."""

    @abstractmethod
    def parse(self, text: str) -> Any:
        """The value in its one canonical spelling. A ValueError says what would be legal."""

    @abstractmethod
    def schema(self) -> Schema:
        """The JSON Schema of one value."""

    def load(self, value: Any) -> Any:
        """The parsed value as an op's code wants it."""
        return value

    def label(self, value: Any) -> str:
        """The value in an instance's id."""
        return str(value)


def each_of(schema: Schema) -> Schema:
    """The `schema` of one value, widened to take a list of them too."""
    return {"anyOf": [schema, {"type": "array", "items": schema, "minItems": 1}]}


class Choice(Kind):
    """One of some `values`, in any case. `what` names it in errors; `aliases` map to values."""

    def __init__(self, what: str, values: Iterable[str], aliases: Mapping[str, str] = {}) -> None:
        self.what, self._values, self._aliases = what, tuple(values), aliases
        self._spellings_of = cache(self._spell)

    @property
    def values(self) -> tuple[str, ...]:
        """The canonical spellings."""
        return self._values

    def _spell(self, values: tuple[str, ...]) -> dict[str, str]:
        return {value.lower(): value for value in values} | {
            alias: value for alias, value in self._aliases.items() if value in values
        }

    def parse(self, text: str) -> str:
        value = self._spellings_of(self.values).get(text.strip().lower())
        if value is None:
            raise ValueError(unknown(self.what, text, self.values))
        return value

    def schema(self) -> Schema:
        return {"enum": list(dict.fromkeys([*self.values, *self._spellings_of(self.values)]))}


def data_type(*names: str) -> Choice:
    """One of the data types of these `names`, or any tensor's if none is given."""
    # Only masks are bool, and no manifest declares their type.
    legal = (name for name in names or TENSOR_TYPES if name != "bool")
    return Choice("data type", legal, SPELLINGS)


@dataclass(frozen=True, eq=False)
class Integer(Kind):
    """A whole number from `least` to `most`."""

    least: int
    most: int

    def parse(self, text: str) -> int:
        if (
            not re.fullmatch(r"[0-9]{1,9}", text.strip())
            or not self.least <= int(text) <= self.most
        ):
            raise ValueError(
                f"{text[:40]!r} is not a whole number from {self.least} to {self.most}"
            )
        return int(text)

    def schema(self) -> Schema:
        return {"type": "integer", "minimum": self.least, "maximum": self.most}


class Flag(Kind):
    """true or false."""

    def parse(self, text: str) -> bool:
        word = text.strip().lower()
        if word not in ("true", "yes", "on", "false", "no", "off"):
            raise ValueError(f"{text[:40]!r} is neither true nor false")
        return word in ("true", "yes", "on")

    def schema(self) -> Schema:
        return {"type": "boolean"}

    def label(self, value: Any) -> str:
        return "" if value else "0"


class Extents(NamedTuple):
    """A shape, MxN or MxNxK."""

    m: int
    n: int
    k: int = 0

    def __str__(self) -> str:
        return "x".join(str(extent) for extent in self if extent)


@dataclass(frozen=True, eq=False)
class Shape(Kind):
    """Extents with x between them, as many as `example` has: 2x2, or 128x128x32."""

    example: str

    def parse(self, text: str) -> str:
        parts = [part.strip() for part in re.split(r"[x\u00d7*]", text.lower())]
        if len(parts) != self.example.count("x") + 1 or not all(
            re.fullmatch(r"0{0,6}[1-9][0-9]{0,6}", part) for part in parts
        ):
            raise ValueError(
                f"{text[:40]!r} is not a shape of positive extents like {self.example}"
            )
        return "x".join(str(int(part)) for part in parts)

    def schema(self) -> Schema:
        return {
            "type": "string",
            "pattern": f"^[0-9]+( *[xX] *[0-9]+){{{self.example.count('x')}}}$",
        }

    def load(self, value: Any) -> Extents:
        return _extents(value)


@lru_cache(4096)
def _extents(shape: str) -> Extents:
    return Extents(*map(int, shape.split("x")))


@dataclass(frozen=True, eq=False)
class Record(Kind):
    """A map of named values. A single value stands for each of the fields in `spread`.

    `usual` fills in a map that is a field of another, and so has no key's default.
    """

    fields: Mapping[str, Kind]
    spread: tuple[str, ...]
    separator: str = "_"
    usual: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _known: dict[object, tuple[SimpleNamespace, str]] = dataclasses.field(
        default_factory=dict, init=False, repr=False
    )

    def parse(self, text: str) -> Params:
        if not self.spread:
            raise ValueError(f"{text[:40]!r} is not a map of {', '.join(self.fields)}")
        return {name: self.fields[name].parse(text) for name in self.spread}

    def schema(self) -> Schema:
        properties = {name: each_of(kind.schema()) for name, kind in self.fields.items()}
        whole = {"type": "object", "properties": properties, "additionalProperties": False}
        return {"anyOf": [whole, self.fields[self.spread[0]].schema()]} if self.spread else whole

    def load(self, value: Any) -> SimpleNamespace:
        return self._forms(value)[0]

    def label(self, value: Any) -> str:
        return self._forms(value)[1]

    @cached_property
    def _holds_maps(self) -> bool:
        return any(isinstance(kind, Record) for kind in self.fields.values())

    def _forms(self, value: Params) -> tuple[SimpleNamespace, str]:
        """Thousands of instances have the same few maps, and so share what they load as."""
        frozen = repr(value) if self._holds_maps else tuple(value.items())
        if frozen not in self._known:
            whole = {**self.usual, **value}
            parts = [
                (name, kind, whole[name]) for name, kind in self.fields.items() if name in whole
            ]
            self._known[frozen] = (
                SimpleNamespace(**{name: kind.load(part) for name, kind, part in parts}),
                self.separator.join(kind.label(part) for _, kind, part in parts),
            )
        return self._known[frozen]


REQUIRED: Any = object()


class Key(NamedTuple):
    """A declared manifest key. `key` describes the members."""

    kind: Kind
    doc: str
    default: Any
    tag: str | None
    always: bool
    searched: bool


def key(
    kind: Kind,
    doc: str,
    default: Any | Callable[[Target, Params], Any] = REQUIRED,
    *,
    tag: str | None = "",
    always: bool = False,
    searched: bool = True,
) -> Any:
    """Declares a field of an op's Config as a manifest key.

    `kind` is what values it takes, and `doc` is its help. The `default` may be a function of the
    target and of the keys declared before; without one the key is required.

    An instance's id shows the value after `tag`, unless that is None. It leaves out a default value
    unless `always` is set, so a key that is added later, without `always`, changes no id.

    `kerndex search` tries other values of the key, unless `searched` is false. That is for a key
    that gives up accuracy, or only narrows the problems that an instance takes.
    """
    declared = Key(kind, doc, default, tag, always or default is REQUIRED, searched)
    return dataclasses.field(metadata={"key": declared})


@cache
def keys_of(config: type) -> dict[str, Key]:
    """The keys that the `config` class declares, in order."""
    fields = dataclasses.fields(config)
    return {field.name: field.metadata["key"] for field in fields if "key" in field.metadata}
