"""The predicted state distribution, drawn against what really happened."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from nuqups.agents.base import Forecast
from nuqups.problem.space import Space


def forecast_figure(space: Space, forecast: Forecast) -> Figure:
    size = len(space.states)
    figure = Figure(figsize=(7, 1.0 + 1.4 * size), dpi=90)
    axes = figure.subplots(size, 1, sharex=True, squeeze=False)[:, 0]
    steps = np.arange(forecast.quantiles.shape[1])
    for index, (plot, name) in enumerate(zip(axes, space.states, strict=True)):
        lowest, lower, median, upper, highest = forecast.quantiles[..., index]
        plot.fill_between(steps, lowest, highest, alpha=0.2, color="C0", lw=0, label="90%")
        plot.fill_between(steps, lower, upper, alpha=0.4, color="C0", lw=0, label="50%")
        plot.plot(steps, median, color="C0", label="predicted median")
        plot.plot(forecast.states[: len(steps), index], color="black", label="real episode")
        plot.set_ylabel(name, parse_math=False)
    axes[-1].set_xlabel("step")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="upper center", ncols=4, frameon=False)
    return figure


def pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
