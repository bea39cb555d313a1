"""A learned model as its user sees it: forecasts, and the GPyTorch model inside."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nuqups.errors import InputError, require
from nuqups.models.base import Dynamics
from nuqups.models.calibration import Calibration
from nuqups.models.exact_gp import GaussianProcess
from nuqups.models.filtering import LEAD
from nuqups.models.learned import LearnedDynamics
from nuqups.models.predictor import KernelPredictor
from nuqups.problem.space import Space
from nuqups.problem.task import Task
from nuqups.problem.window import Window

PARTICLES = 256
LOST = 10.0  # usual errors of a forecast: a particle that strays further in the lead starts again
TAIL = 0.05  # of the paths: none counts as further beyond the rest than those are wide


@dataclass(frozen=True)
class FittedModel:
    """What `nuqups.load_model` gives.

    Args:
        task: The run's task, with the names in `task.space`.
        dynamics: One step, in torch: `dynamics(state, action)` gives a mean and a variance.

    Example:
        >>> model = nuqups.load_model("runs/car")
        >>> mean, sd = model.forecast([[-0.5, 0.0]], np.ones((20, 1)))
    """

    task: Task
    dynamics: Dynamics

    @torch.no_grad()
    def forecast(
        self, observations: ArrayLike, actions: ArrayLike, disturbances: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the next H observations, each (H, D).

        They come from sampled paths, the same for every call, and include the sensor's noise.
        Earlier observations filter the start. One that the task ignores is NaN.

        Args:
            observations: (P, D), those so far.
            actions: (P - 1 + H, F): those between the observations, and then the H to come.
            disturbances: (H, N): the coming readings of `task.disturbances`. By default they stay.

        Example:
            >>> mean, sd = model.forecast(observations[:10], actions[:29])  # of observations[10:30]
        """
        space = self.task.space
        seen = _table("observations", observations, list(space.observations))
        applied = _table("actions", actions, list(space.actions))
        past = len(seen) - 1
        require(
            0 <= past < len(applied),
            "a forecast needs at least one observation, and an action after each; "
            f"got {len(seen)} observations and {len(applied)} actions",
        )
        given = None
        if disturbances is not None:
            given = _table("disturbances", disturbances, list(self.task.disturbances))
            require(len(given) == len(applied) - past, "disturbances need a row for each forecast")
        errors: list[Tensor] = []
        shown = (space.observed(states) for states in self._paths(seen, applied, given, errors))
        own, mean, sd = map(torch.stack, zip(*((x[0], *_moments(x)) for x in shown), strict=True))
        if self._calibration is None:
            return mean.numpy(), sd.numpy()
        variances, ahead = self._calibration.variances, torch.arange(len(sd))
        usual = _observed_sd(space, variances[ahead.clamp_max(len(variances) - 1)].sqrt())
        sd = sd.maximum(usual)
        if errors:  # a lasting offset tells in full once it has acted for as long as it was seen
            shares = ((1 + ahead[:, None]) / len(errors)).clamp_max(1)
            doubt = self._calibration.doubt(torch.stack(errors))
            sd = (sd.square() + doubt * shares * usual.square()).sqrt()
        return own.numpy(), sd.numpy()

    @property
    def _calibration(self) -> Calibration | None:
        return self.dynamics.calibration if isinstance(self.dynamics, LearnedDynamics) else None

    def _paths(
        self, seen: Tensor, applied: Tensor, given: Tensor | None, errors: list[Tensor]
    ) -> Iterator[Tensor]:
        """The (particles, D) readings at each step to come. `errors` gets those of the lead."""
        space, dynamics, calibration = self.task.space, self.dynamics, self._calibration
        generator, window = torch.Generator().manual_seed(0), dynamics.window or Window(space)

        def noise(sd: Tensor) -> Tensor:
            half = torch.randn(PARTICLES // 2, sd.shape[-1], generator=generator, dtype=sd.dtype)
            half[0] *= calibration is None  # the first path is then the model's own
            return sd * torch.cat([half, -half])

        lead = max(min(LEAD, len(seen) - 1 - window.depth), 0) if calibration else 0
        recent = space.state(seen[-1 - lead - window.depth :]).unsqueeze(1)
        sensor_sd = calibration.sensor_sd if calibration else dynamics.sensor_sd
        recent = recent + torch.stack([noise(sensor_sd) for _ in recent])
        pushes = applied[len(seen) - len(recent) :].unsqueeze(1).expand(-1, PARTICLES, -1)
        first = len(recent) - 1 - lead
        state = window.along(recent[: first + 1], pushes[: first + 1])[-1]
        gains = calibration.filter.gains(lead) if calibration and lead else recent[:0]
        share = calibration.draw_share if calibration else 1.0
        dynamics = dynamics.drawn(lambda count: noise(seen.new_full((count,), share)))
        measured = list(map(space.index, self.task.disturbances))
        for step, action in enumerate(pushes[first:]):
            mean, variance = dynamics(state, action)
            following, correction = mean + noise(variance.sqrt()), state.new_zeros(())
            if step < lead:
                reading = recent[first + step + 1]
                following[:, measured] = reading[:, measured]
                missed = space.difference(reading, following)
                correction = missed @ gains[step].T
                errors.append(missed[0].clone())
            else:
                if given is not None:
                    following[:, measured] = given[step - lead]
                yield following + noise(sensor_sd)
            state = window.advance(state, action, following) + correction
            if calibration and step < lead:  # the readings show that it did not run off
                most = LOST * calibration.variances.amax(0).sqrt().maximum(missed[0].abs())
                kept = (missed.abs() <= most) | (most == 0)
                state = state.where(kept.all(-1, keepdim=True), state[0])

    @property
    def gp(self) -> GaussianProcess:
        """A `gpytorch.models.ExactGP`, with a batch entry for each modelled change of state.

        Its inputs are `dynamics.inputs(state, action)`, and its outputs times `dynamics.mixing`
        add to the next state.
        """
        dynamics = self.dynamics
        if not isinstance(dynamics, LearnedDynamics):
            raise InputError(f"the model is a {type(dynamics).__name__}, which has no GP")
        fitted = dynamics.gp
        if fitted.inputs is None or fitted.targets is None:
            raise InputError("the model was stored without its GP's data")
        model = GaussianProcess(fitted.inputs, fitted.targets.T)
        model.likelihood.noise = fitted.noise.unsqueeze(-1)
        if isinstance(fitted, KernelPredictor):
            model.kernel = fitted.kernel
        else:
            model.kernel.outputscale = fitted.signal
            model.kernel.base_kernel.lengthscale = fitted.lengthscales
        return model.eval()


def _table(label: str, values: ArrayLike, names: list[str]) -> Tensor:
    table = torch.tensor(np.array(values, dtype=np.float64))
    table = table.unsqueeze(-1) if table.ndim == 1 and len(names) == 1 else table
    valid = table.ndim == 2 and table.shape[1] == len(names)
    require(valid, f"{label} need a row of {names} for each step, not shape {tuple(table.shape)}")
    require(table.isfinite().all(), f"the {label} hold a NaN or an infinity")
    return table


def _observed_sd(space: Space, sds: Tensor) -> Tensor:
    """Of the observations that are states, and 0 for the others."""
    columns = dict(zip(space.states, sds.T, strict=True))
    values = torch.stack([columns.get(name, 0 * sds[:, 0]) for name in space.observations], -1)
    return values * values.new_tensor(space.zeros_and_units[1]).abs()


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and sd of (particles, n) values, which a few paths that ran off do not spoil."""
    low, high = values.quantile(values.new_tensor([TAIL, 1 - TAIL]), dim=0)
    values = values.clamp(2 * low - high, 2 * high - low)
    return values.mean(0), values.std(0)
