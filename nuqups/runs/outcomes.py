"""What the user tells, checked against the run before any of it is stored."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nuqups.agents.base import Agent
from nuqups.errors import require
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.runs.folder import command
from nuqups.runs.journal import Journal, Origin
from nuqups.runs.logs import Log, Told, parameter_names, read_episodes, read_trials
from nuqups.runs.tables import MAX_ROWS, find_header
from nuqups.runs.trials import TRIAL, next_trial

FAILED = "told as failed"


class Outcome:
    def __init__(self, journal: Journal, task: Task, agent: Agent) -> None:
        self.journal, self.task, self.agent = journal, task, agent
        files = next_trial(journal, asked=True)
        self.waiting = json.loads(files[TRIAL])["parameters"] if files else None

    def read(
        self, logs: Sequence[Log], total_reward: float | None, failed: bool, again: bool
    ) -> list[Told]:
        """With `again`, values that were told before count as a new episode."""
        if not self.agent.needs_trajectories and logs and all(map(self._lists_trials, logs)):
            require(total_reward is None and not failed, "a table of trials has its own returns")
            batch = self._past_trials(logs)
        else:
            batch = [told for log in logs for told in read_episodes(log, self.task)]
            batch = batch or [(Episode(math.nan, 0), Origin("the command line"))]
            if total_reward is not None or failed:
                require(
                    len(batch) == 1, f"--return and --failed suit one episode, not {len(batch)}"
                )
                batch = [(_amended(batch[0][0], total_reward, failed), batch[0][1])]
        if not again:
            self._require_new(batch)
        if batch[0][1].parameters is not None:
            return batch
        if self.agent.needs_trajectories:
            require(logs or failed, "this agent learns from states and actions: tell it a file")
            self._require_room(batch)
        if not logs or not self.agent.needs_trajectories:
            self._require_score(batch)
        if self.waiting is not None:
            batch[0] = batch[0][0], replace(batch[0][1], parameters=self.waiting, asked=True)
        return batch

    def _lists_trials(self, log: Log) -> bool:
        if isinstance(log, Mapping) or Path(log).suffix.lower() == ".npz":
            return False
        name = parameter_names(self.agent.recommend().policy)[0]
        return name in map(str.casefold, find_header(Path(log), [name])[2])

    def _past_trials(self, logs: Sequence[Log]) -> list[Told]:
        require(self.agent.takes_logs, "this agent learns only from trials that it asked for")
        require(self.waiting is None, "a trial is waiting: tell its outcome before other trials")
        policy = self.agent.recommend().policy
        return [told for log in logs for told in read_trials(Path(str(log)), policy)]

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

    def _require_new(self, batch: list[Told]) -> None:
        origins = self.journal.origins().items()
        seen = {origin.digest: f"episode {n} ({origin.source})" for n, origin in origins}
        for _, origin in batch:
            require(
                origin.digest is None or origin.digest not in seen,
                f"{origin.source}: every row and column was told already, as "
                f"{seen.get(origin.digest)}. If the rig really did the same again, add --again",
            )
            seen[origin.digest] = origin.source

    def _require_room(self, batch: list[Told]) -> None:
        steps = self.journal.sql("SELECT TOTAL(json_extract(facts, '$.steps')) FROM episodes")[0][0]
        rows = int(steps + sum(episode.steps for episode, _ in batch)) // self.task.action_repeat
        require(rows <= MAX_ROWS, f"the run would hold {rows} rows, and the limit is {MAX_ROWS}")
        for episode, origin in batch:
            finite = episode.observations is None or math.isfinite(episode.total_reward)
            require(finite, f"{origin.source}: the task's reward is not finite on these rows")


def _amended(episode: Episode, total_reward: float | None, failed: bool) -> Episode:
    total = episode.total_reward if total_reward is None else float(total_reward)
    total = 0.0 if failed and math.isnan(total) else total  # never used: a failure has no return
    return replace(episode, total_reward=total, failure=FAILED if failed else None)
