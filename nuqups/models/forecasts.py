"""Judging a model by its forecasts over many steps: one step hides a missing history."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.models.base import Dynamics, Trajectory
from nuqups.models.filtering import LEAD, Filter
from nuqups.problem.arrays import jacobian_of, spread
from nuqups.problem.task import Task
from nuqups.problem.window import Window

HELD_OUT = 0.25  # of each episode, at its end
STEPS, STARTS = 100, 64  # the most of each
RAN_OFF = 3.0  # times a state's spread: a forecast that ran off is wrong, and no more than that
# Times the error of taking the state as still: none counts more, for even the true model of an
# unstable plant runs off.
USELESS = 2.0
TRUST = [10.0**power for power in range(-7, 6, 2)]  # factors on a filter's process variance


def shortened(episodes: Sequence[Trajectory]) -> list[Trajectory]:
    """Without the steps that are held out."""
    cuts = [len(actions) - int(HELD_OUT * len(actions)) for _, actions in episodes]
    return [(x[: cut + 1], u[:cut]) for (x, u), cut in zip(episodes, cuts, strict=True)]


class Rollout(NamedTuple):
    states: Tensor  # (T, ..., S, Z): before each step
    errors: Tensor  # (H, ..., S, D): 0 beyond an episode's end
    score: Tensor  # (...): the mean log of the errors, relative to taking the state as still
    leads: Tensor  # (..., S, D): each lead's summed errors, over the root of their number


class Forecasts:
    """From S starts in the last `share` of each episode, each with its lead for a filter.

    The score weighs each doubling of the steps ahead alike, and leaves out the disturbances, which
    are given as they were measured.
    """

    def __init__(
        self,
        task: Task,
        episodes: Sequence[Trajectory],
        window: Window,
        share: float = HELD_OUT,
    ) -> None:
        space, self.window = task.space, window
        paths = [(window.along(space.state(x), u), torch.cat([u, u[-1:]])) for x, u in episodes]
        windows, actions = map(torch.cat, zip(*paths, strict=True))
        states, device = windows[:, window.parts[0]], windows.device
        lengths = torch.tensor([len(u) for _, u in episodes], device=device)
        length = lengths.repeat_interleave(lengths + 1)
        age = torch.cat([torch.arange(len(u) + 1, device=device) for _, u in episodes])
        full = (length // 2).clamp_max(window.depth)  # the age from which a window is whole
        left = length - age
        rows = ((left > 0) & (left <= share * length) & (age >= full)).nonzero().squeeze(-1)
        rows = rows[torch.linspace(0, len(rows) - 1, min(len(rows), STARTS), device=device).long()]
        steps = max(1, min(STEPS, int(HELD_OUT * lengths.max() + 1) * 2 // 3))
        self.lead = min(LEAD, steps)
        leads = (age - full)[rows].clamp_max(self.lead)
        times = torch.arange(self.lead + steps, device=device)[:, None]
        places = (rows - leads + times).minimum(rows + left[rows] - 1)
        self.first, self.actions, self.real = (
            windows[places[0]],
            actions[places],
            states[places + 1],
        )
        self.filtering = (times < leads).unsqueeze(-1)
        self._ahead = leads + times[:steps], torch.arange(len(rows), device=device)
        self.counted = (times[:steps] < left[rows]).unsqueeze(-1)
        self.predicted = windows.new_tensor([n not in task.disturbances for n in space.states]) > 0
        self.disturbed = bool(task.disturbances)
        self.size = spread(space.difference(states, states[0]))
        self.moving = states.diff(dim=0)[left[:-1] > 0].any(0) & self.predicted
        self.moving[list(map(space.index, task.goals))] = False
        shares = self.moving / (1 + times[:steps].to(states)) * self.counted.any(1)
        self.shares = shares / shares.sum().clamp_min(1e-100)  # (H, D)
        self.still = self._typical(space.difference(self.ahead(self.real), states[rows]))

    def ahead(self, values: Tensor) -> Tensor:
        """(H, S, ...) of (T, S, ...) values: those from each start on."""
        return values[self._ahead]

    @torch.inference_mode()
    def run(self, step: Callable[[Tensor, Tensor], Tensor], gains: Tensor) -> Rollout:
        """For a `Dynamics.mean`, and a `Filter`'s gains with any batch shape."""
        window, batch = self.window, gains.shape[1:-2]
        state, states, errors = self.first.expand(*batch, -1, -1), [], []
        for time, (action, real) in enumerate(zip(self.actions, self.real, strict=True)):
            states.append(state)
            action = action.expand(*batch, -1, -1)
            following = step(state, action)
            following = following.where(self.predicted, real) if self.disturbed else following
            errors.append(window.system.difference(real, following))
            state = window.advance(state, action, following)
            if time < len(gains):
                state = state + errors[-1] * self.filtering[time] @ gains[time].mT
        most = RAN_OFF * self.size
        stacked = torch.stack(errors)
        leads = (stacked.movedim(0, -3).nan_to_num() * self.filtering).sum(-3)
        missed = self.ahead(stacked.movedim(-2, 1)).movedim((0, 1), (-3, -2))
        missed = missed.nan_to_num(torch.inf).clamp(-most, most) * self.counted
        ratios = (self._typical(missed) / self.still).clamp_max(USELESS)
        score = (ratios.log() * self.shares).sum((-2, -1))
        return Rollout(
            torch.stack(states), missed, score, leads / self.filtering.sum(0).clamp_min(1).sqrt()
        )

    def _typical(self, errors: Tensor) -> Tensor:
        """(..., H, D): the mean size of (..., H, S, D) errors."""
        counts = self.counted.sum(-2).clamp_min(1)
        return (errors.abs() * self.counted).sum(-2) / counts + 1e-9 * self.size

    def log_error(self, score: Tensor) -> float:
        """A score in the states' own units, to compare forecasts of different episodes."""
        return (score + (self.still.log() * self.shares).sum()).item()

    def weights(self, errors: Tensor) -> Tensor:
        """Of the squared errors, in a least-squares step on the score. Large ones count less."""
        typical = self._typical(errors).unsqueeze(-2)
        inside = self.counted & (errors.abs() < RAN_OFF * self.size)
        each = self.shares.unsqueeze(-2) / self.counted.sum(-2, keepdim=True).clamp_min(1)
        inside &= typical < USELESS * self.still.unsqueeze(-2)
        return inside * each / (typical * errors.abs().maximum(typical))

    def ran_off(self, rollout: Rollout) -> float:
        """The share of the forecasts that did."""
        return (rollout.errors.abs() >= RAN_OFF * self.size).any((0, -1)).double().mean().item()

    def mean_squares(self, errors: Tensor) -> Tensor:
        """(H, D)."""
        return errors.square().sum(-2) / self.counted.sum(-2).clamp_min(1)

    def filtered(self, dynamics: Dynamics) -> tuple[Filter, Rollout]:
        """The filter under which these dynamics forecast best, and those forecasts."""
        with torch.enable_grad():
            state = self.first.clone().requires_grad_()
            slopes = jacobian_of(dynamics.mean(state, self.actions[0]), state)
        slopes = slopes.nan_to_num(0.0, 0.0, 0.0).mean(0) * self.predicted[:, None]
        least = (1e-9 * self.size).square()
        with torch.no_grad():
            process = dynamics(self.first, self.actions[0])[1].median(0).values + least
        trust = process.new_tensor(TRUST)[:, None]
        sensor = dynamics.sensor_sd.square().maximum(0.01 * process)
        filters = Filter(self.window, slopes, trust * process, sensor.expand(len(trust), -1))
        states, errors, scores, leads = self.run(dynamics.mean, filters.gains(self.lead))
        best = int(scores.argmin())
        found = replace(filters, process=filters.process[best], sensor=sensor)
        return found, Rollout(states[:, best], errors[best], scores[best], leads[best])
