"""The one loop: ask, run, store, learn. Resuming is the same loop on an existing folder."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np

from nuqups.agents.base import Agent, Metrics, Trial
from nuqups.errors import require, require_count
from nuqups.policies.controller import Controller
from nuqups.problem.arrays import draw_seed, stream
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.runs.checkpoints import holds_code, restore, write_checkpoint
from nuqups.runs.dashboard import Dashboard
from nuqups.runs.evidence import policy_mark
from nuqups.runs.found import found_settings, write_task_file
from nuqups.runs.journal import Batch, Journal, Origin, Update
from nuqups.runs.rollout import evaluate, rollout

MAX_IDLE_FAILURES = 3  # episodes in a row without one step: a fault of the rig, not of a policy

log = logging.getLogger(__name__)

Line = dict[str, Any]  # of metrics.jsonl


@dataclass(frozen=True)
class Schedule:
    """How many episodes to run, and when to test the recommendation."""

    episodes: int
    eval_episodes: int | None = None
    eval_every: int | None = None

    def __post_init__(self) -> None:
        require_count("episodes", self.episodes)
        if self.eval_episodes is not None:
            require_count("eval_episodes", self.eval_episodes, least=0)
        if self.eval_every is not None:
            require_count("eval_every", self.eval_every)

    def tests_after(self, number: int, task: Task) -> int:
        every = self.eval_every or (1 if self.episodes <= 20 else max(10, self.episodes // 10))
        if number % every and number != self.episodes:
            return 0
        if self.eval_episodes is not None:
            return self.eval_episodes
        return min(20, math.ceil(1000 / (task.horizon * task.action_repeat)))


class Run:
    """An agent and its folder, kept in step. Get one from `open_run`."""

    def __init__(self, journal: Journal, agent: Agent, task: Task, seed: int) -> None:
        self.journal, self.agent, self.task, self.seed = journal, agent, task, seed
        agent.period = journal.period
        self.traces = holds_code(journal.config.get("model"))
        restore(journal, agent.load_state_dict, self._relearn)
        self.history = journal.metrics()
        self._show_task()  # an episode may have been withdrawn
        self.dashboard = Dashboard(journal, self.history)
        self._clock = time.process_time()

    def _relearn(self, numbers: range) -> bytes:
        journal, agent = self.journal, self.agent
        origins = journal.origins()
        for number in numbers:
            take = agent.tell if number == numbers[-1] else agent.observe
            take(self._trial(origins.get(number)), journal.episode(number))
        if not agent.needs_trajectories and number not in origins:
            # A simulated score is stored without its weights, so the same must be asked for again.
            require(
                np.allclose(agent.recommend().parameters, journal.policy(number)["parameters"]),
                f"the checkpoint in {journal.sql.path} is damaged, and this version or machine "
                "cannot retrace the search. The stored policies still load: start a new run",
            )
        return write_checkpoint(agent, self.task, traced=self.traces)

    def _show_task(self) -> None:
        if self.history and "found" in self.history[-1]:
            write_task_file(self.journal, found_settings(self.journal))

    def catch_up(self, test: Callable[[int], Metrics] = lambda number: {}) -> Iterator[Line]:
        """Learn from every stored episode that is not yet learned from."""
        origins = self.journal.origins() if len(self.history) < self.journal.recorded else {}
        while len(self.history) < self.journal.recorded:
            numbers = self.journal.batch(len(self.history) + 1)
            batch = [(self.journal.episode(number), origins.get(number)) for number in numbers]
            yield from self._learn(batch, test)

    def _trial(self, origin: Origin | None) -> Trial | None:
        if origin is None:
            return self.agent.ask()
        if origin.parameters is None:
            return None
        # The stored parameters are the ones that ran, even if this machine would ask for others.
        trial = self.agent.ask() if origin.asked else Trial(self.agent.recommend())
        if origin.form is not None:
            ran = Controller.from_dict(origin.form | {"parameters": origin.parameters})
            return replace(trial, controller=ran)
        if len(origin.parameters) != trial.controller.policy.length:  # it had another memory
            return None
        return replace(trial, controller=trial.controller.with_parameters(origin.parameters))

    def _learn(self, batch: Batch, test: Callable[[int], Metrics]) -> list[Line]:
        before = self.history[-1] if self.history else {"env_steps": 0, "cpu_seconds": 0.0}
        steps, first, lines, forecasts = before["env_steps"], len(self.history) + 1, [], {}
        for number, (episode, origin) in enumerate(batch, first):
            take = self.agent.tell if number == first + len(batch) - 1 else self.agent.observe
            trial = self._trial(origin)
            learned = take(trial, episode)
            steps += episode.steps
            if self.agent.forecast is not None:
                forecasts[number] = vars(self.agent.forecast)
            line = {
                "episode": number,
                "env_steps": steps,
                "return": _return(episode, self.task),
                "cpu_seconds": 0.0,
                **({"failure": episode.failure} if episode.failure else {}),
                **({"limit": episode.limit} if episode.limit else {}),
            }
            if trial is not None and self.agent.needs_trajectories:
                line["ran"] = policy_mark(trial.controller.to_dict())
            line |= {k: v if math.isfinite(v) else None for k, v in learned.items()}
            lines.append(line)
        lines[-1] |= self.agent.findings()
        policy = self.agent.recommend().to_dict()
        seconds = before["cpu_seconds"] + time.process_time() - self._clock
        lines = [line | {"cpu_seconds": seconds} for line in lines]
        lines[-1] |= test(number)
        self._clock = time.process_time()
        state = write_checkpoint(self.agent, self.task, traced=self.traces)
        # A told episode may be withdrawn, and `load_model` may ask for any earlier model.
        kept = origin is not None or self.agent.needs_trajectories
        self.journal.add_update(Update(lines, forecasts, policy, state), reversible=kept)
        self.history += lines
        self._show_task()
        for line in lines:
            self.dashboard.add(line)
        return lines

    def simulate(self, env: gymnasium.Env, schedule: Schedule) -> Iterator[Line]:
        """Go on to `schedule.episodes` episodes in all, yielding the metrics of each."""

        def test(number: int) -> Metrics:
            count = schedule.tests_after(number, self.task)
            if not count:
                return {}
            rng = stream(self.seed, number, "evaluation")
            return evaluate(env, self.task, self.agent.recommend(), count, rng)

        yield from self.catch_up(test)
        idle_failures = 0
        for number in range(len(self.history) + 1, schedule.episodes + 1):
            seed = draw_seed(stream(self.seed, number, "trial"))
            episode = rollout(env, self.task, self.agent.ask(), seed)
            if not self.agent.needs_trajectories:
                episode = episode.summarised()
            elif episode.ending == "truncated":
                _warn_if_short(episode, self.task)
            self.journal.add_episodes([(episode, None)])  # before anything learns from it
            yield from self._learn([(episode, None)], test)
            idle_failures = idle_failures + 1 if episode.steps == 0 else 0
            require(
                idle_failures < MAX_IDLE_FAILURES,
                f"the environment failed at its first step {idle_failures} times in a row: "
                f"{episode.failure}",
            )


def _warn_if_short(episode: Episode, task: Task) -> None:
    decisions = math.ceil(episode.steps / task.action_repeat)
    if decisions < task.horizon:
        log.warning(
            "The environment cut the episode off after %d decisions, but the agent plans for "
            "task.horizon, which is %d.",
            decisions,
            task.horizon,
        )


def _return(episode: Episode, task: Task) -> float | None:
    if episode.failure:
        return None
    return episode.charged(task.horizon) if episode.ending == "limit" else episode.total_reward


@contextmanager
def open_run(journal: Journal, agent: Agent, task: Task, seed: int) -> Iterator[Run]:
    """Bring a fresh agent up to the folder's checkpoint, as the folder's only writer."""
    with journal.writing():
        yield Run(journal, agent, task, seed)
