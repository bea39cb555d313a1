"""A run's own model, read from its folder. None of this runs code that the folder names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from nuqups.analysis.model import LearnedModel
from nuqups.errors import InputError, require
from nuqups.imports import trusting
from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.models.gp import GPModel
from nuqups.models.on_states import OnStates
from nuqups.models.traced import from_trace
from nuqups.problem.task import Task
from nuqups.runs.build import construct, stored_task
from nuqups.runs.checkpoints import TRACE, Damaged, holds_code, read_checkpoint
from nuqups.runs.found import found_settings, run_task
from nuqups.runs.journal import Journal
from nuqups.runs.settings import given as without_nulls

LEAST_STEPS = 6  # that a model is fitted to


class NeedsModel(InputError):
    """Only the user's own `Model` object could answer."""


def load_model(
    run_dir: str | Path, episode: int | None = None, model: Model | None = None
) -> LearnedModel:
    """The model that a run had learned after an episode.

    Args:
        run_dir: The folder of a model-based run.
        episode: By default the last.
        model: The `Model` that the run was given. It is needed only where its code could not be
            traced, and gives back your own kernel's and prior's classes in place of their traces.

    Returns:
        A model with `forecast`, `gp`, `linearize`, `operating_point`, `equations` and `env`.

    Example:
        >>> model = nuqups.load_model("runs/car")
        >>> mean, sd = model.forecast(observations[:1], actions[:20])
    """
    journal = Journal(run_dir)
    with trusting(False), torch.inference_mode(False), torch.enable_grad():
        task = run_task(journal, number := journal.update_after(episode))
        dynamics = stored_dynamics(journal, task, episode, model)
    spaces = journal.config.get("spaces", {})
    return LearnedModel(task, dynamics, trajectories(journal, number), journal.period, spaces)


def stored_dynamics(
    journal: Journal, task: Task, episode: int | None = None, model: Model | None = None
) -> Dynamics:
    number = journal.update_after(episode)
    episodes = trajectories(journal, number)
    require(
        episodes, f"{journal.folder} has no model after episode {number}: it kept no trajectories"
    )
    try:
        state = read_checkpoint(journal, number) or {}
    except Damaged:
        state = {}  # so the model is fitted again
    if "found" in state:
        found = found_settings(journal, number)
        require(found or task.start, f"{journal.folder} had too few steps for a model by then")
        if "action_repeat" in found or run_task(journal, number).space != task.space:
            state = {}  # its model has other steps or states
    trace = state.get(TRACE)
    if model is None and isinstance(trace, dict):
        return from_trace(task.space, trace)
    model = own_model(journal.config, task, model, trace or "the folder has no trace of it")
    # Format 1 kept only its last model, and that without the GP's data.
    if state.get("dynamics") and "refit" in state:
        try:
            return model.load(task, state["dynamics"], torch.device("cpu"))
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"the stored model does not suit this one: {error!r}") from error
    return model.fit(task, episodes)


def held_out(
    journal: Journal, task: Task, model: Model | None = None
) -> tuple[Dynamics, list[Trajectory]]:
    """The run's model from before its last episodes, and those episodes."""
    episodes, before = trajectories(journal), journal.batch(journal.learned)[0] - 1
    known = len(trajectories(journal, before))
    if 0 < known < len(episodes):
        return stored_dynamics(journal, task, before, model), episodes[known:]
    *earlier, last = episodes
    if not earlier:  # one long log: hold out its last quarter
        (observations, actions), cut = last, 3 * len(last[1]) // 4
        require(cut >= LEAST_STEPS, "there are too few steps to hold any out")
        earlier = [(observations[: cut + 1], actions[:cut])]
        last = observations[cut:], actions[cut:]
    model = own_model(journal.config, task, model, "must be fitted to a part of the data")
    return model.fit(task, earlier), [last]


def own_model(config: Mapping[str, Any], task: Task, given: Model | None, why: str) -> Model:
    """The `Model` that a run's settings name, unless that would take the user's code."""
    if given is not None:
        require(isinstance(given, Model), f"model must be a nuqups.Model, not {given!r:.80}")
        found = task.space != stored_task(without_nulls(config["task"])).space
        return OnStates(given) if found and not isinstance(given, GPModel) else given
    section = config.get("model")
    if holds_code(section):
        raise NeedsModel(
            f"this run's model is your own code, and {why}. "
            "Call this from Python, and pass the same model again as model="
        )
    return GPModel() if section is None else construct("model", "model", section, task=task)


def trajectories(journal: Journal, last: int | None = None) -> list[Trajectory]:
    """Of the episodes up to `last`; by default, of all that were learned from."""
    return [
        (torch.tensor(episode.observations), torch.tensor(episode.actions))
        for episode in journal.episodes()[: journal.learned if last is None else last]
        if episode.actions is not None and len(episode.actions)
    ]
