"""Results as a table and a chart."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from benchmarks.measuring import Result
from benchmarks.rows import BACKENDS

TITLE_LETTERS = 40  # A longer line runs off the chart.
HEADER = (
    "| Work | Loader | Workers | Samples a second | Spread | HDF5 ratio | Zarr ratio |\n"
    + "| --- " * 3
    + "| ---: " * 4
    + "|"
)


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"


def table_lines(title: str, results: Mapping[str, Result]) -> list[str]:
    lines = []
    for name, result in results.items():
        cells = [name, "", f"missing ({result.missing})", "", "", ""]
        if not result.missing:
            spread = (max(result.rates) - min(result.rates)) / 2 / result.median
            ratios = [
                "" if name in BACKENDS or ours not in results else f"{_figure(results[ours].ratio_to(result))}×"
                for ours in BACKENDS
            ]
            cells = [
                name,
                "" if result.workers is None else str(result.workers),
                _figure(result.median),
                f"±{spread:.0%}",
                *ratios,
            ]
        lines.append(f"| {'' if lines else title} | {' | '.join(cells)} |")
    return lines


def draw_chart(rows: Mapping[str, Mapping[str, Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 2.3 * -(-len(rows) // 2)), layout="constrained")
    for number, (title, results) in enumerate(rows.items(), start=1):
        rates = {name: result.median for name, result in results.items() if not result.missing}
        axes = figure.add_subplot(-(-len(rows) // 2), 2, number)
        colours = [
            "#d9480f"
            if name in BACKENDS
            else "#f4a582"
            if name.startswith(("preloaded", "full", "ours"))
            else "#868e96"
            for name in rates
        ]
        axes.bar_label(
            axes.barh(list(rates), list(rates.values()), color=colours), list(map(_figure, rates.values())), padding=3
        )
        axes.set_title(textwrap.fill(title, TITLE_LETTERS), loc="left", fontweight="bold", fontsize=9)
        axes.set(xticks=[], xlim=(0, 1.2 * max(rates.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Samples a second (longer is faster)")
    figure.savefig(path, dpi=80)
