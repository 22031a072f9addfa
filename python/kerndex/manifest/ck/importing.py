"""Reads CK's files, merges the rows that come to one instance, and writes the manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from kerndex.errors import ArgumentError, Complaint, ManifestError
from kerndex.keys import Params
from kerndex.manifest.ck.rows import Entry, entry_of
from kerndex.manifest.ck.source import Row, rows_in
from kerndex.manifest.ck.tile_engine import search_space
from kerndex.manifest.document import MAX_BYTES, Unreadable
from kerndex.manifest.entries import SKIP_ILLEGAL, read_text, text_declarations
from kerndex.manifest.expansion import BLOCK
from kerndex.manifest.writing import manifest_text
from kerndex.targets import Target

_TAKES_ANY_SHAPE = {"gemm_gemm": "MNKOPadding"}


class Imported(NamedTuple):
    """A manifest's text, and what became of the rows. A JSON configuration counts as one row."""

    manifest: str
    rows: int
    imported_rows: int
    instances: int
    # Each row that was not carried over, and each file that has none.
    left_out: list[Complaint]
    notes: list[str]


@dataclass
class _Manifest:
    # By op, and then by the repr of what an entry computes.
    entries: dict[str, dict[str, Params]] = field(default_factory=dict)
    # The specializations of each block of each entry.
    specializations: dict[str, list[str]] = field(default_factory=dict)

    def add_row(self, entry: Entry) -> None:
        op, signature, block, specialization = entry
        whole = self.entries.setdefault(op, {}).setdefault(
            repr(signature), signature | {SKIP_ILLEGAL: True, BLOCK: []}
        )
        listed = self.specializations.setdefault(repr((op, signature, block)), [])
        if not listed:
            whole[BLOCK].append(block | {"specialization": listed})
        if specialization not in listed:
            listed.append(specialization)

    def text(self) -> str:
        return "---\n".join(manifest_text(op, own.values()) for op, own in self.entries.items())


def import_lists(
    paths: Sequence[str], target: Target, dtypes: Sequence[str] = (), layouts: Sequence[str] = ()
) -> Imported:
    """The manifest for `target` of CK's C++ lists and tile_engine configurations at `paths`.

    `dtypes` and `layouts` hold for a configuration that names none. Raises ManifestError if a file
    cannot be read, or if nothing can be carried over.
    """
    texts = {path: _read(path) for path in paths}
    configurations = [path for path, text in texts.items() if _is_json(path, text)]
    rows = rows_in({path: text for path, text in texts.items() if path not in configurations})
    manifest, left_out, notes = _Manifest(), [], dict[str, None]()

    def note(file: str, text: str) -> None:
        notes[f"{file}: {text}"] = None

    for row in rows:
        try:
            entries = _entries_of(row, target)
        except ArgumentError as error:
            left_out.append(Complaint(*row.origin, str(error)))
            continue
        if "GemmSpec" in row.unbound:
            note(
                row.origin.file,
                "no file gives its lists a GemmSpec, so they pad every extent; import their .cpp "
                "files too for CK's own choices",
            )
        for entry in entries:
            manifest.add_row(entry)
    for path in configurations:
        try:
            space = search_space(texts[path], target, dtypes, layouts, partial(note, path))
            for skipped in text_declarations(manifest_text("gemm", [space]), path).skipped:
                note(path, skipped.describe())
        except Unreadable as error:
            left_out.append(Complaint(path, error.line, error.cause))
        except ManifestError as error:
            left_out.append(Complaint(path, 1, error.complaints[0].cause))
        else:
            manifest.entries.setdefault("gemm", {})[repr(space)] = space
    if not manifest.entries:
        nothing = "this holds no row of a CK instance list, such as DeviceGemm_Xdl_CShuffleV3<...>"
        raise ManifestError(left_out or [Complaint(path, 1, nothing) for path in paths])
    text, count = manifest.text(), len(rows) + len(configurations)
    instances = read_text(text, "the imported manifest")
    return Imported(text, count, count - len(left_out), len(instances), left_out, list(notes))


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ManifestError([Complaint(path, 1, f"cannot be read: {error.strerror}")]) from None
    if len(text) > MAX_BYTES:
        raise ManifestError([Complaint(path, 1, f"a file may be {MAX_BYTES // 2**20} MiB at most")])
    if "\0" in text:
        raise ManifestError([Complaint(path, 1, "this is not UTF-8 text; save it as UTF-8")])
    return text


def _is_json(path: str, text: str) -> bool:
    return path.lower().endswith(".json") or text.lstrip().startswith("{")


def _entries_of(row: Row, target: Target) -> list[Entry]:
    """An entry for each use of the row's list. Raises ArgumentError if one is not legal."""
    entries = []
    for arguments in row.uses:
        try:
            entry = entry_of(row.device_op, arguments, target)
        except ArgumentError as error:
            missing = next((name for name in row.unbound if ascii(name) in str(error)), None)
            if missing is None:
                raise
            raise ArgumentError(
                f"{missing} is a parameter of this list; import a file that uses the list too"
            ) from None
        if "Gemm" + entry.specialization in row.unbound or entry.specialization in row.unbound:
            entry = entry._replace(specialization=_TAKES_ANY_SHAPE.get(entry.op, "MNKPadding"))
        if _fault_in(entry):
            # CK's pipelines mostly have one stage in shared memory, so their tiles may need that.
            entry = entry._replace(block=entry.block | {"stages": 1})
        if cause := _fault_in(entry):
            raise ArgumentError(f"kerndex has no such instance: {cause}")
        entries.append(entry)
    return entries


def _fault_in(entry: Entry) -> str | None:
    whole = entry.signature | entry.block | {"specialization": entry.specialization}
    return _first_error(manifest_text(entry.op, [whole]))


@cache
def _first_error(manifest: str) -> str | None:
    try:
        read_text(manifest)
    except ManifestError as error:
        # The advice is for a manifest, and the user has none yet.
        return error.complaints[0].cause.partition("; use ")[0]
    return None
