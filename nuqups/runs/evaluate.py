"""`nuqups eval`: a stored policy on its environment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from nuqups.agents.base import Metrics
from nuqups.errors import require, require_count, with_defaults
from nuqups.problem.arrays import stream
from nuqups.problem.task import Task
from nuqups.runs.build import process_settings, stored_task
from nuqups.runs.environment import TaskPays
from nuqups.runs.journal import Journal
from nuqups.runs.rollout import evaluate
from nuqups.runs.stored import load_policy
from nuqups.runs.train import open_environment


@contextmanager
def stored_environment(
    settings: Mapping[str, Any], trust: bool
) -> Iterator[tuple[gymnasium.Env, Task]]:
    section = settings["task"]
    own_reward = not section.get("env_reward", True)
    for code in (section.get("env"), section.get("reward") if own_reward else None):
        require(
            trust or not isinstance(code, str) or ":" not in code,
            f"this would import and run {code!r}, which the folder names: "
            "if you trust it, add --trust",
        )
    with process_settings({"threads": 1}, trust=trust), open_environment(section) as env:
        task = stored_task(section, trust=trust and own_reward)
        yield TaskPays(env, task) if own_reward else env, task


def evaluate_run(folder: Path, overrides: Mapping[str, Any], *, trust: bool = False) -> Metrics:
    settings = Journal(folder).config
    options = with_defaults(
        "eval", overrides, eval_episodes=100, episode=None, seed=settings["seed"]
    )
    require_count("eval_episodes", options["eval_episodes"])
    require_count("seed", options["seed"], least=0)
    controller = load_policy(folder, options["episode"])
    with stored_environment(settings, trust) as (env, task):
        rng = stream(options["seed"], 0, "evaluation")
        return evaluate(env, task, controller, options["eval_episodes"], rng)
