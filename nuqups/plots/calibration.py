"""Whether the model's uncertainty is as large as its errors."""

import numpy as np
import torch
from matplotlib.figure import Figure

from nuqups.models.base import Model
from nuqups.models.diagnostics import step_errors
from nuqups.models.transitions import Transitions
from nuqups.plots.curves import Lines, by_episode, series
from nuqups.problem.task import Task
from nuqups.runs.journal import Journal
from nuqups.runs.models import held_out


def held_out_errors(journal: Journal, task: Task, model: Model | None = None) -> np.ndarray:
    """(N, D) one-step errors on the last episodes, in sds of the run's model from before them."""
    dynamics, unseen = held_out(journal, task, model)
    window = dynamics.window
    full = window is not None and any(len(actions) > window.depth for _, actions in unseen)
    data = Transitions.of(task.space, unseen, window, full).holding(task)
    errors, variance = step_errors(dynamics, data)
    return (errors / (variance + 1e-300).sqrt()).numpy()


def calibration_figure(task: Task, errors: np.ndarray, lines: Lines) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    intervals, history = figure.subplots(1, 2)
    levels = np.linspace(0, 1, 41)
    needed = torch.special.erf(torch.tensor(np.abs(errors)) / 2**0.5).numpy()
    curves = intervals.plot(levels, (needed <= levels[:, None, None]).mean(1))
    intervals.plot([0, 1], [0, 1], ":", color="black")
    intervals.set(
        xlabel="probability of the predicted interval",
        ylabel="share of real steps inside it",
        title=f"{len(errors)} unseen steps; below the line is overconfident",
    )
    intervals.title.set_fontsize(10)
    for text in intervals.legend(curves, task.space.states, frameon=False, fontsize=9).get_texts():
        text.set_parse_math(False)
    history.plot(*series(lines, "model_coverage"), "o-", label="steps inside the 95% interval")
    history.plot(*series(lines, "model_error"), "s-", label="error relative to the change")
    history.axhline(0.95, ls=":", color="black")
    history.set_title("Each episode, before the model learned from it", fontsize=10)
    by_episode(history, "share")
    return figure
