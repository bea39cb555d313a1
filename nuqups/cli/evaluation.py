"""`nuqups eval`: test a stored policy on its environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nuqups.agents.base import Metrics
from nuqups.cli.build import build_task, process_settings
from nuqups.cli.training import open_environment
from nuqups.errors import require, require_choice, require_count
from nuqups.problem.arrays import stream
from nuqups.runs.journal import Journal
from nuqups.runs.rollout import evaluate
from nuqups.runs.stored import load_policy


def evaluate_run(folder: Path, overrides: Mapping[str, Any], *, trust: bool = False) -> Metrics:
    settings = Journal(folder).config
    options = {"eval_episodes": 100, "episode": None, "seed": settings["seed"]}
    for key in overrides:
        require_choice("setting for eval", key, options)
    options |= overrides
    require_count("eval_episodes", options["eval_episodes"])
    require_count("seed", options["seed"], least=0)
    name = str(settings["task"].get("env"))
    require(trust or ":" not in name, f"this run's environment imports {name!r}: pass --trust")
    controller = load_policy(folder, options["episode"])
    task = build_task({**settings["task"], "reward": None})  # the environment pays the reward
    with process_settings(settings), open_environment(settings["task"]) as env:
        rng = stream(options["seed"], 0, "evaluation")
        return evaluate(env, task, controller, options["eval_episodes"], rng)
