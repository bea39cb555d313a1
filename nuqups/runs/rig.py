"""`init`, `tell` and `withdraw`: the loop with a person, and no environment, in the middle."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nuqups.agents.base import Agent
from nuqups.agents.tuner import Tuner
from nuqups.errors import InputError, require, require_count
from nuqups.logs.episodes import Log
from nuqups.logs.report import Report
from nuqups.logs.rewards import NEEDED
from nuqups.problem.task import Task
from nuqups.problem.tuning import is_tuning
from nuqups.runs import trials, withdrawals
from nuqups.runs.build import build_learner, one_pool, process_settings
from nuqups.runs.environment import describe, open_environment
from nuqups.runs.folder import command, require_vacant
from nuqups.runs.journal import Journal
from nuqups.runs.loop import Line, open_run
from nuqups.runs.objects import changed, storable
from nuqups.runs.outcomes import Outcome
from nuqups.runs.progress import describe_line, draw_forecast, news
from nuqups.runs.settings import MACHINE_KEYS, given
from nuqups.runs.train import new_settings
from nuqups.runs.trial_files import trial_files
from nuqups.runs.tuning import learning as tuning
from nuqups.runs.tuning.outcomes import TuningOutcome

Say = Callable[[str], object]
FACTS = ("observations", "actions", "low", "high")
LOG_KEYS = ("columns", "time", "dt", "constraints")  # the task's settings that `tell` may change


class Lines(list[Line]):
    """The metrics of the episodes that were told, with the `report` on their logs."""

    def __init__(self, lines: Sequence[Line] = (), report: Report | None = None) -> None:
        super().__init__(lines)
        self.report = report or Report()


@contextmanager
def learner(
    journal: Journal,
    changes: Mapping[str, Any] | None = None,
    amended: Mapping[str, Any] | None = None,
) -> Iterator[tuple[Task, Agent]]:
    """The folder's task and a fresh agent, while we are its only writer.

    `changes` holds the run's Python objects, and a new device or thread count, which then stays.
    `amended` holds new settings of the task, which are the caller's to store.
    """
    with journal.writing():
        if is_tuning(journal.config["task"]):
            tuning.keep_signs(journal)
        settings = changed(journal.config, changes or {}, MACHINE_KEYS)
        settings["task"] |= amended or {}
        with process_settings(settings):
            task, agent = build_learner(settings)
            journal.amend_config({key: settings[key] for key in MACHINE_KEYS})
            with one_pool(settings):
                yield task, agent


def learn(journal: Journal, task: Task, agent: Agent, say: Say) -> list[Line]:
    """Learn from whatever is stored and not yet learned from, and prepare the next trial."""
    try:
        if isinstance(agent, Tuner):
            return tuning.learn(journal, agent, say)
        with open_run(journal, agent, task, journal.config["seed"]) as run:
            if lines := list(run.catch_up()):
                say(f"episode {lines[-1]['episode']}: {describe_line(lines[-1])}")
                for line in news(run.history):
                    say(line)
                draw_forecast(run)
            if trials.next_trial(journal) is None:
                files = trial_files(agent.ask(), journal.recorded + 1, task.horizon)
                trials.store_trial(journal, files)
    except BaseException as error:
        # `ask` would only meet the same refusal.
        sequel = f"; go on with: {command('ask', journal.folder)}"
        error.add_note(
            f"Stored episodes are safe{'.' if isinstance(error, InputError) else sequel}"
        )
        raise
    return lines


def prepare(journal: Journal, say: Say, changes: Mapping[str, Any] | None = None) -> None:
    with learner(journal, changes) as (task, agent):
        learn(journal, task, agent, say)


def init(composed: Mapping[str, Any], say: Say) -> Journal:
    folder, settings = new_settings(composed)
    require_vacant(folder)
    with process_settings(settings):
        facts = given(settings["task"])
        if "env" in facts and not {*FACTS, "horizon"} <= facts.keys():
            with open_environment(facts) as env:
                facts = describe(env, facts)
        settings["task"] = facts
        task, agent = build_learner(settings, new=True)
        journal = Journal.create(folder, storable(settings))
        learn(journal, task, agent, say)
    if agent.needs_trajectories and task.reward is None:
        say(f"{NEEDED}.")
    say(f"Made {folder}. Get the first trial with: {command('ask', folder)}")
    return journal


def tell(
    folder: Path,
    logs: Sequence[Log],
    say: Say,
    *,
    total_reward: float | None = None,
    failed: bool = False,
    again: bool = False,
    constraints: Mapping[str, Any] | None = None,
    changes: Mapping[str, Any] | None = None,
) -> Lines:
    require(logs or failed or total_reward is not None, "tell needs files, --return or --failed")
    require(
        total_reward is None or math.isfinite(total_reward),
        f"the return must be finite, not {total_reward}; for a trial that broke off, say --failed",
    )
    journal, changes = Journal(folder), dict(changes or {})
    reading = {key: changes.pop(key) for key in list(changes) if is_log_setting(key)}
    amended = _amended_task(journal.config["task"], reading)
    with learner(journal, changes, amended) as (task, agent):
        if isinstance(agent, Tuner):
            outcome: Outcome = TuningOutcome(journal, agent, again, constraints)
        else:
            require(not constraints, "only a task of `parameters` takes constraints")
            outcome = Outcome(journal, task, agent, again)
        batch = outcome.read(logs, total_reward, failed)
        journal.amend_config({"task": journal.config["task"] | amended})
        numbers = journal.add_episodes(batch)
        say(f"{outcome.report}\nStored {_span(numbers)}.".lstrip())
        lines = Lines(learn(journal, task, agent, say), outcome.report)
    say(f"Get the next trial with: {command('ask', folder)}")
    return lines


def is_log_setting(key: str) -> bool:
    return key.startswith("task.") and key.split(".")[1] in LOG_KEYS


def _amended_task(section: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The task's settings that change. New columns join those that the run has."""
    amended: dict[str, Any] = {}
    for key, value in changes.items():
        _, name, *inner = key.split(".")
        for part in reversed(inner):
            value = {part: value}
        if name == "columns" and isinstance(value, Mapping):
            before = amended.get(name, section.get(name) or {})
            for column in inner[:1] if inner[1:] else ():
                old = before.get(column) or {}
                value = {
                    column: (old if isinstance(old, dict) else {"header": old}) | value[column]
                }
            value = {key: item for key, item in {**before, **value}.items() if item is not None}
        amended[name] = value
    return amended


def withdraw(
    folder: Path, episode: int | None, say: Say, changes: Mapping[str, Any] | None = None
) -> range:
    """Take back one told episode, or by default all that the last `tell` brought."""
    journal = Journal(folder)
    with learner(journal, changes) as (task, agent):
        last = journal.recorded
        require(last, f"{folder} has no episodes")
        numbers = journal.batch(last)
        if episode is not None:
            require_count("episode", episode)
            require(episode <= last, f"episode must be from 1 to {last}, not {episode}")
            numbers = range(episode, episode + 1)
        require(
            numbers[-1] == last or agent.needs_trajectories or agent.takes_logs,
            f"later trials depend on episode {episode}: withdraw from {last} backwards",
        )
        withdrawals.withdraw(journal, numbers)
        say(f"Withdrew {_span(numbers)}. To undo that: {command('withdraw', folder, '--undo')}")
        learn(journal, task, agent, say)
    return numbers


def undo_withdrawal(folder: Path, say: Say, changes: Mapping[str, Any] | None = None) -> range:
    """Put back what was withdrawn last, where it was."""
    journal = Journal(folder)
    with learner(journal, changes) as (task, agent):
        numbers, origins = withdrawals.last_withdrawn(journal)
        require(
            numbers[0] > journal.recorded or agent.needs_trajectories or agent.takes_logs,
            f"another outcome has taken the place of {_span(numbers)}",
        )
        Outcome(journal, task, agent).require_fitting(origins)
        withdrawals.restore(journal, numbers)
        say(f"Restored {_span(numbers)}.")
        learn(journal, task, agent, say)
    return numbers


def _span(numbers: range) -> str:
    return f"episodes {numbers[0]} to {numbers[-1]}" if numbers[1:] else f"episode {numbers[0]}"
