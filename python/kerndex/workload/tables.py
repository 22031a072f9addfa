"""Tables with a header: plain CSV, and AITER's."""

import csv
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops import all_ops, op_named
from kerndex.ops.gemm.problem import Gemm
from kerndex.problems import constructed, parameters_of, usable
from kerndex.workload import aiter, aiter_moe, blas
from kerndex.workload.values import (
    Defaults,
    Parsed,
    arguments_of,
    data_type,
    parsed,
    weight_of,
)

_SEPARATORS = ",;\t| "
_MAX_HEADER = 4096
_SYNONYMS = {
    **dict.fromkeys(("outdtype", "otype", "output_dtype", "out_type"), "out_dtype"),
    **dict.fromkeys(("count", "calls", "call_count", "frequency"), "weight"),
    "top_k": "topk",
    **dict.fromkeys(("b", "batch_size"), "batch"),
    **dict.fromkeys(("data_type", "datatype", "indtype", "in_dtype"), "dtype"),
    **{f"{prefix}{x}": f"trans{x}" for x in "ab" for prefix in ("trans_", "transpose")},
}
# These are quick to test on every line of a log, and every header passes them.
_NEEDED = (("m", "n", "k"), ("op",), ("token", "expert"))
_WORD = re.compile(r"\w+")
_KEY_CELL = re.compile(r"[kKpP] *+(?:[,;\t|\"]|$)")
# hipblaslt-bench numbers the header of each solution's results.
_HEADER_PREFIX = re.compile(r"[# ]*(?:\[[0-9]+\]:)?")
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?\b.*|(?:sum|average|mean):?", re.IGNORECASE)
_ONLY_WORDS = re.compile(r"[-\w#\" ]++")


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ArgumentError(f"this is not a row of a table: {error}") from None
    return [cell.strip() for cell in cells]


def _arguments(kind: Any, cells: Mapping[str, str]) -> dict[str, Any]:
    arguments = arguments_of(kind, {name: text.lower() for name, text in cells.items()})
    types = (name for name, value in arguments.items() if value and name.endswith("dtype"))
    return arguments | {name: data_type(cells[name]) for name in types}


def _gemm(file_name: str, cells: Mapping[str, str], defaults: Defaults) -> Any:
    own = {name: text for name, text in cells.items() if name not in aiter.GEMM_COLUMNS}
    return usable(aiter.gemm_of(cells, _arguments(Gemm, own), defaults, file_name))


def _blas_gemm(cells: Mapping[str, str], defaults: Defaults) -> Gemm:
    renamed = {
        "dtype": "precision",
        "out_dtype": "d_type",
        "batch": "batch_count",
        "bias": "bias_vector",
    }
    return blas.gemm_of({renamed.get(name, name): text for name, text in cells.items()}, defaults)


def _any_op(cells: Mapping[str, str], defaults: Defaults) -> Any:
    op = op_named(cells.get("op", ""))
    others = _fields_of_every_op() - parameters_of(op.problem).keys()
    for name in sorted(cells.keys() & others):
        raise ArgumentError(f"a {op.name} problem has no {name}; leave that cell empty")
    arguments = _arguments(op.problem, cells)
    arguments["dtype"] = defaults.input_type(cells.get("dtype"))
    return usable(constructed(op.problem, arguments, f"a {op.name} problem"))


def _fields_of_every_op() -> set[str]:
    return {name for op in all_ops().values() for name in parameters_of(op.problem)}


Reader = Callable[[Mapping[str, str], Defaults], Any]


def _reader_for(columns: Collection[str], file_name: str) -> tuple[Reader, Collection[str]] | None:
    """What reads the rows under these columns, and the columns that it knows."""
    if "op" in columns and len(_fields_of_every_op().intersection(columns)) >= 2:
        return _any_op, {"op", *_fields_of_every_op()}
    if all(name in columns for name in aiter_moe.EXTENTS):
        return aiter_moe.moe_of, aiter_moe.COLUMNS
    if not all(name in columns for name in "mnk"):
        return None
    if "transa" in columns or "transb" in columns:
        return _blas_gemm, {*blas.FLAGS, "dtype", "out_dtype", "batch", "bias"}
    return partial(_gemm, file_name), {*aiter.GEMM_COLUMNS, *parameters_of(Gemm)}


class Table:
    """The `columns` of a header, of which `read` takes those that are `known` from each row."""

    def __init__(
        self, separator: str, columns: list[str], read: Reader, known: Collection[str]
    ) -> None:
        self._separator, self._columns, self._read = separator, columns, read
        self._known = {*known, "weight"}
        self.unused = [name for name in columns if name and name not in self._known]
        self._least_cells = max(at for at, name in enumerate(columns, 1) if name in self._known)
        self._repeated = [name for name in sorted(self._known) if columns.count(name) > 1]

    @classmethod
    def under(cls, line: str, file_name: str) -> "Table | None":
        """The table whose header is `line`, if it is one. AITER's types are in the `file_name`."""
        has_cells = line.count(",") > 1 or ";" in line or "\t" in line or "|" in line
        is_likely = (has_cells and _KEY_CELL.search(line)) or _ONLY_WORDS.fullmatch(line)
        if not is_likely or len(line) > _MAX_HEADER:
            return None
        line = _HEADER_PREFIX.sub("", line, count=1)
        words = set(_WORD.findall(line.lower()))
        if not any(words.issuperset(needed) for needed in _NEEDED):
            return None
        for separator in _SEPARATORS:
            spelled = _cells(line, separator)
            names = [re.sub(r"[-\s]+", "_", cell.lower()) for cell in spelled]
            columns = [_SYNONYMS.get(name, name) for name in names]
            found = _reader_for(columns, file_name)
            # Words with spaces between them are a header only if each is a known column.
            if found and (separator != " " or set(columns) <= {*found[1], "weight"}):
                return cls(separator, columns, *found)
        return None

    def fits(self, line: str) -> bool:
        """Whether `line` has as many separators as the header."""
        return self._separator != " " and line.count(self._separator) == len(self._columns) - 1

    def is_labelled(self, line: str) -> bool:
        """Whether `line` may be a row whose first cell is free text, such as a layer's name."""
        enough = line.count(self._separator) >= self._least_cells - 1
        return self._columns[0] not in self._known and enough

    def is_total(self, line: str) -> bool:
        """Whether `line` is labelled as a spreadsheet's sum or mean of the other rows."""
        label = line.lstrip(self._separator + " ").partition(self._separator)[0].strip(' "*')
        return self._columns[0] != "op" and bool(_TOTAL.fullmatch(label))

    def row(self, line: str, defaults: Defaults) -> Parsed:
        """The problem and the weight in `line`, with `defaults` for what it leaves out."""
        for name in self._repeated:
            raise ArgumentError(f"the header has two columns for {name}")
        cells = _cells(line, self._separator)
        if len(cells) < self._least_cells and line.count('"') % 2:
            raise ArgumentError("a cell in quotes runs on past this line; remove its line break")
        if len(cells) < self._least_cells or any(cells[len(self._columns) :]):
            raise ArgumentError(
                f"this row has {len(cells)} cells, and the header {len(self._columns)}: "
                f"{line[:100]!a}"
            )
        named = {
            name: text
            for name, text in zip(self._columns, cells, strict=False)
            if text and name in self._known
        }
        weight = weight_of(named.pop("weight", "1"))
        return parsed(line, weight, self._read, named, defaults)
