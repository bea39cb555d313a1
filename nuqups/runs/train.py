"""Training in simulation, from a new folder or an existing one."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium

from nuqups.errors import require, require_choice
from nuqups.problem.schema import parse_task
from nuqups.runs.build import build_learner, one_pool, process_settings
from nuqups.runs.dashboard import flatten
from nuqups.runs.environment import TaskPays, describe, is_simulator, make_environment
from nuqups.runs.folder import command, holds_run, require_vacant
from nuqups.runs.journal import Journal
from nuqups.runs.loop import Schedule, open_run
from nuqups.runs.progress import Progress
from nuqups.runs.settings import KEYS, RESUMABLE_KEYS, SCHEDULE_KEYS, Settings, given
from nuqups.runs.study import build_study


def open_environment(task: Mapping[str, Any]) -> closing[gymnasium.Env]:
    require(
        task.get("env"),
        "the task names no environment in task.env; "
        "without one, use `nuqups init`, `nuqups ask` and `nuqups tell`",
    )
    parse_task(task)
    return closing(make_environment(str(task["env"]), task.get("env_options") or {}))


def new_settings(settings: Mapping[str, Any]) -> tuple[Path, Settings]:
    """The folder, and the settings to store in it."""
    stored = dict(settings)
    folder = Path(str(stored.pop("run_dir"))).expanduser()
    for key in stored.keys() - {"choices"}:
        require_choice("setting", key, KEYS)
    return folder, stored


def train(settings: Mapping[str, Any], *, quiet: bool = False, again: bool = False) -> Journal:
    """With `again`, as in a sweep, a folder that holds this very run is continued."""
    study = settings.get("study")
    folder, settings = new_settings({k: v for k, v in settings.items() if k != "study"})
    if again and holds_run(folder):
        with Journal(folder).writing() as journal:
            return _run(folder, settings, journal, quiet, again, study)
    require_vacant(folder)
    return _run(folder, settings, None, quiet, again, study)


def resume(folder: Path, changes: Mapping[str, Any], *, quiet: bool = False) -> Journal:
    for key in changes:
        require_choice("setting for resume", key, RESUMABLE_KEYS)
    # The lock comes first: a second command must not open the rig a second time.
    with Journal(folder).writing() as journal:
        settings, done = {**journal.config, **changes}, journal.recorded
        if "episodes" in changes:
            wanted = Schedule(changes["episodes"]).episodes
            require(wanted >= done, f"{folder} already has {done} episodes; episodes= is the total")
        return _run(journal.folder, settings, journal, quiet, again=False)


def _run(
    folder: Path,
    settings: Settings,
    journal: Journal | None,
    quiet: bool,
    again: bool,
    study: Any = None,
) -> Journal:
    Schedule(*(settings[key] for key in SCHEDULE_KEYS))  # check these before the rig is opened
    with ExitStack() as stack:
        stack.enter_context(process_settings(settings))
        env = stack.enter_context(open_environment(settings["task"]))
        # The folder records the completed task, so that it opens without the environment.
        settings["task"] = describe(env, given(settings["task"]))
        if settings["eval_episodes"] is None and not is_simulator(env):
            settings["eval_episodes"] = 0
        task, agent = build_learner(settings)
        env = env if settings["task"].get("env_reward", True) else TaskPays(env, task)
        if study := build_study(study):  # here, a rule in the current folder can be imported
            study.check(agent)
        if journal is not None:
            if again:
                _require_same(journal, settings)
            settings["episodes"] = max(settings["episodes"], journal.recorded)
        journal = journal or Journal.create(folder, settings)
        stack.enter_context(journal.writing())
        if journal.config != settings:
            journal.save_config(settings)
        stack.enter_context(one_pool(settings))
        run = stack.enter_context(open_run(journal, agent, task, settings["seed"]))
        progress = Progress(run, settings["episodes"], quiet=quiet, labelled=again)
        try:
            for metrics in run.simulate(env, Schedule(*(settings[key] for key in SCHEDULE_KEYS))):
                progress.show(metrics)
        except BaseException as error:
            error.add_note(f"Finished episodes are saved; go on with: {command('resume', folder)}")
            raise
        progress.summarise()
        if study:
            progress.say(f"  figure:   {study.save(agent, folder)}")
    return journal


def _require_same(journal: Journal, settings: Settings) -> None:
    old, new = flatten(journal.config), flatten(settings)
    changed = [
        key for key in old | new if key not in RESUMABLE_KEYS and old.get(key) != new.get(key)
    ]
    require(
        not changed,
        f"{journal.folder} holds a run with another {', '.join(changed)}: choose another run_dir",
    )
