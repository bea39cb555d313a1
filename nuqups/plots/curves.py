"""Figures from a run's metrics and its successive policies."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nuqups.policies.controller import Controller

Lines = Sequence[Mapping[str, Any]]


def series(lines: Lines, name: str) -> np.ndarray:
    """(2, n): the episodes that have this metric, and its values."""
    pairs = [(line["episode"], line[name]) for line in lines if line.get(name) is not None]
    return np.array(pairs, dtype=float).reshape(-1, 2).T


def by_episode(plot: Axes, label: str) -> None:
    plot.set(xlabel="episode", ylabel=label)
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    plot.legend(frameon=False, fontsize=9)


def draw_learning(plot: Axes, lines: Lines) -> None:
    size = 5 if len(lines) < 50 else 2
    plot.plot(*series(lines, "return"), "o", color="black", ms=size, label="real episode")
    for name, style, label in (
        ("predicted_return", "C0s--", "learned policy, predicted"),
        ("eval_return", "C1o-", "learned policy, tested"),
    ):
        if (points := series(lines, name)).size:
            plot.plot(*points, style, ms=4, label=label)
    if failed := [line["episode"] for line in lines if {"failure", "eval_failures"} & set(line)]:
        edge = plot.get_xaxis_transform()
        plot.plot(failed, [0.02] * len(failed), "C3x", transform=edge, label="failed")
    by_episode(plot, "return")


def learning_figure(lines: Lines) -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    draw_learning(figure.subplots(), lines)
    return figure


def search_figure(lines: Lines, policies: Mapping[int, Controller]) -> Figure:
    """The recommended weights' path, and how well the gradient along it was known."""
    gradient = series(lines, "gradient_sd")
    figure = Figure(figsize=(10 if gradient.size else 5.2, 3.8), layout="constrained")
    plots = figure.subplots(1, 1 + bool(gradient.size), squeeze=False)[0]
    episodes = list(policies)
    path = np.array([c.parameters[: c.policy.size] for c in policies.values()])
    labels = ["weight 1", "weight 2"]
    if path.shape[1] == 1:
        path, labels = np.column_stack([episodes, path]), ["episode", "weight"]
    elif path.shape[1] > 2:
        centred = path - path.mean(0)
        path = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
        labels = ["first principal direction of the weights", "second principal direction"]
    plots[0].plot(*path.T, color="0.75", lw=1, zorder=1)
    dots = plots[0].scatter(*path.T, c=episodes, s=14, zorder=2)
    plots[0].plot(*path[-1], "C3*", ms=12)
    plots[0].set(xlabel=labels[0], ylabel=labels[1], title="Path of the recommendation")
    plots[0].locator_params(nbins=5)
    figure.colorbar(dots, ax=plots[0], label="episode")
    if gradient.size:
        plots[1].semilogy(
            *series(lines, "gradient_norm"), nonpositive="mask", label="length of its mean"
        )
        plots[1].semilogy(*gradient, nonpositive="mask", label="its standard deviation")
        plots[1].set_title("The gradient and its uncertainty")
        by_episode(plots[1], "return per unit of weight")
    return figure
