"""`nuqups plot`. It builds no agent and no environment, so it runs no code that a folder names."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from nuqups.agents.base import Forecast
from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require, with_defaults
from nuqups.models.base import Model
from nuqups.models.transitions import Transitions
from nuqups.plots.calibration import calibration_figure, held_out_errors
from nuqups.plots.curves import learning_figure, search_figure
from nuqups.plots.success import map_slice, success_figure
from nuqups.plots.tuning import tuning_figure
from nuqups.policies.controller import Controller
from nuqups.problem.rewards import FunctionReward
from nuqups.problem.task import Task
from nuqups.problem.tuning import is_tuning
from nuqups.propagation.quadrature.success import TargetSet
from nuqups.runs.build import process_settings
from nuqups.runs.folder import subfolder, write_atomically
from nuqups.runs.forecast_figure import forecast_figure, png
from nuqups.runs.found import run_task
from nuqups.runs.journal import Journal
from nuqups.runs.models import NeedsModel, stored_dynamics, trajectories
from nuqups.runs.stored import load_policy

FORECASTS_SHOWN, LEAST_STEPS = 4, 8


def plot(
    folder: Path, overrides: Mapping[str, Any], out: Path | None = None, model: Model | None = None
) -> list[Path]:
    journal = Journal(folder)
    require(journal.learned, f"{folder} has not learned from any episode yet")
    nested: dict[str, Any] = {}
    for key, value in overrides.items():
        group, _, name = key.partition(".")
        nested[group] = {**nested.get(group, {}), name: value} if name else value
    options = with_defaults("plot", nested, tolerance=None, target=None, axes=None, at=None)
    for key in ("tolerance", "target", "at"):
        require(isinstance(options[key] or {}, dict), f"give {key} by state, as {key}.NAME=0.1")
    with process_settings({"threads": 1}, trust=False):
        pictures = {name: png(figure) for name, figure in _figures(journal, options, model)}
    out = out or subfolder(journal.folder, "plots")
    out.mkdir(parents=True, exist_ok=True)
    for name, picture in pictures.items():
        write_atomically(out / f"{name}.png", picture)
    return [out / f"{name}.png" for name in pictures]


def learned_loop(
    journal: Journal, task: Task, model: Model | None = None
) -> tuple[ClosedLoop, torch.Tensor, Transitions]:
    """The run's last model with its last policy, that policy's parameters, and the data."""
    controller = load_policy(journal.folder)
    data = Transitions.of(task.space, trajectories(journal))
    loop = ClosedLoop(unpaid(task), stored_dynamics(journal, task, model=model), controller.policy)
    return loop, torch.tensor(controller.parameters), data


def unpaid(task: Task) -> Task:
    """A map needs no reward, and the user's own would be code to run."""
    return replace(task, reward=FunctionReward(lambda state, _: torch.zeros_like(state[..., 0])))


def _figures(
    journal: Journal, options: Mapping[str, Any], model: Model | None
) -> Iterator[tuple[str, Figure]]:
    section, lines = journal.config["task"], journal.metrics()
    if is_tuning(section):
        yield "learning", learning_figure(lines)
        yield "parameters", tuning_figure(lines)
        return
    task, episodes = run_task(journal), trajectories(journal)
    yield "learning", learning_figure(lines)
    if not episodes:
        policies = {n: Controller.from_dict(policy) for n, policy in journal.policies().items()}
        yield "search", search_figure(lines, policies)
        return
    forecasts = journal.forecasts(FORECASTS_SHOWN)
    forecasts = {n: f for n, f in forecasts.items() if run_task(journal, n).space == task.space}
    if forecasts:
        shown = {number: Forecast(**arrays) for number, arrays in forecasts.items()}
        yield "forecasts", forecast_figure(task.space, shown)
    if sum(len(actions) for _, actions in episodes) >= LEAST_STEPS:
        with _unless_model_is_needed("calibration"):
            errors = held_out_errors(journal, task, model)
            yield "calibration", calibration_figure(task, errors, lines)
    if "gains" in journal.policy():
        yield "parameters", tuning_figure(lines)
        return
    tolerance = options["tolerance"] or section.get("tolerance") or section.get("widths")
    if not tolerance:
        print("nuqups: for a success map, add tolerance.STATE=X", file=sys.stderr)
        return
    goal = TargetSet(task.space, {**(task.target or {}), **(options["target"] or {})}, tolerance)
    with _unless_model_is_needed("success"):
        loop, parameters, data = learned_loop(journal, task, model)
        if "window" in journal.policy() or not loop.window.plain:
            print("nuqups: no success.png: the map needs a run without memory", file=sys.stderr)
            return
        seen = data.states.numpy()
        found = map_slice(loop, parameters, goal, seen, options["axes"], options["at"])
        yield "success", success_figure(loop, goal, found)


@contextmanager
def _unless_model_is_needed(picture: str) -> Iterator[None]:
    try:
        yield
    except NeedsModel as error:
        print(f"nuqups: no {picture}.png: {error}", file=sys.stderr)
