"""The one struct that a SimpleOp's kernels take. Every member is made of 8-byte words."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kerndex.signature import Option, Scalar, Signature


class Member(NamedTuple):
    name: str
    # integer, scalar, option, pointer, view or any_view
    kind: str
    # The launcher's expression for each of its words.
    words: list[str]


def members_of(
    signature: Signature, type_fields: Mapping[str, str], computed: Iterable[str]
) -> list[Member]:
    """The fields of a `signature`, the `computed` settings, and then each tensor.

    `type_fields` names the field that holds the type of each tensor whose type is not compiled in.
    """
    tensors, members = signature.tensors, []
    strides = {name: own.storage.field_names(own.label) for name, own in tensors.items()}
    taken = {*tensors, *(field for fields in strides.values() for field in fields)}
    for field in signature.fields._fields:
        own = signature.parameters.get(field.removesuffix("_bits"))
        kind = "scalar" if isinstance(own, Scalar) else "integer"
        if field not in taken:
            name = own.name if isinstance(own, Scalar) else field
            members.append(Member(name, "option" if type(own) is Option else kind, [f"p.{field}"]))
    members += [Member(name, "integer", [f"s.{name}"]) for name in computed]
    for place, (name, fields) in enumerate(strides.items()):
        address, steps = f"intptr_t(tensors[{place}])", [f"p.{field}" for field in fields]
        if name in type_fields:
            words = [address, f"p.{type_fields[name]}", *(steps or ["1"])]
            members.append(Member(name, "any_view", words))
        else:
            members.append(Member(name, "view" if steps else "pointer", [address, *steps]))
    return members
