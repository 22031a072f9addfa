"""Makes a compiler's messages name the lines of templates, in place of the generated source's.

When a source fails to compile, it is rendered again with a mark on each line that says where the
line came from. `#line` directives would put paths into the source, and so into its object's name,
and could not stand inside a C macro that has several lines.
"""

import re
from collections.abc import Iterator

from jinja2.ext import Extension
from jinja2.lexer import TOKEN_DATA, TOKEN_VARIABLE_BEGIN, Token, TokenStream

# A mark holds only a number, so that filters such as `upper` leave it alone.
_MARK = "\0{}\0"
_MARKS = re.compile("(?:\0([0-9]+)\0)+")
# The "path:line" of each mark, by its number.
_places: dict[int, str] = {}
# The line number beside the code that clang and gcc quote.
_GUTTER = re.compile(r"^ *[0-9]+(?= \| )", re.MULTILINE)


class MarkLines(Extension):
    """Puts a mark before the text of each line of a template, and before each expression."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        """The tokens of `stream`, a template's, with the marks."""

        def mark(line: int) -> str:
            place = f"{stream.filename}:{line}"
            _places[number := abs(hash(place))] = place
            return _MARK.format(number)

        for token in stream:
            if token.type == TOKEN_VARIABLE_BEGIN:
                yield Token(token.lineno, TOKEN_DATA, mark(token.lineno))
            elif token.type == TOKEN_DATA:
                lines = (
                    re.sub(r"(?=\S)", mark(number), line, count=1)
                    for number, line in enumerate(token.value.split("\n"), token.lineno)
                )
                token = Token(token.lineno, TOKEN_DATA, "\n".join(lines))
            yield token


def with_template_lines(log: str, name: str, source: str, marked: str) -> str:
    """A compiler's `log` of the file `name`, with the templates' lines in place of that file's.

    `source` is the file's text, and `marked` the same as rendered with `MarkLines`.
    """
    lines = marked.split("\n")
    # A template that measures or cuts its own text may come out otherwise with the marks.
    if len(lines) != source.count("\n") + 1:
        return log
    places, place = {}, name
    for number, line in enumerate(lines, 1):
        # Of marks side by side, the last is the innermost macro's. A line with none continues a
        # value of several lines.
        if marks := _MARKS.search(line):
            place = _places.get(int(marks[1]), name)
        places[str(number)] = place
    # clang and gcc write name:line:column, and nvcc name(line). The column is not the template's.
    location = re.escape(name) + r"(?::([0-9]+)(?::[0-9]+)?|\(([0-9]+)\))"
    log = re.sub(location, lambda found: places.get(found[1] or found[2], found[0]), log)
    return _GUTTER.sub(lambda found: " " * len(found[0]), log)
