"""A file's lines without what terminals and shells add, and the counts that `uniq -c` adds."""

import re
from collections.abc import Iterable, Iterator

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NUMBER = re.compile(r"( *)([1-9][0-9]{0,8})([ \t]+)")
NUMBER_STARTS = " 123456789"
_DATE = re.compile(r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])")
_REST_OF_A_DATE = re.compile(r"[0-9]+:[0-9]|(?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\b")
# The columns that GNU's uniq and BSD's fill with the count. `nl` and `cat -n` fill 6, then a tab.
_GNU_WIDTH, _BSD_WIDTH, _NL_WIDTH = 7, 4, 6
# What may stand between a count and its problem: tags in brackets, a list's dash, a folder.
_ONLY_TAGS = re.compile(r"(?:[(\[][^()\[\]]*[)\]] *)*+(?:- |using .*|\S*/)?")


class LineTooLong(Exception):
    """Its argument is the line's number."""


def cleaned(lines: Iterable[str], most: int) -> Iterator[tuple[int, str]]:
    """Each of `lines` with its number. A command that backslashes continue is one line.

    Raises LineTooLong for one of more than `most` characters.
    """
    command: list[str] = []
    length = 0
    for number, line in enumerate(lines, 1):
        if length + len(line) > most:
            raise LineTooLong(number - len(command))
        if not line.isascii():
            line = line.replace("\N{NO-BREAK SPACE}", " ").replace("\ufeff", "")
        if "\x1b" in line:
            line = _COLOUR.sub("", line)
        if "\\" in line and (command or "-bench" in line) and line.rstrip().endswith("\\"):
            command.append(line.rstrip()[:-1])
            length += len(line)
        elif command:
            yield number - len(command), " ".join([*command, line])
            command, length = [], 0
        else:
            yield number, line
    if command:
        yield number - len(command) + 1, " ".join(command)


def split_count(line: str) -> tuple[int | None, str]:
    """The number at the start of a table's `line`, if there is one, and the rest of the line."""
    match = _NUMBER.match(line)
    return (int(match[2]), line[match.end() :]) if match else (None, line)


def count_in(prefix: str) -> tuple[int, str | None]:
    """The count in the `prefix` before a log line's problem, or 1; and a note if it is unsure."""
    match = _NUMBER.match(prefix)
    if match is None:
        return 1, None
    padding, digits, gap = match.groups()
    width, rest = len(padding + digits), prefix[match.end() :]
    if _DATE.fullmatch(digits) or (gap[0] == "\t" and width == _NL_WIDTH):
        return 1, None
    if padding and width == _GNU_WIDTH:
        return int(digits), None
    if _REST_OF_A_DATE.match(rest) and not (padding and width == _BSD_WIDTH):
        return 1, None
    if padding:
        return int(digits), None
    if width >= _GNU_WIDTH or _ONLY_TAGS.fullmatch(rest):
        return int(digits), "a number at the start of a line is read as a count from uniq -c"
    return 1, (
        "a number at the start of a line is not read as a count, since it may be a process id; "
        "keep the spaces that uniq -c puts before a count"
    )
