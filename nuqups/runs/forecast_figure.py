"""The predicted state distribution, drawn against what really happened."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from nuqups.agents.base import Forecast
from nuqups.problem.space import Space

MAX_STATES_SHOWN = 12


def forecast_figure(space: Space, forecasts: Mapping[int, Forecast]) -> Figure:
    """A row for each state and a column for each episode."""
    names = space.states[:MAX_STATES_SHOWN]
    width, height = max(6.0, 1 + 2.4 * len(forecasts)), 1.2 + 1.3 * len(names)
    figure = Figure(figsize=(width, height), dpi=90)
    axes = figure.subplots(len(names), len(forecasts), sharex=True, sharey="row", squeeze=False)
    # Fixed margins: an automatic layout would double the time, and every run draws this.
    figure.subplots_adjust(0.9 / width, 0.5 / height, 1 - 0.1 / width, 1 - 0.65 / height, 0.08)
    for column, (number, forecast) in zip(axes.T, forecasts.items(), strict=True):
        steps = np.arange(forecast.quantiles.shape[1])
        for index, plot in enumerate(column):
            lowest, lower, median, upper, highest = forecast.quantiles[..., index]
            real = forecast.states[: len(steps), index]
            if space.states[index] in space.sine_cosine:
                real = np.unwrap(real)
            plot.fill_between(steps, lowest, highest, alpha=0.2, color="C0", lw=0, label="90%")
            plot.fill_between(steps, lower, upper, alpha=0.4, color="C0", lw=0, label="50%")
            plot.plot(steps, median, color="C0", label="predicted median")
            plot.plot(real, color="black", label="real episode")
        column[0].set_title(f"episode {number}", fontsize=10)
        column[-1].set_xlabel("step")
    for plot, name in zip(axes[:, 0], names, strict=True):
        plot.set_ylabel(name, parse_math=False)
        plot.locator_params(nbins=3)  # ticks take most of the time
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="upper center", ncols=4, frameon=False
    )
    return figure


def png(figure: Figure) -> bytes:
    return encoded(figure, "png")


def encoded(figure: Figure, kind: str, dpi: float | None = None) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=dpi)
    return buffer.getvalue()
