"""The Markdown of card_report.py: what each step printed, below a summary that is read from it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from kerndex.outputs import Kind, write_output

VERSION = 1
PASSED = "Passed"
# On an H100: the least geometric mean of each family, and the least for any one shape.
_SERVER_TARGETS = {
    "servers-bf16": (1.04, 0.93),
    "servers-fp8-row": (1.0, 0.92),
    "servers-fp8-block": (1.02, 0.9),
    "servers-moe": (1.05, 0.95),
    "servers-moe-fp8": (1.05, 0.92),
    "servers-rmsnorm": (1.0, 0.95),
}
FAMILY_TARGETS = {
    **_SERVER_TARGETS,
    **{f"{name}-fresh": target for name, target in _SERVER_TARGETS.items()},
    "gemm-between": (1.0, 0.93),
    **dict.fromkeys(("gemm-f32", "gemm-crr", "gemm-batched"), (0.9, 0.9)),
    "gemm-int4": (1.15, 0.9),
    "gemm": (1.03, 0.95),
    "gemm-ragged": (4.0, None),
    **dict.fromkeys(("llama-70b", "random-rcr", "random-rrr"), (1.0, 0.85)),
    **dict.fromkeys(("bias-gelu_tanh", "bias-gelu"), (1.05, None)),
    "gemm-fp8": (1.25, 0.95),
    "grouped": (1.15, 0.95),
    "gemm_gemm": (2.0, 0.95),
    "layernorm": (1.3, 0.95),
    "moe": (1.25, 1.0),
    **dict.fromkeys(("act_and_mul", "quantize", "rope", "cache_append"), (1.3, 1.0)),
    **dict.fromkeys(("norm_rope_append", "topk_routing"), (1.3, 1.0)),
    "attention": (1.0, 0.9),
    "attention-decode-paged16": (1.02, 0.97),
    "attention-decode-fp8": (1.7, None),
}
# The most that a table's column may add up to, over one row or with None over all.
_BARE, _LOOP = "Of an empty kernel, from C", "gfx942 f16 rcr 256x256x32"
LIMITS = {
    "Host time of a plan, in bare launches": (_BARE, "plan(out=)", 1.5),
    "Host time of `lib.gemm(out=)`, in bare launches": (_BARE, "lib.gemm(out=)", 2),
    f"{_LOOP}: instructions beside the MFMAs": ("Others for each 32 of K", _LOOP, 77),
    f"{_LOOP}: llvm-mca cycles": ("llvm-mca cycles", _LOOP, 561),
    "Tuned AMD loops: cycles from bank conflicts": ("From bank conflicts", None, 0),
    "Tuned AMD loops: barriers without their wait": ("Without their wait", None, 0),
    "Tuned AMD loops that spill": ("Loops that spill", None, 0),
}
_SUMMARY = ("Family", "Peer", "Shapes", "Geometric mean", "Worst", "At", "Target", "")
_HEAD = re.compile(r"<!-- card_report\.py, version (\d+) -->\n# kerndex(?: on (.*))?\n")
_STEP = re.compile(r"^<!-- step (\w+) -->\n## \w+\n\n", re.MULTILINE)
# The line that harness.print_family ends with. A family that was cut short has none.
_FIGURES = re.compile(r"^(\S+): geometric mean ([\d.]+); worst ([\d.]+), at (.*)", re.MULTILINE)


class Family(NamedTuple):
    name: str
    peers: str
    ratios: list[float]
    mean: float
    worst: float
    worst_shape: str


def _runs_of_lines(text: str) -> Iterator[tuple[bool, list[str]]]:
    """Each table, as True and its lines, and what lies between them."""
    for is_table, lines in groupby(text.splitlines(), lambda line: line.startswith("|")):
        yield is_table, list(lines)


def section(output: str, verdict: str) -> str:
    """A step's tables as tables, and whatever else it printed as it is."""
    parts = []
    for is_table, lines in _runs_of_lines(output):
        text = "\n".join(line if is_table else f"    {line}".rstrip() for line in lines)
        parts += [text.strip("\n")] * bool(text.strip())
    return "\n\n".join((*parts, verdict))


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    lines = (f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))
    return ["\n".join(lines)] * bool(rows)


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line[1:].split("|")[:-1]]


def _mark(met: bool) -> str:
    return "met" if met else "**missed**"


@dataclass
class Report:
    # Empty while no step has needed one.
    card: str
    steps: dict[str, str]

    @classmethod
    def read(cls, file: Path) -> "Report":
        head, *parts = _STEP.split(file.read_text("utf-8"))
        if not (found := _HEAD.match(head)):
            raise ValueError(f"{file} is not a report of card_report.py")
        if int(found[1]) > VERSION:
            raise ValueError(f"{file} is a report of version {found[1]}; this reads {VERSION}")
        texts = (text.rstrip("\n") for text in parts[1::2])
        return cls(found[2] or "", dict(zip(parts[::2], texts, strict=True)))

    def take(self, other: "Report") -> None:
        if self.card and other.card and self.card != other.card:
            raise ValueError(f"a report cannot hold both {self.card} and {other.card}")
        self.card = self.card or other.card
        self.steps |= other.steps

    def write(self, file: Path, chart: Path, order: Sequence[str]) -> None:
        self.steps = {step: self.steps[step] for step in order if step in self.steps} | self.steps
        link = f"![Each shape's speed against its peer](<{os.path.relpath(chart, file.parent)}>)"
        parts = (
            f"<!-- card_report.py, version {VERSION} -->\n# kerndex"
            + f" on {self.card}" * bool(self.card),
            self.summary(order),
            *[link] * bool(self.families()),
            *(f"<!-- step {step} -->\n## {step}\n\n{text}" for step, text in self.steps.items()),
        )
        write_output(file, Kind.CARD_REPORT, "\n\n".join(parts) + "\n")

    def published(self, page: str) -> str:
        """The text of `page`, with this report's figures in the tables that both have.

        A table is known by its whole head. Its first cell is not enough, since a family's name
        also begins that family's row of the summary. Steps that did not pass are left out, and the
        summary keeps the rows of the families that they would have had.
        """
        if "H100" not in self.card:
            raise ValueError(f"the published figures are an H100's, and this is {self.card!r}")
        verdicts = self.verdicts()
        passed = Report(
            self.card, {step: own for step, own in self.steps.items() if PASSED in verdicts[step]}
        )
        tables = {tuple(head): rows for head, *rows in passed._tables()}
        summary = {family.name: passed._family_row(family) for family in passed.families()}
        parts = []
        for is_table, lines in _runs_of_lines(page):
            head = tuple(_cells(lines[0])) if is_table else None
            if head == _SUMMARY:
                earlier = {row[0]: row for row in map(_cells, lines[2:])}
                parts += _table(head, [*(earlier | summary).values()])
            elif head and tables.get(head):
                parts += _table(head, tables[head])
            else:
                parts += lines
        return "\n".join(parts) + "\n"

    def verdicts(self) -> dict[str, str]:
        return {step: text.rpartition("\n")[2] for step, text in self.steps.items()}

    def _tables(self) -> Iterator[list[list[str]]]:
        """Each table's head, and then its rows."""
        for is_table, lines in _runs_of_lines("\n\n".join(self.steps.values())):
            if is_table:
                yield [_cells(line) for line in (lines[0], *lines[2:])]

    def families(self) -> list[Family]:
        text, families = re.sub(r"(?m)^    ", "", "\n".join(self.steps.values())), []
        for found in _FIGURES.finditer(text):
            name, mean, worst, shape = found.groups()
            own = text[text.rindex(f"| {name} | kerndex", 0, found.start()) : found.start()]
            rows = re.findall(r"(?m)^\| .+? \| [\d.]+ \| (.+?) \| [\d.]+ \| ([\d.]+) \|", own)
            peers = ", ".join(sorted({peer for peer, _ in rows}))
            ratios = [float(ratio) for _, ratio in rows]
            families.append(Family(name, peers, ratios, float(mean), float(worst), shape))
        return families

    def _family_row(self, family: Family) -> tuple[object, ...]:
        name, peers, ratios, mean, worst, shape = family
        target = ("", "")
        if "H100" in self.card and name in FAMILY_TARGETS:
            least_mean, least = FAMILY_TARGETS[name]
            target = (
                f"{least_mean}" + f"; none under {least}" * bool(least),
                _mark(mean >= least_mean and worst >= (least or 0)),
            )
        return name, peers, len(ratios), f"{mean:.3f}", f"{worst:.3f}", shape, *target

    def _limit_rows(self) -> Iterator[tuple[object, ...]]:
        for name, (column, label, most) in LIMITS.items():
            cells = [
                row[head.index(column)].replace(",", "")
                for head, *rows in self._tables()
                for row in rows
                if column in head and len(row) == len(head) and label in (None, row[0])
            ]
            if cells and all(re.fullmatch(r"[\d.]+", cell) for cell in cells):
                figure = sum(map(float, cells))
                yield name, f"{figure:g}", most, _mark(figure <= most)

    def summary(self, order: Sequence[str]) -> str:
        verdicts = self.verdicts()
        by_verdict: dict[str, list[str]] = {}
        for step in dict.fromkeys((*order, *verdicts)):
            verdict = verdicts.get(step, "Not run").partition(" after ")[0]
            by_verdict.setdefault(verdict, []).append(step)
        parts = (
            "A ratio is the peer's time over kerndex's, from the same run.",
            *_table(_SUMMARY, [self._family_row(family) for family in self.families()]),
            *_table(("Figure", "Found", "At most", ""), list(self._limit_rows())),
            " ".join(f"{verdict}: {', '.join(steps)}." for verdict, steps in by_verdict.items()),
        )
        return "\n\n".join(parts)
