"""Finds the rows in CK's C++ instance lists. It matches brackets, and is no compiler.

A list is `template <parameters> using name = std::tuple<row, row, ...>;`, and a row is a device op
with its template arguments. Other files use the list as `name<arguments>`.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kerndex.instance import Origin

# An interface, such as DeviceGemmV2, has fewer arguments than any op with a tile.
_FEWEST_ARGUMENTS = 20
_MAX_DEPTH = 32
_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?', re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(.*)")
_NAMESPACE = re.compile(r"(?:(?<!\w)\w++)?::")
_ALIAS = re.compile(r"\b(?:using|constexpr\s++\w++)\s++(\w++)\s*+=\s*+([^;=]{1,200}+);")
_TOKEN = re.compile(r"\busing\s++(?P<defined>\w++)\s*+=|(?<!\w)(?P<name>\w++)\s*+<|[<>,;{}]")
_PARAMETER = re.compile(r"(?<!\w)(\w++)\s*+(?:=\s*+(.*))?$", re.DOTALL)


class Row(NamedTuple):
    """One device op in a list."""

    origin: Origin
    device_op: str
    # Its arguments for each use of its list, without namespaces or aliases. Where no file uses the
    # list, a parameter of the list stands as its own name, and is among `unbound`.
    uses: list[tuple[str, ...]]
    unbound: frozenset[str]


class _Template(NamedTuple):
    """`name<arguments>`, in the definition of `within` if that is a list with `parameters`."""

    line: int
    name: str
    arguments: list[str]
    within: str
    parameters: list[str]


def rows_in(sources: Mapping[str, str]) -> list[Row]:
    """The rows of all the `sources`, which map a file's name to its text."""
    codes = {file: _code_of(text) for file, text in sources.items()}
    own_aliases = {file: dict(_ALIAS.findall(code)) for file, code in codes.items()}
    # A file may use what a header defines.
    shared = {name: value for each in own_aliases.values() for name, value in each.items()}
    templates = {file: list(_templates(code)) for file, code in codes.items()}
    lists = {own.within for each in templates.values() for own in each if _is_row(own)}
    uses: dict[str, dict[tuple[str, ...], None]] = {}
    for file, each in templates.items():
        aliases = shared | own_aliases[file]
        for own in each:
            if own.name and own.name in lists and not own.parameters:
                arguments = tuple(_resolved(argument, aliases) for argument in own.arguments)
                uses.setdefault(own.name, {})[arguments] = None
    rows = []
    for file, each in templates.items():
        aliases = shared | own_aliases[file]
        for own in filter(_is_row, each):
            rows.append(_row(file, own, list(uses.get(own.within, [()])), aliases))
    return rows


def _is_row(template: _Template) -> bool:
    return template.name.startswith("Device") and len(template.arguments) >= _FEWEST_ARGUMENTS


def _row(file: str, row: _Template, uses: list[tuple[str, ...]], aliases: dict[str, str]) -> Row:
    declared = [found for text in row.parameters if (found := _PARAMETER.search(text))]
    names = [found[1] for found in declared]
    defaults = {found[1]: _resolved(found[2], aliases) for found in declared if found[2]}
    unbound = frozenset(names[min(map(len, uses)) :]) - defaults.keys()
    arguments = []
    for use in uses:
        bound = {name: name for name in names} | defaults | dict(zip(names, use, strict=False))
        arguments.append(tuple(bound.get(own) or _resolved(own, aliases) for own in row.arguments))
    return Row(Origin(file, row.line), row.name, list(dict.fromkeys(arguments)), unbound)


def _resolved(text: str, aliases: Mapping[str, str]) -> str:
    """Follows a few aliases. `using Row = RowMajor` and `auto Intrawave = Intrawave` both occur."""
    for _ in range(4):
        text = aliases.get(text, text).strip()
    if text.startswith("Tuple<"):
        members = (aliases.get(own.strip(), own).strip() for own in text[6:-1].split(","))
        return f"Tuple<{','.join(members)}>"
    return text


def _code_of(text: str) -> str:
    """Without comments, strings, directives, `#if 0` branches and namespaces. Lines stay put."""
    text = _NOT_CODE.sub(lambda found: " " + "\n" * found[0].count("\n"), text)
    lines = []
    depth = 0
    for line in text.split("\n"):
        directive = _DIRECTIVE.match(line)
        if directive and directive[1].startswith("if"):
            depth += bool(depth or directive[2].strip() == "0")
        elif (
            directive
            and depth
            and (directive[1] == "endif" or (directive[1][:2], depth) == ("el", 1))
        ):
            depth -= 1
        lines.append("" if directive or depth else line)
    return _NAMESPACE.sub("", "\n".join(lines))


def _templates(code: str) -> Iterator[_Template]:
    # For each open bracket: its line, the name before it, and where each argument starts.
    opened: list[tuple[int, str, list[int]]] = []
    within = ""
    parameters: list[str] = []
    line, counted_to = 1, 0
    for token in _TOKEN.finditer(code):
        if token["defined"]:
            within = token["defined"]
        elif token[0].endswith("<") and len(opened) < _MAX_DEPTH:
            line, counted_to = line + code.count("\n", counted_to, token.start()), token.start()
            opened.append((line, token["name"] or "", [token.end()]))
        elif token[0] == "," and opened:
            opened[-1][2].append(token.end())
        elif token[0] == ">" and opened:
            first_line, name, starts = opened.pop()
            ends = (*starts[1:], token.end())
            arguments = [
                code[start : end - 1].strip() for start, end in zip(starts, ends, strict=True)
            ]
            if name == "template":
                parameters = arguments
            else:
                yield _Template(first_line, name, list(filter(None, arguments)), within, parameters)
        elif token[0] in ";{}":
            # What is still open was a comparison, or is a row that was cut short.
            yield from _cut_short(opened)
            opened, within, parameters = [], "", []
    yield from _cut_short(opened)


def _cut_short(opened: list[tuple[int, str, list[int]]]) -> Iterator[_Template]:
    for line, name, starts in opened:
        yield _Template(line, name, [""] * len(starts), "", [])
