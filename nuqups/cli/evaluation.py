"""`nuqups eval` and `video`: a stored policy on its environment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from nuqups.agents.base import Metrics
from nuqups.cli.training import open_environment
from nuqups.config.build import process_settings, stored_task
from nuqups.config.choices import with_defaults
from nuqups.errors import require, require_count
from nuqups.problem.arrays import stream
from nuqups.problem.task import Task
from nuqups.runs.environment import TaskPays
from nuqups.runs.journal import Journal
from nuqups.runs.rollout import evaluate
from nuqups.runs.stored import load_policy


@contextmanager
def _environment(settings: Mapping[str, Any], trust: bool) -> Iterator[tuple[gymnasium.Env, Task]]:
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
    with _environment(settings, trust) as (env, task):
        rng = stream(options["seed"], 0, "evaluation")
        return evaluate(env, task, controller, options["eval_episodes"], rng)


def video(
    folder: Path, overrides: Mapping[str, Any], out: Path | None = None, *, trust: bool = False
) -> Path:
    from nuqups.plots.video import film, headless, replay

    journal = Journal(folder)
    settings, out = journal.config, out or journal.folder / "video.gif"
    options = with_defaults("video", overrides, episode=None, seed=settings["seed"])
    require_count("seed", options["seed"], least=0)
    require(out.suffix.lower() in (".gif", ".webp"), f"{out} must end in .gif or .webp")
    controller = load_policy(folder, options["episode"])
    if not settings["task"].get("env"):
        episode = journal.episode(options["episode"] or journal.learned)
        replay(out, stored_task(settings["task"]), episode)
        return out
    with headless(), _environment(settings, trust) as (env, task):
        film(out, env, task, controller, options["seed"])
    return out
