"""Which controller to recommend: the newest, one that has worked, or the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nuqups.agents.evidence import Judge, Tried, same
from nuqups.agents.imitation import imitate_logs
from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task


@dataclass(frozen=True)
class Recommendation:
    controller: Controller
    proven: bool = False  # it has worked on the real system
    inherited: bool = False  # it is the user's own

    def revised(self, judge: Judge, found: Controller, tried: Sequence[Tried]) -> "Recommendation":
        """The model alone never replaces the user's: another must first have lasted a trial."""
        incumbent = self.controller if self.proven else None
        if not self.inherited:
            return Recommendation(*judge.choose(found, incumbent, tried))
        others = [pair for pair in tried if not same(pair[0], self.controller)]
        if not any(episode for _, episode in others):
            return self
        best, proven = judge.choose(found, incumbent, others)
        return Recommendation(best, proven, best is incumbent)

    def confirmed(self, judge: Judge, tried: Sequence[Tried]) -> bool:
        """Whether these were all trials of it, and it worked in each."""
        own = self.controller
        return bool(tried) and all(
            same(controller, own) and episode is not None and judge.has_worked(own, episode, own)
            for controller, episode in tried
        )


def logged_controller(
    task: Task, rest: np.ndarray, logs: list[Episode], judge: Judge, found: Controller
) -> Recommendation | None:
    """The controller behind these logs, if it is linear and has done the task in them."""
    if not logs or task.controller is False or task.memory == 0 or task.space.discrete:
        return None
    if (controller := imitate_logs(task, rest, logs)) is None:
        return None
    log, end, tensor = logs[-1], -task.horizon, judge.seen.new_tensor
    assert log.observations is not None and log.actions is not None
    ran = controller if log.setpoints is None else controller.with_setpoint(log.setpoints[-1])
    episode = tensor(log.observations[end - 1 :]), tensor(log.actions[end:])
    worked = judge.has_worked(ran, episode, found)
    return Recommendation(controller, proven=True, inherited=True) if worked else None
