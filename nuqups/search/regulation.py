"""A linear policy for any set-point, with integral action.

It is in incremental form: each action is the last one plus gains on the error, on the changes of
state and on the changes of action. So it rests only where the error is zero, whatever the load,
and since the last action is the one that was applied, it has nothing to wind up.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Dynamics
from nuqups.problem.arrays import draw_seed, eye
from nuqups.problem.window import Window
from nuqups.propagation.particles import ParticleObjective
from nuqups.search.linearisation import secant
from nuqups.search.lqr import solve_lqr
from nuqups.search.screening import PERSISTENCE, score


@dataclass(frozen=True)
class Tuning:
    filter: int = 1  # Lags beyond what the model needs, with which the policy can filter noise.
    load: float = 0.4  # The largest constant load on the action, as a share of its radius.
    gain: float = 1.35  # The factor by which the action's effect may be off, either way.
    overtime: float = 0.4  # Horizons that paths go on for, to show whether they settle.
    precision: float = 10.0  # A steady error counts as if it were this many times larger.
    chatter: float = 0.02  # Action changes at rest of this share of the radius cost 1% of a return.
    particles: int = 24
    population: int = 48
    elite: int = 10


TUNING = Tuning()


def regulating_window(model: Window, setpoints: tuple[str, ...]) -> Window:
    """The incremental form needs one more lag of each kind than the model."""
    more = 1 + TUNING.filter
    return Window(model.system, model.changes + more, model.actions + more, setpoints)


@dataclass(frozen=True)
class _Disturbed(Dynamics):
    """For each particle, the plant gets its own multiple of the action, plus its own load."""

    model: Dynamics
    gain: Tensor  # (particles, F)
    offset: Tensor  # (particles, F)
    sensor_sd: Tensor
    window: Window

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        own, changes, past, _ = (state[..., part] for part in self.window.parts)
        lags = self.window.actions
        past = past * self.gain.repeat(1, lags) + self.offset.repeat(1, lags)
        return self.model(torch.cat([own, changes, past], -1), action * self.gain + self.offset)


class Regulation(ParticleObjective):
    """The return from any set-point, less what a policy lacks in precision and in calm."""

    def __init__(self, loop: ClosedLoop, count: int, rng: np.random.Generator) -> None:
        self.steps, space = loop.task.steps, loop.task.space
        longer = self.steps + math.ceil(TUNING.overtime * self.steps)
        task = replace(loop.task, horizon=longer, lookahead=None)
        super().__init__(replace(loop, task=task), count, draw_seed(rng), PERSISTENCE)
        shape, model = (count, len(space.actions)), self.loop.dynamics
        loaded = (np.arange(count) % 2)[:, None]
        gain = self.starts.new_tensor(TUNING.gain ** rng.uniform(-1, 1, shape))
        loads = TUNING.load * loaded * rng.uniform(-1, 1, shape) * space.action_radius
        rest = gain.new_tensor([task.rest.get(name, 0.0) for name in space.actions])
        window = model.window or Window(loop.window.system)
        offset = gain.new_tensor(loads) + (1 - gain) * rest
        self.loop = replace(
            self.loop, dynamics=_Disturbed(model, gain, offset, model.sensor_sd, window)
        )

    def __call__(self, parameters: Tensor) -> Tensor:
        loop, paths = self.loop, self.paths(parameters)
        settled = slice(-max(2, self.steps // 5), None)
        late, actions, window = paths.states[settled], paths.actions[settled], loop.window
        commanded = [window.system.index(name) for name in window.setpoints]
        magnified = late.mean(0)
        error = magnified[..., commanded] - magnified[..., window.parts[3]]
        exact = magnified.clone()
        exact[..., commanded] -= error
        magnified[..., commanded] += (TUNING.precision - 1) * error
        imprecision = loop.reward.cost(magnified, actions[-1]) - loop.reward.cost(
            exact, actions[-1]
        )
        moves = actions.diff(dim=0) / actions.new_tensor(loop.task.space.action_radius)
        chatter = (moves / TUNING.chatter).square().mean((0, -1))
        earned = paths.rewards[: self.steps].mean(0) + 0.5 * paths.rewards[self.steps :].mean(0)
        lost = 0.1 * imprecision + 0.1 * (0.1 * chatter).log1p() + (1 - paths.alive[-1])
        return self.steps * (earned - lost).nan_to_num(-1e3, -1e3, -1e3).mean(-1)


@torch.no_grad()
def regulate(
    loop: ClosedLoop,
    previous: Tensor,
    seen: Tensor,
    scale: Tensor,
    generations: int,
    rng: np.random.Generator,
) -> Tensor:
    """LQR gains for the incremental form, improved by the cross-entropy method."""
    form = _IncrementalForm(loop, scale)
    objective = Regulation(loop, TUNING.particles, rng)
    gains = form.regulators(seen, 2 * TUNING.population, rng)
    for generation in range(generations + 1):
        order = score(objective, form.parameters(gains)).argsort(descending=True, stable=True)
        elite = gains[order[: TUNING.elite]]
        if generation == generations:
            break
        # Good gains nearly cancel each other, so steps follow the differences among the elite.
        shape = (TUNING.population, len(elite))
        mixing = gains.new_tensor(rng.normal(size=shape) * 1.3 / math.sqrt(len(elite)))
        parents = elite[rng.integers(3, size=TUNING.population)]
        steps = torch.tensordot(mixing, elite - elite.mean(0), 1)
        sizes = 10 ** rng.uniform(-2.5, -0.7, (TUNING.population, 1, 1))
        jolts = gains.new_tensor(sizes * rng.normal(size=parents.shape)) * elite.abs().mean(0)
        gains = torch.cat([elite, parents + steps + jolts])
    finalists = torch.cat([form.parameters(elite), previous[None]])
    return finalists[score(Regulation(loop, 4 * TUNING.particles, rng), finalists).argmax()]


class _IncrementalForm:
    """Its features are the errors, the changes of state and the changes of action, all scaled."""

    def __init__(self, loop: ClosedLoop, scale: Tensor) -> None:
        self.loop, window = loop, loop.window
        self.radius = scale.new_tensor(window.system.action_radius)
        self.commanded = [window.system.index(name) for name in window.setpoints]
        self.scale, identity = scale, eye(loop.size, scale)
        state, changes, actions, setpoints = (identity[:, part] for part in window.parts)
        count = len(self.radius)
        self.last_action = actions[:, :count]
        errors = (state[:, self.commanded] - setpoints) / scale[self.commanded]
        moves = (actions[:, :-count] - actions[:, count:]) / self.radius.repeat(window.actions - 1)
        self.features = torch.cat([errors, changes / scale[window.parts[1]], moves], 1)

    def parameters(self, gains: Tensor) -> Tensor:
        """Of the linear policy, for (C, F, features) gains on the unit action's change."""
        centre = gains.new_tensor(self.loop.task.space.action_centre)
        readout = self.last_action / self.radius + self.features @ gains.mT
        bias = (-centre / self.radius).expand(len(gains), -1)
        return self.loop.policy.pack(torch.cat([readout.flatten(1), bias], -1))

    def regulators(self, seen: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        move, push = self._linear_model(seen)
        errors = len(self.commanded)
        logs = rng.normal(-2, 1.5, (count, len(move))) + rng.uniform(-3, 2, (count, 1))
        logs[:, :errors] = rng.uniform(-4, 2, (count, 1)) + rng.normal(0, 0.5, (count, errors))
        return solve_lqr(move, push, move.new_tensor(10**logs)).gains

    def _linear_model(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """The next features from the present ones, and from the change of the unit action."""
        loop, window, size = self.loop, self.loop.window, self.loop.size
        own, count = len(window.system.states), len(self.radius)
        middle = seen.mean(0)
        slopes = secant(
            lambda points: loop.mean_step(lambda _: points[:, size:], points[:, :size])[:, :own],
            torch.cat([middle, middle @ self.last_action]),
            0.3 * torch.cat([self.scale, self.radius]),
        )
        # A window for each feature alone, and the window a step before it.
        windows = torch.linalg.pinv(self.features)
        actions = windows @ self.last_action
        windows = torch.cat([windows, windows.new_zeros(count, size)])
        actions = torch.cat([actions, self.radius.diag()])
        state, changes, past, setpoints = (windows[:, part] for part in window.parts)
        earlier = [state - changes[:, :own], changes.roll(-own, 1), past.roll(-count, 1), setpoints]
        before = torch.cat([*earlier, past[:, :count]], 1)
        following = state + (torch.cat([windows, actions], 1) - before) @ slopes.T
        small = 1e-6  # so that no angle wraps
        ahead = window.advance(small * windows, small * actions, small * following) / small
        features = ahead @ self.features
        return features[:-count].T, features[-count:].T
