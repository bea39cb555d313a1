"""Trials that stay inside the limits, and widen step by step from what the data cover."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nuqups.agents.base import Trial
from nuqups.agents.exploration import bands_beyond_task, gentle_excitation
from nuqups.agents.model_based.outlook import outlook, trial_paths
from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Trajectory
from nuqups.policies.controller import Controller
from nuqups.policies.guard import FREE, Bands, Guard
from nuqups.problem.arrays import draw_seed
from nuqups.problem.commands import (
    STOP,
    approached,
    commanded_states,
    followed,
    ramp,
    setpoints,
    widened,
    within_reach,
)
from nuqups.problem.windowed import unwindowed
from nuqups.search.scenarios import PERSISTENCE


@dataclass(frozen=True)
class Caution:
    risk: float = 0.05  # The chance of reaching a limit that a trial may have.
    worthwhile: float = 0.1  # Where no trial is that safe, how much less it must be to count.
    # The shares of a step beyond the data that commands take, tried in turn.
    command_steps: tuple[float, ...] = (0.5, 0.25, 0.1, -0.2)
    ramp: float = 0.45  # The share of a trial over which it ramps to a set-point.
    back: float = 0.6  # And after which it steps half-way back, over ground that it has covered.
    options: int = 64  # Set-points that are drawn, to choose the most novel.
    nearby: float = 0.1  # Of their range: how near data must be to make one less so.
    loss: float = 0.1  # The share of the return that a stop may cost without lowering the risk.
    # Each stop's lookahead, as a share of the steps, and its share of the way to a limit.
    stops: tuple[tuple[float, float], ...] = ((0.05, 0.85), (0.1, 0.7))
    excitation: float = 0.1  # Of the action's radius, in a trial of a set-point task.
    deviations: float = 4.0  # A commanded state may stray by so many of its forecast's sds,
    straying: float = 0.15  # plus this share of its set-points' range, before the trial retreats.
    setback: float = 0.5  # The factor on all that is bold, for each trial that broke off.


CAUTION = Caution()
ONE_SD = 0.16, 0.5, 0.84  # as quantiles, which a few runaways do not move


class Planner:
    """Chooses the next trial on a model.

    Args:
        loop: The model and the task.
        episodes: All the data.
        rng: For the commands, the excitation and the scenarios.
        setbacks: How many recent trials broke off, for a cause that the model does not know.
    """

    def __init__(
        self,
        loop: ClosedLoop,
        episodes: Sequence[Trajectory],
        rng: np.random.Generator,
        setbacks: int = 0,
    ) -> None:
        self.loop, self.task, self.rng = loop, unwindowed(loop.task), rng
        self.paths = [self.task.space.state(x) for x, _ in episodes]
        self.actions = torch.cat([u for _, u in episodes])
        self.seen, self.seed, self.setbacks = torch.cat(self.paths), draw_seed(rng), setbacks

    def trial(self, controllers: Sequence[Controller]) -> Trial:
        """With the first of `controllers` that is safe enough, or else a clearly safer one."""
        chosen = None
        for trial in self._candidates(controllers):
            if chosen is None or _risk(trial) < max(
                _risk(chosen) - CAUTION.worthwhile, CAUTION.risk
            ):
                chosen = trial
            if _risk(chosen) <= CAUTION.risk:
                break
        assert chosen is not None
        return self._after_setbacks(chosen) if self.setbacks else chosen

    def _candidates(self, controllers: Sequence[Controller]) -> Iterator[Trial]:
        distinct = {controller.parameters.tobytes(): controller for controller in controllers}
        if not self.task.setpoints:
            yield from (self._guarded(Trial(one, guard=Guard())) for one in distinct.values())
            return
        for own, share in product(distinct.values(), CAUTION.command_steps):
            commands, allowed = self._commands(share), self.task.commands
            controller = own.with_setpoint(commands[-1].clip(allowed.low, allowed.high))
            excitation = gentle_excitation(self.task, controller, CAUTION.excitation, self.rng)
            for end in (self.task.steps, self.task.horizon):  # to show it settle
                excitation[round(STOP * end) : end] = 0
            yield self._guarded(Trial(controller, excitation, Guard(), commands=commands))

    def _commands(self, share: float) -> np.ndarray:
        """The reference, or a ramp to where the fewest data are, within a step of the data."""
        whole, tensor = approached(self.task, self.seen), self.seen.new_tensor
        task = within_reach(whole, self.seen, share)
        low, high = tensor([task.commands.low, task.commands.high])
        start = commanded_states(self.task, tensor(task.objective()[0].mean))
        times = torch.arange(task.horizon + 1).to(start).unsqueeze(-1)
        if task.reference:
            commands = followed(task, start, tensor(self.rng.random()), times, *tensor([1.0, 1.0]))
        else:
            options = setpoints(low, high, tensor(self.rng.random((CAUTION.options, len(low)))))
            gaps = (options[:, None] - commanded_states(self.task, self.seen)) / (
                high - low + 1e-30
            )
            crowding = (-0.5 * (gaps / CAUTION.nearby).square().sum(-1)).logsumexp(1)
            commands = ramp(start, options[crowding.argmin()], times / (CAUTION.ramp * task.steps))
            commands = commands.lerp(start, 0.5 * (times >= CAUTION.back * task.steps).to(start))
        commands = start + (commands - start) * CAUTION.setback**self.setbacks
        return commands.cpu().numpy().clip(whole.commands.low, whole.commands.high)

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

    def _after_setbacks(self, trial: Trial) -> Trial:
        """The model saw no cause for them, so its chance of a limit is no longer the whole risk."""
        assert trial.outlook is not None
        trial = self._foreseen(gentler(trial, self.setbacks, trial.outlook.actions))
        assert trial.outlook is not None
        if self.task.limits:
            chance = max(_risk(trial), self.setbacks / (len(self.paths) + self.setbacks + 1))
            trial.outlook = replace(trial.outlook, limit_chance=chance)
        return trial

    def _action_bands(self, controller: Controller) -> Bands:
        space, tensor = self.task.space, self.seen.new_tensor
        covered = torch.cat([self.actions, tensor(controller.rest)[None]])
        least, most = widened(covered, tensor(space.low), tensor(space.high))
        rows = zip(space.actions, least.tolist(), most.tolist(), space.low, space.high, strict=True)
        return {name: [a, b] for name, a, b, low, high in rows if (a, b) != (low, high)}

    def _foreseen(self, trial: Trial, **precautions: Any) -> Trial:
        trial = replace(trial, guard=replace(trial.guard or Guard(), **precautions))
        paths = trial_paths(self.loop, trial, self.seen, self.seed, PERSISTENCE)
        expected = None if trial.commands is None else self._expected(paths.states)
        return replace(trial, outlook=outlook(self.task, paths), expected=expected)

    def _expected(self, states: Tensor) -> np.ndarray:
        """The forecast that the guard watches. It only has a retreat for the commanded states."""
        slack = {name: high - low for name, (low, high) in self.task.setpoints.items()}
        ranges = states.new_tensor(self.task.space.vector(slack, FREE))
        below, middle, above = states.nanquantile(states.new_tensor(ONE_SD), 1)
        allowed = CAUTION.deviations * (above - below) / 2 + CAUTION.straying * ranges
        table = torch.stack([middle.nan_to_num(0, 0, 0), allowed.nan_to_num(FREE)], 1)
        held = torch.stack([table[-1, 0], table[:, 1].amax(0)])  # as the command is by then
        beyond = held.expand(self.task.horizon - self.task.steps, -1, -1)
        return torch.cat([table, beyond]).clamp(-FREE, FREE).cpu().numpy()


def gentler(trial: Trial, setbacks: int, actions: Bands | None = None) -> Trial:
    """With smaller pushes. The range of `actions` that it would use shrinks towards rest."""
    if not setbacks:
        return trial
    share, controller = CAUTION.setback**setbacks, trial.controller
    rests = dict(zip(controller.space.actions, controller.rest.tolist(), strict=True))
    bands = {
        name: [rests[name] + share * (end - rests[name]) for end in ends]
        for name, ends in (actions or {}).items()
    }
    excitation = None if trial.excitation is None else share * trial.excitation
    return replace(
        trial, excitation=excitation, guard=replace(trial.guard or Guard(), actions=bands)
    )


def _risk(trial: Trial) -> float:
    assert trial.outlook is not None
    return trial.outlook.limit_chance or 0.0


def _is_better(stopped: Trial, other: Trial) -> bool:
    """A stop that the model sees no use for is kept, since the model may be wrong."""
    assert stopped.outlook is not None and other.outlook is not None
    saved, promised = _risk(other) - _risk(stopped), other.outlook.expected_return
    cheap = stopped.outlook.expected_return >= promised - CAUTION.loss * abs(promised)
    return saved > CAUTION.risk or (cheap and saved > -CAUTION.risk / 2)
