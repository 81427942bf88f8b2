"""Formats measurements as Markdown tables."""

import math
from collections.abc import Sequence
from statistics import geometric_mean, median

from engines import Figures

# Each contender's figures, one entry a round. A peer that failed has none.
Rounds = dict[str, list[Figures]]

MISSING = "\N{EN DASH}"


def median_figure(turns: list[Figures], figure: str) -> float | None:
    return median(figures[figure] for figures in turns) if turns else None


def ratio_table(title: str, figure: str, models: dict[str, Rounds]) -> str:
    """Each contender's median over the rounds, then each one's ratio to the first contender."""
    baseline, *others = next(iter(models.values()))
    header = ["Model", baseline, *others, *(f"{other} / {baseline}" for other in others)]
    rows = [header, ["---"] + ["---:"] * (len(header) - 1)]
    ratio_rows = []
    for name, rounds in models.items():
        values = [median_figure(turns, figure) for turns in rounds.values()]
        ratios = [value / values[0] if value and values[0] else None for value in values[1:]]
        ratio_rows.append(ratios)
        rows.append([name, *map(_format_figure, values), *map(_format_ratio, ratios)])
    means = map(_format_mean, zip(*ratio_rows, strict=True))
    rows.append(["geometric mean", *[""] * (1 + len(others)), *means])
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""])


def _format_figure(value: float | None) -> str:
    """At least three significant digits, and never an exponent."""
    if not value:
        return MISSING
    decimals = max(0, 2 - math.floor(math.log10(value)))
    return f"{value:.{decimals}f}"


def _format_ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else MISSING


def _format_mean(ratios: Sequence[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return MISSING
    coverage = "" if len(known) == len(ratios) else f" ({len(known)} of {len(ratios)})"
    return _format_ratio(geometric_mean(known)) + coverage
