"""Formats measurements as Markdown tables."""

import math
from collections.abc import Iterable
from statistics import geometric_mean, median

from engines import Figures

# Each contender's figures, one entry a round.
Rounds = dict[str, list[Figures]]


def ratio_table(title: str, figure: str, models: dict[str, Rounds]) -> str:
    """Each contender's median over the rounds, then each one's ratio to the first contender."""
    baseline, *others = next(iter(models.values()))
    header = ["Model", baseline, *others, *(f"{other} / {baseline}" for other in others)]
    rows = [header, ["---"] + ["---:"] * (len(header) - 1)]
    ratio_rows = []
    for name, rounds in models.items():
        values = [median(figures[figure] for figures in turns) for turns in rounds.values()]
        ratios = [value / values[0] for value in values[1:]]
        ratio_rows.append(ratios)
        rows.append([name, *map(_format_figure, values), *_format_ratios(ratios)])
    means = map(geometric_mean, zip(*ratio_rows, strict=True))
    rows.append(["geometric mean", *[""] * (1 + len(others)), *_format_ratios(means)])
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""])


def _format_figure(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    decimals = max(0, 2 - math.floor(math.log10(value)))
    return f"{value:.{decimals}f}"


def _format_ratios(ratios: Iterable[float]) -> list[str]:
    return [f"{ratio:.2f}x" for ratio in ratios]
