"""What a run's record says for and against one of its policies."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from nuqups.problem.glitches import likely_readings
from nuqups.runs.build import stored_task
from nuqups.runs.checkpoints import Damaged
from nuqups.runs.found import found_settings
from nuqups.runs.journal import Journal
from nuqups.runs.scoring import digest
from nuqups.runs.settings import given

RISKY = 0.2  # a chance of failure, or a share of failed tests, that rules a policy out
# An action shows nothing of its effect if its own variation is under both shares of its range:
LEAST_SPREAD, LEAST_SWING = 0.005, 0.05

Line = dict[str, Any]


def failed(line: Line) -> bool:
    """Whether the episode broke off or passed a limit."""
    return "failure" in line or "limit" in line


def policy_mark(stored: Mapping[str, Any]) -> str:
    gains = stored.get("gains", {}).get("values", {}).values()
    return digest(np.array([*stored["parameters"], *gains], dtype=float))[:8]


class Evidence:
    """Each policy goes by the number of an episode after which it was the recommendation."""

    def __init__(self, journal: Journal) -> None:
        self.journal, self.lines, self.origins = journal, journal.metrics(), journal.origins()
        with suppress(Damaged):
            if (journal.config["task"] | found_settings(journal)).get("hold") is False:
                self.lines = list(map(self._with_arrivals, self.lines))

    def _with_arrivals(self, line: Line) -> Line:
        """Where an episode ends on arrival, a limit stands for the goal, and is no failure."""
        told = line["episode"] in self.origins
        dropped = {"failure_chance", "eval_limits"} | (set() if told else {"limit"})
        return {key: value for key, value in line.items() if key not in dropped}

    @cached_property
    def steps(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Of each episode that kept any: the observations, less their glitches, and the actions."""
        task, steps = stored_task(given(self.journal.config["task"])), {}
        for number, episode in enumerate(self.journal.episodes()[: len(self.lines)], 1):
            seen, actions = episode.observations, episode.actions
            if seen is not None and actions is not None and len(actions):
                steps[number] = likely_readings(task, seen, actions), actions
        return steps

    def trials(self, number: int) -> list[Line]:
        """The trials that ran this policy, before or since, as far as the record tells."""
        own = self.journal.policy(number)
        told = {n for n, origin in self.origins.items() if origin.parameters == own["parameters"]}
        mark = policy_mark(own)
        return [
            line
            for line in self.lines
            if (line["ran"] == mark if "ran" in line else line["episode"] in told)
        ]

    def has_worked(self, number: int) -> bool:
        """Whether it has lasted a trial or passed its tests, or is the user's own."""
        line = self.lines[number - 1]
        passed = line.get("eval_return") is not None and _failed_tests(line) < RISKY
        return passed or "policy" in line or not all(map(failed, self.trials(number)))

    def objection(self, number: int) -> str | None:
        """Why not to put it on a machine, if anything speaks against that."""
        line, trials = self.lines[number - 1], self.trials(number)
        if (chance := line.get("failure_chance") or 0) >= RISKY:
            return f"its chance of passing a limit is {chance:.0%}, by the model"
        if (share := _failed_tests(line)) >= RISKY:
            return f"{share:.0%} of its tests failed"
        if trials and all(map(failed, trials)):
            return f"it failed in every trial that ran it, last in episode {trials[-1]['episode']}"
        if self.has_worked(number):
            return None
        if all(map(failed, self.lines[:number])):
            return "every episode so far has failed or ended at a limit"
        if unseen := self._unseen_failure(number):
            return f"it is untried, and its model has no log of how episode {unseen} failed"
        if action := self._unshown_action(number):
            return (
                f"the data cannot show what {action} does, since it never varies, or only with "
                "the other columns. Run a trial from `nuqups ask`, or log a step in it"
            )
        return None

    def last_good(self, number: int) -> int | None:
        """The last earlier policy that has worked, or else that nothing speaks against."""
        updates = {self.journal.update_after(n) for n in self.journal.policies() if n < number}
        updates |= {line["episode"] for line in self.lines[: number - 1] if "eval_return" in line}
        own = self.journal.policy(number)
        earlier = [n for n in sorted(updates, reverse=True) if self.journal.policy(n) != own]
        worked = (n for n in earlier if self.has_worked(n))
        return next(
            (n for group in (worked, earlier) for n in group if not self.objection(n)), None
        )

    def _unseen_failure(self, number: int) -> int | None:
        """One that was told without a log, with no sound episode since."""
        since = takewhile(failed, reversed(self.lines[:number]))
        unseen = (line["episode"] for line in since if line["episode"] not in self.steps)
        return next(unseen, None) if self.steps else None

    def _unshown_action(self, number: int) -> str | None:
        """One that is constant, but for noise, or that the state and the other actions fix."""
        steps = [pair for n, pair in self.steps.items() if n <= number]
        if not steps:
            return None
        task = self.journal.config["task"]
        table = np.concatenate([np.hstack([actions, seen[:-1]]) for seen, actions in steps])
        table = table - table.mean(0)
        for index, name in enumerate(task["actions"]):
            others = np.delete(table, index, 1)
            others = others / (others.std(0) + 1e-300)
            own = table[:, index] - others @ np.linalg.lstsq(others, table[:, index])[0]
            span = task["high"][index] - task["low"][index]
            if own.std() < LEAST_SPREAD * span and np.ptp(own) < LEAST_SWING * span:
                return name
        return None


def _failed_tests(line: Line) -> float:
    """Their share. Where a folder did not keep their number, it is known only if all broke off."""
    if "eval_return" in line and line["eval_return"] is None:
        return 1.0
    failures = line.get("eval_failures", 0) + line.get("eval_limits", 0)
    return failures / line["eval_episodes"] if "eval_episodes" in line else 0.0
