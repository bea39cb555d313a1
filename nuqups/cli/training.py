"""Training in simulation, from a new folder or an existing one."""

import shlex
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium

from nuqups.cli.build import build_agent, build_task, given, process_settings
from nuqups.errors import require, require_choice
from nuqups.report.progress import Progress
from nuqups.runs.environment import describe, make_environment
from nuqups.runs.journal import Journal, require_vacant
from nuqups.runs.loop import Schedule, open_run

SCHEDULE_KEYS = ("episodes", "eval_episodes", "eval_every")
RESUMABLE_KEYS = (*SCHEDULE_KEYS, "device", "threads")
KEYS = (*RESUMABLE_KEYS, "choices", "task", "agent", "policy", "rule", "seed")


def open_environment(task: Mapping[str, Any]) -> closing[gymnasium.Env]:
    require(task.get("env"), "the task names no environment in task.env")
    return closing(make_environment(str(task["env"]), task.get("env_options") or {}))


def train(settings: Mapping[str, Any], *, quiet: bool = False) -> Journal:
    settings = dict(settings)
    folder = Path(str(settings.pop("run_dir"))).expanduser()
    for key in settings:
        require_choice("setting", key, KEYS)
    require_vacant(folder)
    return _run(folder, settings, None, quiet)


def resume(folder: Path, changes: Mapping[str, Any], *, quiet: bool = False) -> Journal:
    journal = Journal(folder)
    for key in changes:
        require_choice("setting for resume", key, RESUMABLE_KEYS)
    return _run(folder, {**journal.config, **changes}, journal, quiet)


def _run(folder: Path, settings: dict[str, Any], journal: Journal | None, quiet: bool) -> Journal:
    schedule = Schedule(*(settings[key] for key in SCHEDULE_KEYS))
    if journal is not None:
        done = journal.recorded
        require(schedule.episodes >= done, f"{folder} already has {done} episodes")
    with process_settings(settings), open_environment(settings["task"]) as env:
        # The folder records the completed task, so that it opens without the environment.
        settings["task"] = describe(env, given(settings["task"]))
        task = build_task(settings["task"])
        agent = build_agent(settings, task)
        journal = journal or Journal.create(folder, settings)
        with open_run(journal, agent, task, settings["seed"]) as run:
            journal.save_config(settings)
            progress = Progress(run, schedule.episodes, quiet=quiet)
            try:
                for metrics in run.simulate(env, schedule):
                    progress.show(metrics)
            except KeyboardInterrupt:
                command = shlex.join(["nuqups", "resume", str(folder)])
                progress.say(f"\nStopped. Finished episodes are saved; go on with: {command}")
                raise
            progress.summarise()
    return journal
