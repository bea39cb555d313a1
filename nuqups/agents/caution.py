"""Trials that stay inside the limits, and widen step by step from what the data cover."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nuqups.agents.base import Trial
from nuqups.agents.exploration import bands_beyond_task, gentle_excitation
from nuqups.agents.outlook import outlook
from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Trajectory
from nuqups.policies.controller import Controller
from nuqups.policies.guard import Bands, Guard
from nuqups.problem.arrays import draw_seed
from nuqups.problem.windowed import unwindowed


@dataclass(frozen=True)
class Caution:
    risk: float = 0.05  # The chance of reaching a limit that a trial may have.
    worthwhile: float = 0.1  # Where no trial is that safe, how much less it must be to count.
    widening: float = 1.0  # How far past the data a trial goes, as a share of what they span.
    least_step: float = 0.25  # And at the least, as a share of the whole range.
    setpoint_step: float = 0.5  # The share of that step which a set-point takes.
    loss: float = 0.1  # The share of the return that a stop may cost without lowering the risk.
    # Each stop's lookahead, as a share of the steps, and its share of the way to a limit.
    stops: tuple[tuple[float, float], ...] = ((0.05, 0.85), (0.1, 0.7))
    excitation: float = 0.05  # Of the action's radius, in a trial of a set-point task.


CAUTION = Caution()


class Planner:
    """Chooses the next trial on a model.

    Args:
        loop: The model and the task.
        episodes: All the data.
        rng: For the set-point, the excitation and the particles.
    """

    def __init__(
        self, loop: ClosedLoop, episodes: Sequence[Trajectory], rng: np.random.Generator
    ) -> None:
        self.loop, self.task, self.rng = loop, unwindowed(loop.task), rng
        self.paths = [self.task.space.state(x).cpu().numpy() for x, _ in episodes]
        self.actions = np.concatenate([u.cpu().numpy() for _, u in episodes])
        self.seed = draw_seed(rng)

    def trial(self, controllers: Sequence[Controller]) -> Trial:
        """With the first of `controllers` that is safe enough, or else a clearly safer one."""
        chosen = None
        for trial in self._candidates(controllers):
            if _risk(trial) <= CAUTION.risk:
                return trial
            if chosen is None or _risk(trial) < _risk(chosen) - CAUTION.worthwhile:
                chosen = trial
        assert chosen is not None
        return chosen

    def _candidates(self, controllers: Sequence[Controller]) -> Iterator[Trial]:
        distinct = {controller.parameters.tobytes(): controller for controller in controllers}
        for widening in (CAUTION.setpoint_step, 0.0) if self.task.setpoints else (0.0,):
            setpoint = self._setpoint(widening)
            for controller in distinct.values():
                controller, excitation = controller.with_setpoint(setpoint), None
                if self.task.setpoints:
                    size = CAUTION.excitation
                    excitation = gentle_excitation(self.task, controller, size, self.rng)
                yield self._guarded(Trial(controller, excitation, Guard()))

    def _setpoint(self, widening: float) -> np.ndarray:
        """Within reach of the data, as far as can be from where any episode ended."""
        commands = self.task.commands
        if not commands.names:
            return np.zeros(0)
        columns = list(map(self.task.space.index, commands.names))
        low, high = np.array([commands.low, commands.high])
        paths = [self._near_home(path)[:, columns] for path in self.paths]
        least, most = _widened(np.concatenate(paths), low, high, widening)
        draws = self.rng.uniform(-0.2, 1.2, (64, len(columns))).clip(0, 1)  # the ends too
        options, ends = least + draws * (most - least), np.array([path[-1] for path in paths])
        distances = np.linalg.norm((options[:, None] - ends) / (high - low), axis=-1)
        return options[distances.min(1).argmax()]

    def _near_home(self, states: np.ndarray) -> np.ndarray:
        home = np.array(self.task.commands.home)
        return home + self.task.space.difference(states, home)

    def _guarded(self, bare: Trial) -> Trial:
        """With each precaution that does no harm. To hold back can make a system fall."""
        trial = self._foreseen(bare)
        if bands := self._action_bands(trial.controller):
            narrow = self._foreseen(trial, actions=bands)
            if _risk(narrow) <= CAUTION.risk or _risk(narrow) < _risk(trial):
                trial = narrow
        for lookahead, share in CAUTION.stops if self.task.limits else ():
            steps = max(2.0, lookahead * self.task.steps)
            bands = bands_beyond_task(self.task, share)
            stopped = self._foreseen(trial, lookahead=steps, stop=bands)
            if _is_better(stopped, trial):
                trial = stopped
            if _risk(trial) <= CAUTION.risk:
                break
        return trial

    def _action_bands(self, controller: Controller) -> Bands:
        space = self.task.space
        covered = np.vstack([self.actions, controller.rest])
        least, most = _widened(covered, np.array(space.low), np.array(space.high))
        rows = zip(space.actions, least.tolist(), most.tolist(), space.low, space.high, strict=True)
        return {name: [a, b] for name, a, b, low, high in rows if (a, b) != (low, high)}

    def _foreseen(self, trial: Trial, **precautions: Any) -> Trial:
        trial = replace(trial, guard=replace(trial.guard or Guard(), **precautions))
        return replace(trial, outlook=outlook(self.loop, trial, self.seed))


def _widened(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, share: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    step = np.maximum(CAUTION.widening * np.ptp(values, axis=0), CAUTION.least_step * (high - low))
    least, most = values.min(0) - share * step, values.max(0) + share * step
    return least.clip(low, high), most.clip(low, high)


def _risk(trial: Trial) -> float:
    assert trial.outlook is not None
    return trial.outlook.limit_chance or 0.0


def _is_better(stopped: Trial, other: Trial) -> bool:
    """A stop that the model sees no use for is kept, since the model may be wrong."""
    assert stopped.outlook is not None and other.outlook is not None
    saved, promised = _risk(other) - _risk(stopped), other.outlook.expected_return
    cheap = stopped.outlook.expected_return >= promised - CAUTION.loss * abs(promised)
    return saved > CAUTION.risk or (cheap and saved > -CAUTION.risk / 2)
