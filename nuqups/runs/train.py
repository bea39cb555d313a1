"""Training in simulation, from a new folder or an existing one."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nuqups.errors import InputError, Unsuited, require, require_choice
from nuqups.problem.tuning import is_tuning
from nuqups.runs.build import build_learner, one_pool, process_settings
from nuqups.runs.dashboard import flatten
from nuqups.runs.environment import (
    TaskPays,
    describe,
    environment_facts,
    is_simulator,
    open_environment,
)
from nuqups.runs.folder import command, holds_run, require_vacant
from nuqups.runs.journal import Journal
from nuqups.runs.loop import Schedule, open_run
from nuqups.runs.objects import changed, is_missing, require_objects, storable
from nuqups.runs.progress import Progress
from nuqups.runs.settings import (
    FROM_ENVIRONMENT,
    KEYS,
    RESUMABLE_KEYS,
    SCHEDULE_KEYS,
    Settings,
    given,
)
from nuqups.runs.study import build_study

BLACK_BOX_EPISODES = 500  # that are suggested where a model is of no use
Callback = Callable[[dict[str, Any]], object] | None


def new_settings(settings: Mapping[str, Any]) -> tuple[Path, Settings]:
    """The folder, and the settings to store in it."""
    stored = dict(settings)
    folder = Path(str(stored.pop("run_dir"))).expanduser()
    for key in stored.keys() - {"choices"}:
        require_choice("setting", key, KEYS)
    return folder, stored


def train(
    settings: Mapping[str, Any],
    *,
    quiet: bool = False,
    again: bool = False,
    callback: Callback = None,
) -> Journal:
    """With `again`, as in a sweep, a folder that holds this very run is continued."""
    study = settings.get("study")
    folder, settings = new_settings({k: v for k, v in settings.items() if k != "study"})
    if again and holds_run(folder):
        with Journal(folder).writing() as journal:
            return _run(folder, settings, journal, quiet, again, study, callback)
    require_vacant(folder)
    return _run(folder, settings, None, quiet, again, study, callback)


def resume(
    folder: Path, changes: Mapping[str, Any], *, quiet: bool = False, callback: Callback = None
) -> Journal:
    # The lock comes first: a second command must not open the rig a second time.
    with Journal(folder).writing() as journal:
        settings, done = changed(journal.config, changes, RESUMABLE_KEYS), journal.recorded
        if "episodes" in changes:
            wanted = Schedule(changes["episodes"]).episodes
            require(wanted >= done, f"{folder} already has {done} episodes; episodes= is the total")
        return _run(journal.folder, settings, journal, quiet, again=False, callback=callback)


def _run(
    folder: Path,
    settings: Settings,
    journal: Journal | None,
    quiet: bool,
    again: bool,
    study: Any = None,
    callback: Callback = None,
) -> Journal:
    Schedule(*(settings[key] for key in SCHEDULE_KEYS))  # check these before the rig is opened
    require(callback is None or callable(callback), "callback must be a function of the metrics")
    driven = "a task of `parameters` has no simulator: use init, ask and tell, or gibo.maximize"
    require(not is_tuning(settings["task"]), driven)
    own_gains = settings["task"].get("parameters") and settings["task"].get("controller")
    require(not own_gains, "your controller runs on your rig: use init, ask and tell")
    require_objects(settings)
    with ExitStack() as stack:
        stack.enter_context(process_settings(settings))
        env = stack.enter_context(open_environment(settings["task"]))
        # The folder records the completed task, so that it opens without the environment.
        settings["task"] = describe(env, given(settings["task"]))
        if settings["eval_episodes"] is None and not is_simulator(env):
            settings["eval_episodes"] = 0
        task, agent = build_learner(settings, new=journal is None or again)
        env = env if settings["task"].get("env_reward", True) else TaskPays(env, task)
        if study := build_study(study):  # here, a rule in the current folder can be imported
            study.check(agent)
        if journal is not None:
            if again:
                _require_same(journal, settings)
            settings["episodes"] = max(settings["episodes"], journal.recorded)
        else:
            settings |= environment_facts(env, task, spaces=agent.needs_trajectories)
        journal = journal or Journal.create(folder, storable(settings))
        stack.enter_context(journal.writing())
        journal.amend_config({key: settings[key] for key in RESUMABLE_KEYS})
        stack.enter_context(one_pool(settings))
        run = stack.enter_context(open_run(journal, agent, task, settings["seed"]))
        progress = Progress(run, settings["episodes"], quiet=quiet, labelled=again)
        try:
            for metrics in run.simulate(env, Schedule(*(settings[key] for key in SCHEDULE_KEYS))):
                progress.show(metrics)
                if callback is not None and callback(dict(metrics)) is True:
                    break
        except Unsuited as error:
            error.add_note(f"Start a new run with: {_black_box(journal)}")
            raise
        except BaseException as error:
            error.add_note(f"Finished episodes are saved; go on with: {_resumption(journal)}")
            raise
        progress.summarise()
        if study:
            progress.say(f"  figure:   {study.save(agent, folder)}")
    return journal


def _resumption(journal: Journal) -> str:
    try:
        require_objects(journal.config)
    except InputError:
        return f"nuqups.resume({str(journal.folder)!r}, ...), given the same objects"
    return command("resume", journal.folder)


def _black_box(journal: Journal) -> str:
    if not isinstance(env := journal.config["task"].get("env"), str) or is_missing(env):
        return f"nuqups.train(env=..., agent='gibo', episodes={BLACK_BOX_EPISODES})"
    return f"nuqups train {shlex.quote(f'task={env}')} agent=gibo episodes={BLACK_BOX_EPISODES}"


def _require_same(journal: Journal, settings: Settings) -> None:
    old, new = flatten(journal.config), flatten(settings)
    differing = [
        key
        for key in old | new
        if key.partition(".")[0] not in (*RESUMABLE_KEYS, *FROM_ENVIRONMENT)
        and old.get(key) != new.get(key)
    ]
    require(
        not differing,
        f"{journal.folder} holds a run with another {', '.join(differing)}: choose another run_dir",
    )
