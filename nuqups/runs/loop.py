"""The one loop: ask, run, store, learn. Resuming is the same loop on an existing folder."""

import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import torch

from nuqups.agents.base import Agent, Metrics, Trial
from nuqups.errors import require, require_count
from nuqups.problem.arrays import draw_seed, stream
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.runs.dashboard import Dashboard
from nuqups.runs.journal import Journal, locked
from nuqups.runs.rollout import evaluate, rollout

MAX_IDLE_FAILURES = 3  # episodes in a row without one step: a fault of the rig, not of a policy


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
        if (state := journal.checkpoint()) is not None:
            loaded = torch.load(io.BytesIO(state), map_location="cpu", weights_only=True)
            agent.load_state_dict(loaded)
        self.history = journal.metrics()
        self.dashboard = Dashboard(journal, self.history)
        self._clock = time.process_time()

    def tell(
        self, trial: Trial | None, episode: Episode, test: Callable[[], Metrics] = dict
    ) -> dict[str, Any]:
        """Store an episode, then learn from it."""
        kept = episode if self.agent.needs_trajectories else episode.summarised()
        self.journal.add_episode(len(self.history) + 1, kept)
        return self._learn(trial, kept, test)

    def _learn(
        self, trial: Trial | None, episode: Episode, test: Callable[[], Metrics]
    ) -> dict[str, Any]:
        number = len(self.history) + 1
        before = self.history[-1] if self.history else {"env_steps": 0, "cpu_seconds": 0.0}
        learned = self.agent.tell(trial, episode)
        controller = self.agent.recommend()
        metrics: dict[str, Any] = {
            "episode": number,
            "env_steps": before["env_steps"] + episode.steps,
            "return": None if episode.failure else episode.total_reward,
            "cpu_seconds": before["cpu_seconds"] + time.process_time() - self._clock,
            **({"failure": episode.failure} if episode.failure else {}),
            **{name: value if math.isfinite(value) else None for name, value in learned.items()},
            **test(),
        }
        self._clock = time.process_time()
        state = io.BytesIO()
        torch.save(self.agent.state_dict(), state)
        self.journal.add_update(number, metrics, controller.to_dict(), state.getvalue())
        self.history.append(metrics)
        self.dashboard.add(metrics)
        return metrics

    def simulate(self, env: gymnasium.Env, schedule: Schedule) -> Iterator[dict[str, Any]]:
        """Go on to `schedule.episodes` episodes in all, yielding the metrics of each."""

        def test() -> Metrics:
            number = len(self.history) + 1
            count = schedule.tests_after(number, self.task)
            if not count:
                return {}
            rng = stream(self.seed, number, "evaluation")
            return evaluate(env, self.task, self.agent.recommend(), count, rng)

        recorded, idle_failures = self.journal.recorded, 0
        for number in range(len(self.history) + 1, max(schedule.episodes, recorded) + 1):
            trial = self.agent.ask()
            if number <= recorded:
                yield self._learn(trial, self.journal.episode(number), test)
                continue
            episode = rollout(env, self.task, trial, draw_seed(stream(self.seed, number, "trial")))
            yield self.tell(trial, episode, test)
            idle_failures = idle_failures + 1 if episode.steps == 0 else 0
            require(
                idle_failures < MAX_IDLE_FAILURES,
                f"the environment failed at its first step {idle_failures} times in a row: "
                f"{episode.failure}",
            )


@contextmanager
def open_run(journal: Journal, agent: Agent, task: Task, seed: int) -> Iterator[Run]:
    """Bring a fresh agent up to the folder's checkpoint, as the folder's only writer."""
    with locked(journal.folder):
        run = Run(journal, agent, task, seed)
        with closing(run.dashboard):
            yield run
