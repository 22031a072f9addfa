"""The one struct that a SimpleOp's kernels take. Every member is made of 8-byte words."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from kerndex.signature import Option, Scalar, Signature


class Member(NamedTuple):
    name: str
    # integer, divisor, scalar, option, pointer, view or any_view
    kind: str
    # The launcher's expression for each of its words.
    words: list[str]


def members_of(
    signature: Signature,
    type_fields: Mapping[str, str],
    computed: Iterable[str],
    divisors: Container[str],
) -> list[Member]:
    """The fields of a `signature`, the `computed` settings, and then each tensor.

    `type_fields` names the field that holds the type of each tensor whose type is not compiled in.
    The integers that `divisors` names become a Divisor.
    """
    tensors, members = signature.tensors, []
    strides = {name: own.storage.field_names(own.label) for name, own in tensors.items()}
    taken = {*tensors, *(field for fields in strides.values() for field in fields)}
    for field in signature.fields._fields:
        own = signature.parameters.get(field.removesuffix("_bits"))
        kind = "scalar" if isinstance(own, Scalar) else "integer"
        if field not in taken:
            name = own.name if isinstance(own, Scalar) else field
            kind = "option" if isinstance(own, Option) else kind
            members.append(Member(name, kind, [f"p.{field}"]))
    members += [Member(name, "integer", [f"s.{name}"]) for name in computed]
    members = [_divisor(own) if own.name in divisors else own for own in members]
    for place, (name, fields) in enumerate(strides.items()):
        address, steps = f"intptr_t(tensors[{place}])", [f"p.{field}" for field in fields]
        if name in type_fields:
            words = [address, f"p.{type_fields[name]}", *(steps or ["1"])]
            members.append(Member(name, "any_view", words))
        else:
            members.append(Member(name, "view" if steps else "pointer", [address, *steps]))
    return members


def _divisor(integer: Member) -> Member:
    words = [f"divisor_word({integer.words[0]}, {half})" for half in (0, 1)]
    return Member(integer.name, "divisor", words)
