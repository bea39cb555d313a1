"""What the user tells, checked against the run before any of it is stored."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nuqups.agents.base import Agent, Trial
from nuqups.agents.black_box import NEARLY_WHOLE
from nuqups.errors import InputError, require
from nuqups.logs import timing
from nuqups.logs.checks import Breach, breach, contradictions, ran_trial, refuse_degrees
from nuqups.logs.episodes import Log, Opened, Piece, Reading, layout_of, open_log, read_log
from nuqups.logs.overlaps import without_known
from nuqups.logs.past_trials import lists_trials, parameter_names, read_trials
from nuqups.logs.report import LogReport, Report
from nuqups.logs.rewards import NEEDED, logged_rewards
from nuqups.logs.table import MAX_ROWS, Table
from nuqups.logs.text import Text
from nuqups.problem.columns import RETURN, UNITS
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.runs.folder import command
from nuqups.runs.journal import Journal, Origin
from nuqups.runs.scoring import digest, task_rewards
from nuqups.runs.trials import TRIAL, next_trial

FAILED = "told as failed"
AGAIN = "If the rig really did the same again, add --again"
MAX_FINDINGS = 5  # of one kind, in a log
LARGEST = 1e300  # stands for infinity, which JSON lacks
# A stored controller, but for its parameters.
FORM = ("policy", "rest", "window", "setpoints", "fault", "credible", "gains")

Told = tuple[Episode, Origin]
T = TypeVar("T")


def run_period(journal: Journal, task: Task) -> float | None:
    """The seconds between decisions: `task.dt`, or else those of the first log with a clock."""
    logged = journal.logged_period
    if task.dt and logged:
        problem = f"task.dt is {timing.rate(task.dt)}, but the run's logs are {timing.rate(logged)}"
        require(timing.agree(logged, task.dt, timing.TOLERANCE), f"{problem}: withdraw them first")
    return task.dt or logged


class Outcome:
    """With `again`, values that were told before count as new episodes."""

    def __init__(self, journal: Journal, task: Task, agent: Agent, again: bool = False) -> None:
        self.journal, self.task, self.agent, self.again = journal, task, agent, again
        files = next_trial(journal, asked=True)
        self.waiting = json.loads(files[TRIAL]) if files else None
        self.period, self.report = run_period(journal, task), Report()
        origins = journal.origins().items()
        self.seen = {origin.digest: f"episode {n} ({origin.source})" for n, origin in origins}
        self.units = {
            name: (u, o.source) for _, o in origins for name, u in (o.units or {}).items()
        }
        self.trials = 0  # that the logs hold; one with gaps is several episodes

    def read(self, logs: Sequence[Log], total_reward: float | None, failed: bool) -> list[Told]:
        batch: list[Told] = []
        scored = total_reward is not None or failed
        for log in map(open_log, logs):
            if isinstance(log, Text) and self._lists_trials(log):
                require(not scored, "a table of trials has its own returns")
                batch += self._past_trials(log)
            else:
                batch += self._episodes(log, first=not batch)
        if batch and not self.trials:
            return batch
        batch = batch or [(Episode(math.nan, 0), self._answer(Origin("the command line")))]
        if scored:
            learns = self.agent.needs_trajectories and self.task.reward is None
            require(total_reward is None or not learns, f"{NEEDED}, in place of --return")
            require(self.trials < 2, f"--return and --failed suit one episode, not {self.trials}")
            batch[-1] = _amended(batch[-1][0], total_reward, failed), batch[-1][1]
        if self.agent.needs_trajectories:
            require(logs or failed, "this agent learns from states and actions: tell it a file")
            self._require_capacity(batch)
        if not logs or not self.agent.needs_trajectories:
            self._require_score(batch)
        if not self.agent.needs_trajectories:
            episode = batch[0][0] if scored else self._judged(batch[0][0])
            batch = [(episode.summarised(), batch[0][1])]
        return batch

    def require_fitting(self, origins: Sequence[Origin]) -> None:
        """Withdrawn episodes can come back unless the run has them again, or another rate."""
        own = [origin.digest for origin in origins]
        if all(own) and all(mark in self.seen for mark in own):
            raise InputError(f"{origins[0].source} is in the run already, as {self.seen[own[0]]}")
        for origin in origins:
            if origin.period and self.period:
                require(
                    timing.agree(origin.period, self.period, timing.TOLERANCE),
                    f"{origin.source} is at {timing.rate(origin.period)}, and the run's period "
                    f"is now {timing.rate(self.period)}",
                )

    def _answer(self, origin: Origin) -> Origin:
        if self.waiting is None:
            return origin
        form = {key: self.waiting[key] for key in FORM if key in self.waiting}
        form = form if self.agent.needs_trajectories else {}  # a black-box policy keeps its form
        return replace(origin, parameters=self.waiting["parameters"], form=form or None, asked=True)

    def _lists_trials(self, text: Text) -> bool:
        return not self.agent.needs_trajectories and lists_trials(
            text, self.agent.recommend().policy
        )

    def _past_trials(self, text: Text) -> list[Told]:
        require(self.agent.takes_logs, "this agent learns only from trials that it asked for")
        require(self.waiting is None, "a trial is waiting: tell its outcome before other trials")
        policy = self.agent.recommend().policy
        table = read_trials(text, policy, layout_of(self.task).columns)
        return self._rows(table, parameter_names(policy), {})

    def _rows(self, table: Table, names: list[str], headers: Mapping[str, str]) -> list[Told]:
        """The new trials of a table. `headers` holds each constraint's column."""
        told = []
        for index, values in enumerate(table.stacked(names)):
            score = float(table.columns[RETURN][index])
            limits = {name: stored_limit(table.columns[at][index]) for name, at in headers.items()}
            episode = Episode(score, 0, constraints=limits or None)
            if math.isnan(score):
                episode = replace(episode, total_reward=0.0, failure="no return")
            source = f"{Path(table.source).name}, row {table.rows[index]}"
            told.append((episode, Origin(source, trial_digest(values, episode), values.tolist())))
        told = self._new(told, table.notes)
        self.report.logs.append(LogReport(table.source, f"{len(told)} trials", table.notes, []))
        return told

    def _episodes(self, log: Opened, first: bool) -> list[Told]:
        task, answers = self.task, first and self.waiting is not None
        reading = read_log(log, task, self.period, answers)
        refuse_degrees(task, reading)
        notes, source = reading.table.notes, Path(reading.table.source).name
        units = self._same_units(reading, source)
        new = self._new_pieces(reading, source, answers)
        reading.pieces = [replace(new[0], begins=True), *new[1:]]
        marks = [digest(piece.recorded, piece.actions) for piece in reading.pieces]
        origins = [Origin(source, mark, period=reading.period, units=units) for mark in marks]
        asked = answers and self._is_waiting_trial(reading)
        episodes = self._paid(reading, asked)
        if task.reward is None and self.agent.needs_trajectories:
            episodes = _with_rewards(episodes, logged_rewards(log, reading, layout_of(task)))
        breaches = [breach(task, reading, piece) for piece in reading.pieces]
        episodes = _with_limits(task, reading, episodes, breaches, asked)
        told = list(zip(episodes, origins, strict=True))
        trials = sum(piece.begins for piece in reading.pieces)
        self.trials += trials
        if trials == 1 and not self.agent.needs_trajectories:
            told = [(self._joined(episodes, breaches, notes), told[0][1])]
        if asked:
            told[0] = told[0][0], self._answer(told[0][1])
        if self.period is None and reading.period is not None:
            self.period = reading.period
            notes.append("This sets the run's period, at which the policy must run.")
        findings = reading.findings + contradictions(task, replace(reading, pieces=new), asked)
        self.report.logs.append(LogReport.of(reading, len(told), findings))
        return told

    def _new_pieces(self, reading: Reading, source: str, answers: bool) -> list[Piece]:
        """Without the episodes that were told before, or the part of one that has grown since."""
        notes, pieces = reading.table.notes, reading.pieces
        marked = [(p, Origin(source, digest(p.recorded, p.actions))) for p in pieces]
        pieces = [piece for piece, _ in self._new(marked, notes)]
        if self.agent.needs_trajectories and not self.again:
            whole, steps = pieces, sum(len(piece.actions) for piece in pieces)
            pieces = without_known(pieces, self._known)
            require(pieces, f"{source}: every row was told already. {AGAIN}")
            if skipped := steps - sum(len(piece.actions) for piece in pieces):
                notes.append(f"Skipped {skipped} of {steps} steps as told already.")
            self._known.extend(np.hstack([p.recorded[:-1], p.actions]) for p in pieces)
            rest_of_old = not any(pieces[0] is piece for piece in whole)
            if answers and rest_of_old and not self._ran_trial(pieces[0]):
                pieces = [*pieces[1:], pieces[0]]  # the waiting trial may follow it
        return pieces

    @cached_property
    def _known(self) -> list[np.ndarray]:
        """The rows of each told episode: an observation, and the action after it."""
        told, episodes = self.journal.origins(), enumerate(self.journal.episodes(), 1)
        return [
            np.hstack([episode.observations[:-1], episode.actions])
            for number, episode in episodes
            if number in told and episode.observations is not None and episode.actions is not None
        ]

    def _paid(self, reading: Reading, asked: bool) -> list[Episode]:
        """A return is NaN where the task has no reward to compute it from."""
        task, pieces = self.task, reading.pieces
        rewards: Sequence[np.ndarray | None] = [None] * len(pieces)
        commanded = self._setpoints(reading, asked)
        if task.reward is not None:
            reached = np.concatenate([piece.observations[1:] for piece in pieces])
            actions = np.concatenate([piece.actions for piece in pieces])
            wanted = np.concatenate([own[1:] for own in commanded])
            paid = task_rewards(task, reached, actions, wanted)
            for past in task.beyond(reached).values():  # where a reward need not be defined
                paid[past & ~np.isfinite(paid)] = paid[np.isfinite(paid)].min(initial=0.0)
            rewards = np.split(paid, np.cumsum([len(piece.actions) for piece in pieces])[:-1])
        return [
            Episode(
                math.nan if earned is None else float(earned.sum()),
                len(piece.actions) * task.action_repeat,
                piece.recorded,
                piece.actions,
                rewards=earned,
                setpoints=setpoints if task.setpoints else None,
            )
            for piece, earned, setpoints in zip(pieces, rewards, commanded, strict=True)
        ]

    def _setpoints(self, reading: Reading, asked: bool) -> list[np.ndarray]:
        """(T + 1, S) for each piece: the log's own, else the waiting trial's, else the default."""
        trials, commands = np.cumsum([piece.begins for piece in reading.pieces]), self.task.commands
        own = default = np.array([commands.default])
        if asked and self.waiting:
            own = Trial.from_dict(self.waiting).commanded(self.waiting["steps"], commands.default)
        return [
            reading.setpoints(piece, commands.names, own if trial == 1 else default)
            for piece, trial in zip(reading.pieces, trials, strict=True)
        ]

    def _joined(
        self, parts: list[Episode], breaches: list[Breach | None], notes: list[str]
    ) -> Episode:
        """One trial for a black-box agent, whose score must not grow with the log's length."""
        task = self.task
        steps = sum(part.steps for part in parts) // task.action_repeat
        if steps > task.horizon:
            notes.append(f"Only the first {task.horizon} steps count, as task.horizon says.")
        steps = min(steps, task.horizon)
        seen = np.concatenate([np.asarray(part.observations) for part in parts])
        seen = seen[: steps + len(parts)]
        episode = Episode(math.nan, steps * task.action_repeat, seen)
        before = 0
        for part, found in zip(parts, breaches, strict=True):
            if found and before + found.step <= steps:  # a simulation would have ended there
                steps = before + found.step
                episode = Episode(math.nan, steps * task.action_repeat, seen[: steps + 1])
                episode = replace(episode, ending="limit", limit=found.state)
                break
            before += part.steps // task.action_repeat
        if task.reward is None:
            return episode
        rewards = np.concatenate([np.asarray(part.rewards) for part in parts])[:steps]
        return replace(episode, total_reward=float(rewards.sum()), rewards=rewards)

    def _judged(self, episode: Episode) -> Episode:
        """A short log ended at a limit, or else it must not gain by the steps that it lacks."""
        steps, horizon = episode.steps // self.task.action_repeat, self.task.horizon
        if not episode.limit and steps < NEARLY_WHOLE * horizon and episode.worst_reward < 0:
            failure = f"the log holds {steps} of the trial's {horizon} steps"
            self.report.logs[-1].findings.append(f"{failure}, so the trial counts as failed.")
            return replace(episode, failure=failure)
        return episode

    def _ran_trial(self, piece: Piece) -> bool:
        assert self.waiting is not None
        return ran_trial(Trial.from_dict(self.waiting), self.waiting["steps"], piece)

    def _is_waiting_trial(self, reading: Reading) -> bool:
        """A model-based agent can take the log as that of another policy."""
        assert self.waiting is not None
        # Firmware with gains of its own need not act as the run's copy of it does.
        if any(self.waiting.get("gains", {}).get("values", {}).values()) or self._ran_trial(
            reading.pieces[0]
        ):
            return True
        finding = f"these are not the actions of trial {self.waiting['trial']}"
        sequel = ", so it is learned from as any other log" * self.agent.needs_trajectories
        reading.findings.append(f"{finding}{sequel}.")
        return not self.agent.needs_trajectories

    def _same_units(self, reading: Reading, source: str) -> dict[str, str] | None:
        """The units that its headers state, which nothing has converted."""
        units = {name: unit for name, unit in reading.table.units.items() if unit}
        for name, unit in units.items():
            before, other = self.units.setdefault(name, (unit, source))
            require(
                UNITS[before] == UNITS[unit],
                f"{source} has {name} in {unit}, and {other} has it in {before}. To convert one, "
                f"set task.columns: {{{name}: {{header: HEADER, scale: FACTOR}}}}",
            )
        return units or None

    def _new(self, told: list[tuple[T, Origin]], notes: list[str]) -> list[tuple[T, Origin]]:
        """A file that has grown since it was told last adds its new episodes."""
        if self.again:
            return told
        fresh = []
        for episode, origin in told:
            if origin.digest not in self.seen:
                fresh.append((episode, origin))
                self.seen[origin.digest] = origin.source
        require(
            fresh,
            f"{told[0][1].source}: every row and column was told already, as "
            f"{self.seen[told[0][1].digest]}. {AGAIN}",
        )
        if len(fresh) < len(told):
            notes.append(f"Skipped {len(told) - len(fresh)} of {len(told)} as told already.")
        return fresh

    def _require_score(self, batch: list[Told]) -> None:
        require(
            self.waiting is not None,
            f"no trial is waiting: get one with `{command('ask', self.journal.folder)}`",
        )
        require(len(batch) == 1, f"one trial is waiting, but these are {len(batch)} episodes")
        require(
            math.isfinite(batch[0][0].total_reward),
            "the task has no reward to score this episode by: add --return",
        )

    def _require_capacity(self, batch: list[Told]) -> None:
        steps = self.journal.sql("SELECT TOTAL(json_extract(facts, '$.steps')) FROM episodes")[0][0]
        rows = int(steps + sum(episode.steps for episode, _ in batch)) // self.task.action_repeat
        require(rows <= MAX_ROWS, f"the run would hold {rows} rows, and the limit is {MAX_ROWS}")
        for episode, origin in batch:
            finite = episode.observations is None or math.isfinite(episode.total_reward)
            require(finite, f"{origin.source}: the task's reward is not finite on these rows")


def trial_digest(values: np.ndarray, episode: Episode) -> str:
    """The same values with another return, or other constraints, are another trial."""
    limits = [value for _, value in sorted((episode.constraints or {}).items())]
    return digest(values, np.array(episode.total_reward), np.array(limits, dtype=float))


def stored_limit(value: Any) -> float | None:
    """A constraint's value, or None where it was not measured."""
    return None if value is None or math.isnan(value) else float(np.clip(value, -LARGEST, LARGEST))


def _with_limits(
    task: Task,
    reading: Reading,
    episodes: list[Episode],
    breaches: list[Breach | None],
    asked: bool,
) -> list[Episode]:
    """A log that ends past a limit has failed, and so has an asked trial that passed one."""
    trials, judged = np.cumsum([piece.begins for piece in reading.pieces]), []
    findings = []
    for trial, episode, found in zip(trials, episodes, breaches, strict=True):
        if found:
            failed = found.final or bool(asked and trial == 1)
            episode = replace(episode, ending="limit", limit=found.state) if failed else episode
            low, high = task.limits[found.state]
            sequel = ", so the episode counts as a failure" * failed
            past = f"{found.state} is past its limits, {low:g} to {high:g}"
            findings.append(f"{past}, in row {found.row}{sequel}.")
        judged.append(episode)
    reading.findings += findings[:MAX_FINDINGS]
    return judged


def _with_rewards(episodes: list[Episode], rewards: list[np.ndarray]) -> list[Episode]:
    pairs = zip(episodes, rewards, strict=True)
    return [replace(e, total_reward=float(paid.sum()), rewards=paid) for e, paid in pairs]


def _amended(episode: Episode, total_reward: float | None, failed: bool) -> Episode:
    if total_reward is not None:  # the score of the whole trial, however much of it was logged
        episode = replace(episode, total_reward=float(total_reward), rewards=None)
    if not failed:
        return replace(episode, ending=episode.ending or ("terminated" if episode.steps else None))
    # A failure has no return, so that value is never used.
    return replace(episode, total_reward=float(np.nan_to_num(episode.total_reward)), failure=FAILED)
