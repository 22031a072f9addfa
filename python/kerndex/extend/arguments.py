"""The one struct that a SimpleOp's kernels take. Every member is made of 8-byte words."""

from typing import NamedTuple

from kerndex.signature import Option, Scalar, Signature


class Member(NamedTuple):
    name: str
    # integer, scalar, option, pointer or view
    kind: str
    # The launcher's expression for each of its words.
    words: list[str]


def members_of(signature: Signature) -> list[Member]:
    """The problem's fields, then each tensor, then the workspace."""
    tensors, members = signature.tensors, []
    strides = {name: own.storage.field_names(own.label) for name, own in tensors.items()}
    taken = {*tensors, *(field for fields in strides.values() for field in fields)}
    for field in signature.fields._fields:
        own = signature.parameters.get(field.removesuffix("_bits"))
        kind = "scalar" if isinstance(own, Scalar) else "integer"
        if field not in taken:
            name = own.name if isinstance(own, Scalar) else field
            members.append(Member(name, "option" if type(own) is Option else kind, [f"p.{field}"]))
    for place, (name, fields) in enumerate(strides.items()):
        words = [f"intptr_t(tensors[{place}])", *(f"p.{field}" for field in fields)]
        members.append(Member(name, "view" if fields else "pointer", words))
    return members
