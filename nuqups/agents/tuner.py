"""GIBO on a task that is only `parameters`. A higher return is better."""

import math
from collections.abc import Sequence
from typing import Any

from gibo import GIBO
from nuqups.errors import InputError
from nuqups.problem.episode import Episode
from nuqups.problem.tuning import Tuning


class Tuner:
    """Like an `Agent`, but its trials are values by name, and there is no policy."""

    needs_trajectories, takes_logs = False, True

    def __init__(self, task: Tuning, seed: int) -> None:
        self.task, self.seed, self.names = task, seed, list(task.parameters)
        each = task.parameters.items()
        try:
            self.optimiser = GIBO(
                {name: one.start for name, one in each},
                {name: (one.low, one.high) for name, one in each},
                seed,
                scale={name: one.scale for name, one in each},
                log={name: one.log for name, one in each},
                integer=[name for name, one in each if one.integer],
                restarts=task.restarts,
            )
        except ValueError as error:
            raise InputError(f"task.parameters: {error}") from error

    def tell(self, values: Sequence[float], episode: Episode, asked: bool) -> None:
        if asked:  # no state is saved between asking and telling, so the question is put again
            self.optimiser.ask()
        score = math.nan if episode.failure else episode.total_reward
        self.optimiser.tell(values, score, episode.constraints)
        for stale in self.optimiser.pending:  # another machine may have asked for other values
            self.optimiser.cancel(stale)

    def recommendation(self) -> dict[str, Any]:
        """As the journal stores it. `allowed` is false until a trial has kept every limit."""
        allowed = self.optimiser.best_observation is not None
        return {"kind": "parameters", "values": self.optimiser.recommend(), "allowed": allowed}
