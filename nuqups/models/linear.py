"""A linear mean over a window of the past (an ARX model), and finding that window from the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nuqups.models.base import Trajectory
from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.noise import Spectrum
from nuqups.models.transitions import Transitions
from nuqups.problem.arrays import eye, spread
from nuqups.problem.space import embed
from nuqups.problem.task import Task
from nuqups.problem.window import Window

ROWS = 3000  # the most that a fit uses
MAX_CHANGES, MAX_DELAY = 3, 12  # that are tried unasked
REWEIGHTINGS = 3
WIDENING, DRIFT = 2.0, 0.3  # of the posterior; an unknown offset, as a share of the residuals
LAG_PRICE = 2.0  # nats for each output, that each further lag must gain


@dataclass(frozen=True)
class LinearMean(BayesianPrior):
    _window: Window
    _delay: int
    shift: Tensor  # (I,)
    scale: Tensor  # (I,)
    weights: Tensor  # (I, D)
    roots: Tensor  # (D, I, I): of each output's posterior covariance

    kind = "linear"

    @property
    def window(self) -> Window:
        return self._window

    @property
    def delay(self) -> int:
        return self._delay

    @property
    def rank(self) -> int:
        return self.weights.numel()

    @property
    def noise_order(self) -> int:
        return _noise_order(self.window)

    def _inputs(self, state: Tensor, action: Tensor) -> Tensor:
        return (_regressors(self.window, self.delay, state, action) - self.shift) / self.scale

    def flat_change(self, state: Tensor, action: Tensor) -> Tensor:
        return self._inputs(state, action) @ self.weights

    def flat_moments(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self._inputs(state, action)
        return inputs @ self.weights, (inputs @ self.roots).square().sum(-1).T

    def flat_drawn(self, state: Tensor, action: Tensor, normal: Tensor) -> Tensor:
        moves = self.roots @ normal.unflatten(0, self.weights.shape).transpose(0, 1)
        weights = self.weights + moves.permute(2, 1, 0)
        inputs = self._inputs(state, action).unflatten(0, (-1, len(weights)))
        return inputs.transpose(0, 1).bmm(weights).transpose(0, 1).reshape(len(state), -1)

    def state_dict(self) -> dict[str, Any]:
        return {"delay": self.delay, "parts": [self.shift, self.scale, self.weights, self.roots]}

    @classmethod
    def load(cls, window: Window, state: dict[str, Any], device: torch.device) -> "LinearMean":
        return cls(window, state["delay"], *(part.to(device) for part in state["parts"]))


def _noise_order(window: Window) -> int:
    return 2 if window.changes else 1


def _regressors(window: Window, delay: int, state: Tensor, action: Tensor) -> Tensor:
    """1, the state and its changes, and the actions from `delay` steps ago and before."""
    system = window.system
    own, changes = (state[..., part] for part in window.parts[:2])
    pushes = [window.action_before(state, action, lag) for lag in range(delay, window.actions + 1)]
    one = torch.ones_like(state[..., :1])
    return torch.cat([one, embed(own, system.is_angle), changes, *pushes], -1)


def fit_linear(data: Transitions, window: Window, delay: int) -> tuple[LinearMean, float]:
    """The posterior, and minus the log of the data's evidence for each value."""
    data = data.sampled_runs(window.space, ROWS)
    raw = _regressors(window, delay, data.states, data.actions)
    shift, scale, size = raw.mean(0), spread(raw), data.changes.square().mean(0).sqrt() + 1e-100
    shift[0] = 0
    spectrum = Spectrum(data.runs, _noise_order(window), raw.device)
    inputs = spectrum.transform((raw - shift) / scale)
    targets = spectrum.transform(data.changes / size)
    # Each weight has a standard normal prior, and each frequency its own noise.
    noise, levels = 0.01 * torch.ones_like(targets), None
    identity = eye(len(shift), raw)
    for _ in range(REWEIGHTINGS + 1):
        used, weighted = noise, inputs.T / noise.T.unsqueeze(1)
        factor = torch.linalg.cholesky(weighted @ inputs * (1 + 1e-12 * identity) + identity)
        roots = torch.linalg.solve_triangular(factor, identity, upper=False).mT
        weights = (roots @ (roots.mT @ (weighted @ targets.T.unsqueeze(-1)))).squeeze(-1).T
        power = (targets - inputs @ weights).square()
        levels = spectrum.levels(power + (inputs @ roots).square().sum(-1).T, levels, 10)
        noise = (spectrum.shapes @ levels).clamp_min(1e-10)
    misfit = (power / used + (used * size.square()).log()).sum() + weights.square().sum()
    surprise = 0.5 * misfit + factor.diagonal(dim1=-2, dim2=-1).log().sum()
    # No real plant is linear, nor the same on another day. Both errors persist.
    roots = WIDENING * roots
    drift = DRIFT * power.mean(0).sqrt()
    roots[:, 0, 0] = roots[:, 0, 0].hypot(drift)
    mean = LinearMean(window, delay, shift, scale, weights * size, roots * size[:, None, None])
    return mean, surprise.item() / targets.numel()


def ranked_windows(
    task: Task, episodes: Sequence[Trajectory], changes: Sequence[int], taps: Sequence[int]
) -> list[tuple[Window, int]]:
    """Windows with their delays, the likeliest under a linear model first.

    `taps` are how many actions before the delayed one may count too.
    """
    space, longest = task.space, max(len(actions) for _, actions in episodes)
    delays: Sequence[int]
    delays = range(min(MAX_DELAY, longest // 8) + 1) if task.delay is None else [task.delay]
    widest = Window(space, max(changes), max(delays) + max(taps))
    data = Transitions.of(space, episodes, widest, full=longest > 2 * widest.depth)
    data = data.sampled_runs(widest.space, ROWS)
    surprises: dict[tuple[Window, int], float] = {}

    def attempt(count: int, delay: int, tap: int) -> float:
        window = Window(space, count, delay + tap)
        if (window, delay) not in surprises:
            price = LAG_PRICE * (count + tap + bool(delay)) / len(data)
            surprises[window, delay] = _surprise(data, widest, window, delay) + price
        return surprises[window, delay]

    # The delay comes first, under a middling window; then the window, at the delays around it.
    count, tap = min(changes, key=lambda n: abs(n - 1)), min(taps, key=lambda n: abs(n - 1))
    if len(delays) == len(changes) == len(taps) == 1:
        return [(Window(space, count, delays[0] + tap), delays[0])]
    best = min(delays, key=lambda delay: attempt(count, delay, tap))
    for delay in (delay for delay in delays if abs(delay - best) <= 1):
        for count in changes:
            for tap in taps:
                attempt(count, delay, tap)
    return sorted(surprises, key=surprises.__getitem__)


def _surprise(data: Transitions, widest: Window, window: Window, delay: int) -> float:
    """On the rows of the widest window, so that all are judged on the same ones."""
    states = data.states[:, widest.columns(window)]
    surprise = fit_linear(replace(data, states=states), window, delay)[1]
    return surprise if math.isfinite(surprise) else math.inf
