"""The chart of card_report.py: a row for each family, and a dot for each of its shapes."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib  # type: ignore[import-not-found, unused-ignore]
from matplotlib.figure import Figure  # type: ignore[import-not-found, unused-ignore]

from report_text import Family

# The page shows through, so each colour has enough contrast with both white and near black.
INK, FASTER, SLOWER = "#78808a", "#2f81e8", "#d9700f"
TICKS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.85, 1, 1.2, 1.5, 2, 3, 4, 6, 10, 20, 50)
_STYLE = {
    # Text stays text, and the same figures give the same bytes.
    "svg.fonttype": "none",
    "svg.hashsalt": "kerndex",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


def draw(families: Sequence[Family], card: str, file: Path) -> None:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=(9, 1 + 0.3 * len(families)), layout="constrained")
        axes = figure.subplots()
        for row, family in enumerate(families):
            # Many dots are spread over the row's height, so that they hide one another less.
            spread = 0.6 * (len(family.ratios) > 10)
            dots = [
                (ratio, row + (index * 0.618 % 1 - 0.5) * spread)
                for index, ratio in enumerate(family.ratios)
            ]
            for colour, is_faster in ((FASTER, True), (SLOWER, False)):
                if own := [dot for dot in dots if (dot[0] >= 1) == is_faster]:
                    size = 2.5 if spread else 4.5
                    axes.plot(*zip(*own, strict=True), "o", color=colour, ms=size, mew=0)
        rows, means = range(len(families)), [family.mean for family in families]
        axes.plot(means, rows, "|", color=INK, ms=15, mew=2)
        axes.axvline(1, color=INK, linewidth=1, zorder=1)

        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks = [tick for tick in TICKS if low <= tick <= high]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_yticks(rows, [f"{family.name} against {family.peers}" for family in families])
        axes.set_ylim(len(families) - 0.5, -0.5)
        beside = axes.secondary_yaxis("right")
        beside.set_yticks(rows, [f"{mean:.2f}" for mean in means])
        for own_axes in (axes, beside):
            own_axes.minorticks_off()
            own_axes.tick_params(length=0)
            own_axes.spines[:].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color=INK, alpha=0.2, linewidth=0.6)
        axes.set_title(f"kerndex on {card}", loc="left", fontweight="bold")
        axes.set_xlabel(
            "The peer's time over kerndex's. Dots are shapes; bars and figures, geometric means."
        )
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", transparent=True, metadata=unsigned)
