#!/usr/bin/env python3
"""Draws each engine's speed relative to ONNX Runtime, from the --json file of compare.py."""

import argparse
import json
import math
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from engines import PEERS
from tables import Rounds, median_figure

BASELINE = PEERS["onnxruntime"]
# Distinct to colour-blind readers. These and the grey show on white and on black.
COLOURS = {"bayplan": "#2f81f7", "OpenVINO": "#e69f00", "rten": "#009e73", "tract": "#cc79a7"}
GREY = "#7b8490"
STYLE = {
    "font.size": 10,
    "text.color": GREY,
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
    # The same figures give the same file.
    "svg.hashsalt": "bayplan",
}
# A longer bar is cut, so that one outlier does not flatten the rest.
LONGEST_BAR = 3.0
GROUP_HEIGHT = 0.8


def relative_speed(rounds: Rounds, engine: str) -> float | None:
    own, baseline = (median_figure(rounds.get(it, []), "median_ms") for it in (engine, BASELINE))
    return baseline / own if own and baseline else None


def draw_panel(axes: Axes, models: dict[str, Rounds], names: list[str], engines: list[str]) -> None:
    height = GROUP_HEIGHT / len(engines)
    for row, name in enumerate(names):
        for position, engine in enumerate(engines):
            y = row + (position + 0.5) * height - GROUP_HEIGHT / 2
            speed = relative_speed(models.get(name, {}), engine)
            length = min(speed or 0, LONGEST_BAR)
            axes.barh(y, length, height=0.88 * height, color=COLOURS[engine])
            axes.annotate(
                f"{speed:.2f}" if speed else "\N{EN DASH}",
                (length, y),
                xytext=(3, -0.5),
                textcoords="offset points",
                verticalalignment="center",
                fontsize=7.5,
                fontweight="bold" if engine == "bayplan" else "normal",
            )
    axes.axvline(1, color=GREY, linewidth=1, alpha=0.4, zorder=0)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    axes.set_xlabel(f"Speed, where {BASELINE} is 1. Longer is faster")


def draw(by_threads: dict[str, dict[str, Rounds]]) -> Figure:
    names = list(dict.fromkeys(name for models in by_threads.values() for name in models))
    timed = {it for models in by_threads.values() for rounds in models.values() for it in rounds}
    engines = [engine for engine in COLOURS if engine in timed]
    height = 1.3 + len(names) * math.hypot(0.2, 0.14 * len(engines))
    figure = Figure(figsize=(9, height), layout="constrained")
    [panels] = figure.subplots(1, len(by_threads), sharex=True, sharey=True, squeeze=False)
    for axes, (threads, models) in zip(panels, by_threads.items(), strict=True):
        draw_panel(axes, models, names, engines)
        axes.set_title("1 thread" if threads == "1" else f"{threads} threads")
    keys = [Patch(color=COLOURS[engine], label=engine) for engine in engines]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file from compare.py --json")
    parser.add_argument("chart", type=Path, help="the .svg or .png file to write")
    args = parser.parse_args()
    by_threads = json.loads(args.results.read_text())["by_threads"]
    if not any(it.get(BASELINE) for models in by_threads.values() for it in models.values()):
        parser.error(f"`{args.results}` has no times for {BASELINE}")
    with rc_context(STYLE):
        draw(by_threads).savefig(args.chart, transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    main()
