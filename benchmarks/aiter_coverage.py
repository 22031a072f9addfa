"""The share of the rows of AITER's tuned tables that the shipped manifests cover. It needs no GPU.

Each row counts for the card that it names. One that names none counts for gfx950 if it has 256
compute units, and otherwise for gfx942.
"""

import argparse
import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from kerndex.errors import WorkloadError
from kerndex.select import ManifestRegistry, card_of
from kerndex.targets import TARGETS
from kerndex.workload import read_workload
from kerndex.workload.coverage import NONE, services


def rows_by_card(table: Path) -> tuple[str, dict[str, list[str]]]:
    header, *lines = (line for line in table.read_text().splitlines() if line.strip())
    cards: dict[str, list[str]] = {}
    for line, row in zip(lines, csv.DictReader([header, *lines]), strict=True):
        card = row.get("gfx") or ("gfx950" if row.get("cu_num") == "256" else "gfx942")
        cards.setdefault(card, []).append(line)
    return header, cards


def outcomes(
    shipped: ManifestRegistry, file: Path, card: str, rows: int
) -> Iterator[tuple[str, float]]:
    """What becomes of the `rows` of `file` on that `card`, each outcome with its count."""
    if card not in TARGETS:
        yield f"{card} is no target", rows
        return
    try:
        workload = read_workload(file, targets=card)
    except WorkloadError as error:
        yield f"unreadable: {error.complaints[0].cause}", rows
        return
    yield from ((own.reason, own.weight) for own in workload.inexpressible)
    yield from ((f"unreadable: {own.cause}", 1) for own in workload.unreadable)
    found = services(card_of(shipped, card), [entry.problem for entry in workload.entries])
    for entry, service in zip(workload.entries, found, strict=True):
        yield str(service.reason) if service.status == NONE else service.status, entry.weight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, help="the folder aiter/configs of a checkout")
    tables = sorted(parser.parse_args().configs.rglob("*.csv"))
    shipped, counts = ManifestRegistry(), Counter[str]()
    with TemporaryDirectory() as folder:
        for table in (own for own in tables if "untuned" not in own.name):
            header, cards = rows_by_card(table)
            for card, lines in cards.items():
                # A table's name gives its types.
                file = Path(folder, table.name)
                file.write_text("\n".join([header, *lines]))
                for outcome, count in outcomes(shipped, file, card, len(lines)):
                    counts[outcome] += round(count)
    print("| Rows | Share | Outcome |\n|---|---|---|")
    for outcome, count in [("in all", counts.total()), *counts.most_common()]:
        print(f"| {count:,} | {count / max(counts.total(), 1):.1%} | {outcome} |")


if __name__ == "__main__":
    main()
