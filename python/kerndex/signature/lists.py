"""The signature of an op that runs several problems of another, such as grouped GEMM."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from kerndex.errors import ArgumentError
from kerndex.signature.layout import Blank, Layout
from kerndex.signature.signature import Signature
from kerndex.signature.tensors import Tensor

MethodT = TypeVar("MethodT")
# From one member's tensors to its problem and its outputs.
InferMember: TypeAlias = Callable[[Mapping[str, Layout]], tuple[Any, dict[str, Blank]]]


class ListSignature(Signature):
    """Each tensor of a call is a list, with an item for each of the problem's `members`.

    Its fields are those of the first member, with its own among them.
    """

    takes_lists = True

    def __init__(
        self,
        member: Signature,
        summary: str,
        fields: Sequence[str],
        after: str,
        without: Sequence[str],
        **inputs: Tensor,
    ) -> None:
        """It has the `member`'s tensors `without` some, and `fields` and `inputs` beside them.

        Its fields follow the member's field `after`, and so stay put when the member gains one.
        """
        self.member = member
        for name, tensor in inputs.items():
            tensor.name = name
        # Its inputs stand before the first output, and so stay put too.
        kept = [item for item in member.declared.items() if item[0] not in without]
        first = [name for name, _ in kept].index(member.outputs[0])
        declared = dict(kept[:first]) | inputs | dict(kept[first:])
        names = member.fields._fields
        place = names.index(after) + 1
        order = (*names[:place], *fields, *names[place:])
        super().__init__(member.problem, declared, summary, order)

    def option_values(self, problem: Any) -> tuple[Any, ...]:
        return self.member.option_values(problem.members[0])

    def spread(self, argument: str, tensors: Any) -> tuple[Any, ...]:
        """Such an argument has a tuple for each member. Each tensor is then a list of theirs."""
        if isinstance(tensors, list | tuple) and tensors and isinstance(tensors[0], list | tuple):
            if len({len(own) if isinstance(own, list | tuple) else None for own in tensors}) != 1:
                raise ArgumentError(f"each group must have the same number of {argument}")
            tensors = [list(own) for own in zip(*tensors, strict=True)]
        return super().spread(argument, tensors)

    def blanks(self, tensors: Mapping[str, Layout], *options: Any) -> dict[str, Blank]:
        return self.each(lambda own: (None, self.member.blanks(own, *options)), tensors)[1]

    def each(
        self, infer: InferMember, tensors: Mapping[str, Layout]
    ) -> tuple[list[Any], dict[str, Blank]]:
        """The members of a call, and all of their outputs."""
        groups: dict[str, dict[str, Layout]] = {}
        for spelled, tensor in tensors.items():
            name, bracket, index = spelled.partition("[")
            if not bracket:
                raise ArgumentError(f"{name} must be a list, with a tensor for each group")
            groups.setdefault(index[:-1], {})[name] = tensor
        members, blanks = [], dict[str, Blank]()
        for index, own in groups.items():
            for name in sorted(groups["0"].keys() - own.keys()):
                raise ArgumentError(f"the lists differ in length: there is no {name}[{index}]")
            try:
                member, made = infer(own)
            except ArgumentError as error:
                raise ArgumentError(f"group {index}: {error}") from None
            members.append(member)
            blanks |= {f"{name}[{index}]": blank for name, blank in made.items()}
        return members, blanks


def listed_layouts(members: Sequence[Any]) -> dict[str, Layout]:
    """The tensors of `members` that are each a batch of one, named as in a[0]."""
    each = [member.layouts() for member in members]
    return {f"{name}[{at}]": own[name].first() for name in each[0] for at, own in enumerate(each)}


def takes_arguments_of(member: Any, without: str, also: str) -> Callable[[MethodT], MethodT]:
    """Shows a constructor as that of the class `member`, `without` one argument, `also` another."""
    kind = inspect.Parameter
    kept = [own for own in inspect.signature(member).parameters.values() if own.name != without]
    listed = [kind("self", kind.POSITIONAL_OR_KEYWORD), *kept]

    def decorate(constructor: Any) -> Any:
        extra = kind(also, kind.KEYWORD_ONLY, default=None)
        constructor.__signature__ = inspect.Signature([*listed, extra])
        return constructor

    return decorate
