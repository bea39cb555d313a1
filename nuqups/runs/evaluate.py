"""`nuqups eval`: a stored policy on its environment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from nuqups.agents.base import Metrics, Trial
from nuqups.errors import require, require_count, with_defaults
from nuqups.policies.controller import Controller, make_policy
from nuqups.problem.arrays import draw_seed, stream
from nuqups.problem.task import Task
from nuqups.runs.build import process_settings, stored_task
from nuqups.runs.environment import TaskPays, describe, open_environment
from nuqups.runs.journal import Journal
from nuqups.runs.objects import ENVIRONMENT, changed, require_objects
from nuqups.runs.rollout import evaluate, rollout
from nuqups.runs.settings import GROUPS, Settings, given
from nuqups.runs.stored import load_policy


@contextmanager
def stored_environment(
    settings: Mapping[str, Any], trust: bool
) -> Iterator[tuple[gymnasium.Env, Task]]:
    section = settings["task"]
    own_reward = not section.get("env_reward", True) or bool(section.get("setpoints"))
    needed = (*ENVIRONMENT, "task.reward") if own_reward else ENVIRONMENT
    require_objects({"task": {k: v for k, v in section.items() if f"task.{k}" in needed}})
    with process_settings({"threads": 1}, trust=trust), open_environment(section) as env:
        describe(env, given(section))  # the user's instance must be of the same system
        task = stored_task(section, with_code=own_reward)
        yield TaskPays(env, task) if own_reward else env, task


def stored_options(
    command: str, journal: Journal, overrides: Mapping[str, Any], **defaults: Any
) -> tuple[Settings, dict[str, Any]]:
    """The run's settings with the objects among `overrides`, and the command's own options."""
    repeated = {k: v for k, v in overrides.items() if k.partition(".")[0] in GROUPS}
    settings = changed(journal.config, repeated, allowed=())
    own = {key: value for key, value in overrides.items() if key not in repeated}
    options = with_defaults(command, own, **defaults, episode=None, seed=settings["seed"])
    require_count("seed", options["seed"], least=0)
    return settings, options


def evaluate_run(folder: Path, overrides: Mapping[str, Any], *, trust: bool = False) -> Metrics:
    settings, options = stored_options("eval", Journal(folder), overrides, eval_episodes=100)
    require_count("eval_episodes", options["eval_episodes"])
    controller = load_policy(folder, options["episode"])
    with stored_environment(settings, trust) as (env, task):
        rng = stream(options["seed"], 0, "evaluation")
        return evaluate(env, task, controller, options["eval_episodes"], rng)


def random_returns(folder: Path, episodes: int, *, trust: bool = False) -> list[float]:
    """On a run's environment, under actions that are uniform between their limits."""
    rng, returns = stream(0, 0, "random actions"), []
    with stored_environment(Journal(folder).config, trust) as (env, task):
        space = task.space
        require(space.bounded, f"random actions need finite limits, which {folder} lacks")
        policy = make_policy(space, "linear", squash="clip")
        idle = Controller.for_task(task, policy, policy.resting(np.array(space.low)))
        widths = np.subtract(space.high, space.low) + space.discrete
        for _ in range(episodes):
            pushes = widths * rng.uniform(size=(task.horizon, len(widths)))
            trial = Trial(idle, np.floor(pushes) if space.discrete else pushes)
            episode = rollout(env, task, trial, draw_seed(rng))
            returns.append(episode.charged(task.horizon * (episode.ending == "limit")))
    return returns
