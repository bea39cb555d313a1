"""Small plots in rows. Their margins are fixed, since an automatic layout doubles the time."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH, ROW = 7.6, 1.65  # inches
MOST = 6  # signals of one kind that a picture shows


def panels(titles: Sequence[str], across: str) -> tuple[Figure, list[Axes]]:
    """One for each title, row by row. `across` labels the horizontal axes."""
    columns = len(titles) if len(titles) < 4 else 2 + (len(titles) > 4)
    rows = math.ceil(len(titles) / columns)
    height = ROW * rows + 0.35
    figure = Figure(figsize=(WIDTH, height))
    figure.subplots_adjust(0.075, 0.45 / height, 0.99, 1 - 0.25 / height, 0.25, 0.5)
    plots = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for place, (plot, title) in enumerate(zip(plots, titles, strict=True)):
        plot.set_title(title[:60], fontsize=9, loc="left", y=1.0, pad=4, parse_math=False)
        plot.tick_params(labelsize=8)
        plot.locator_params(nbins=4)
        plot.spines[["top", "right"]].set_visible(False)
        if place >= len(titles) - columns:
            plot.set_xlabel(across, fontsize=8, parse_math=False)
    return figure, plots


def band(plot: Axes, times: np.ndarray, paths: np.ndarray) -> None:
    """The median of (T, B) paths, and the range of nine in ten."""
    low, middle, high = np.quantile(paths, [0.05, 0.5, 0.95], axis=1)
    plot.fill_between(times[: len(paths)], low, high, color="C0", alpha=0.25, lw=0)
    plot.plot(times[: len(paths)], middle, color="C0", lw=1.3)


def mark(plot: Axes, level: float) -> None:
    plot.axhline(level, color="0.3", ls=":", lw=1)
