"""The tables of every page are well formed, and the performance page agrees with itself."""

import re
import statistics

import pytest

from support.building import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("starter/*.md")])


def tables(page):
    """Each as its rows of cells. As GitHub reads it, only an escaped | stays inside a cell."""
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    return [
        [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in table.splitlines()]
        for table in re.findall(r"(?m)(?:^\|.*\n)+", text)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_table_has_a_head_a_rule_and_rows_of_one_width(page):
    for table in tables(page):
        rules = [all(re.fullmatch(":?-+:?", cell) for cell in row) for row in table]
        assert len(table) > 2 and rules == [False, True, *[False] * len(table[2:])], table[0]
        assert [row for row in table if len(row) != len(table[0])] == []


def test_each_family_s_table_agrees_with_its_row_of_the_summary():
    found = tables(ROOT / "docs/performance.md")
    (summary,) = (table for table in found if table[0][:3] == ["Family", "Peer", "Shapes"])
    figures = {name: (int(shapes), float(mean)) for name, _, shapes, mean, *_ in summary[2:]}
    by_family = {head[0]: rows for head, _, *rows in found if head[1] == "kerndex µs"}
    for name, rows in by_family.items():
        mean = statistics.geometric_mean(float(row[4]) for row in rows)
        assert (len(rows), mean) == pytest.approx(figures[name], rel=0.01), name
    # The chart alone shows the shapes of the large families.
    assert {name for name, (shapes, _) in figures.items() if shapes < 10} <= set(by_family)
