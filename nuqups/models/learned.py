"""Dynamics learned from transitions: GPs for the changes, and positions from their velocities."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from nuqups.models.base import Dynamics
from nuqups.models.exact_gp import GaussianProcess, KernelForEach
from nuqups.models.predictor import KernelPredictor, Predictor, freeze
from nuqups.models.prior import Prior
from nuqups.models.transitions import Transitions
from nuqups.problem.space import Space, embed, embedded_spread
from nuqups.problem.task import Task

NEGLIGIBLE = 0.01  # of a position's change: an error so small counts as noise
MAX_NOISE = 0.3  # of the targets' variance, for a position to keep a GP of its own
MAX_SENSOR_SHARE = 0.9  # of the noise; the rest also stands in for what the model gets wrong


def raw_inputs(space: Space, state: Tensor, action: Tensor, spins: Tensor) -> Tensor:
    """Angles as sine and cosine, and squared angular velocities for the centrifugal forces."""
    squares = (state @ spins).square()
    return torch.cat([embed(state, space.is_angle), space.unit_action(action), squares], -1)


@dataclass(frozen=True)
class LearnedDynamics(Dynamics):
    """next = state @ carry + inputs @ linear + gp(inputs) @ mixing + offset + process noise,

    where inputs = (raw_inputs(state @ midway, action) - shift) / scale. What accelerates a body
    during a step is closest to its value half-way, so the GPs see the positions there. A prior
    adds the change that it predicts, and the rest then models what it gets wrong.
    """

    space: Space
    midway: Tensor  # (D, D)
    spins: Tensor  # (D, S): picks the velocities of angles
    shift: Tensor  # (I,)
    scale: Tensor  # (I,)
    gp: Predictor | KernelPredictor
    carry: Tensor  # (D, D)
    linear: Tensor  # (I, D)
    mixing: Tensor  # (E, D)
    offset: Tensor  # (D,)
    process_variance: Tensor  # (D,)
    sensor_sd: Tensor  # (D,)
    prior: Prior | None = None

    def inputs(self, state: Tensor, action: Tensor) -> Tensor:
        """(B, I) from states and actions of any batch shape."""
        raw = raw_inputs(self.space, state @ self.midway, action, self.spins)
        return (raw.view(-1, len(self.shift)) - self.shift) / self.scale

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(state, action)
        change, variance = self.gp(inputs)
        variance = torch.addmm(self.process_variance, variance, self.mixing.square())
        mean, variance = self._next(state, inputs, change), variance.view(state.shape)
        if self.prior is None:
            return mean, variance
        prior_change, prior_variance = self.prior(state, action)
        return mean + prior_change, variance + prior_variance

    def mean(self, state: Tensor, action: Tensor) -> Tensor:
        inputs = self.inputs(state, action)
        mean = self._next(state, inputs, self.gp.mean(inputs))
        return mean if self.prior is None else mean + self.prior.change(state, action)

    def _next(self, state: Tensor, inputs: Tensor, change: Tensor) -> Tensor:
        moved = torch.addmm(self.offset, inputs, self.linear).addmm(change, self.mixing)
        return state @ self.carry + moved.view(state.shape)

    def pruned(self) -> "LearnedDynamics":
        return replace(self, gp=self.gp.pruned())

    def state_dict(self) -> dict[str, Any]:
        state = _tensors(self) | {"gp": _tensors(self.gp)}
        if isinstance(self.gp, KernelPredictor):
            state["kernel"] = dict(self.gp.kernel.state_dict())
        return state if self.prior is None else state | {"prior": self.prior.state_dict()}

    @classmethod
    def from_state_dict(
        cls,
        space: Space,
        state: dict[str, Any],
        device: torch.device | str,
        kernel: Kernel | None = None,
        prior: Prior | None = None,
    ) -> "LearnedDynamics":
        """`kernel` is of the kind that was fitted, and `prior` is already loaded."""
        parts = {name: value.to(device) for name, value in state["gp"].items()}
        gp: Predictor | KernelPredictor
        if kernel is None:
            gp = Predictor(**parts)
        else:
            kernels = KernelForEach(kernel, len(parts["noise"])).to(parts["noise"])
            kernels.load_state_dict(state["kernel"])
            gp = KernelPredictor(kernels.requires_grad_(False).eval(), **parts)
        tensors = {k: value.to(device) for k, value in state.items() if isinstance(value, Tensor)}
        return cls(space, gp=gp, prior=prior, **tensors)


def _tensors(record: Any) -> dict[str, Any]:
    values = {entry.name: getattr(record, entry.name) for entry in fields(record)}
    return {name: value for name, value in values.items() if isinstance(value, Tensor)}


def input_count(task: Task) -> int:
    """How many inputs the kernel has."""
    space = task.space
    spins = sum(space.is_angle[space.index(position)] for position in task.velocities)
    return len(space.states) + sum(space.is_angle) + len(space.actions) + spins


def fit_dynamics(
    task: Task, data: Transitions, kernel: Kernel | None = None, prior: Prior | None = None
) -> LearnedDynamics:
    space, size = task.space, data.states.shape[1]
    velocity_of = {space.index(p): space.index(v) for p, v in task.velocities.items()}
    identity = torch.eye(size, dtype=data.states.dtype, device=data.states.device)
    midway = identity.clone()
    for position, velocity in velocity_of.items():
        (step, blend, *_), _, _ = integrator(data, position, velocity, data.states[:, :0])
        midway[velocity, position] = min(blend, step - blend).clamp_min(0)  # 0 for Euler steps
    spins = identity[:, [v for p, v in velocity_of.items() if space.is_angle[p]]]

    # Scales and hyperparameters come from a bounded sample; the posterior uses every row.
    rows = data.representative(space)
    raw = raw_inputs(space, data.states @ midway, data.actions, spins)
    shift, scale = raw[rows].mean(0), embedded_spread(raw[rows], space.is_angle)
    inputs = (raw - shift) / scale
    if prior is not None:
        prior = prior.fitted(data.select(rows), inputs[rows], kernel)
        data = replace(data, changes=prior.residuals(data))

    # changes = states @ (carry - I) + inputs @ linear + offset + surprises @ blending
    carry, blending = identity.clone(), identity.clone()
    linear, offset = raw.new_zeros(raw.shape[1], size), raw.new_zeros(size)
    surprises, noise = data.changes.clone(), raw.new_zeros(size)
    for position, velocity in velocity_of.items():
        weights, surprises[:, position], noise[position] = integrator(
            data, position, velocity, inputs, of_residuals=prior is not None
        )
        carry[velocity, position], blending[velocity, position] = weights[:2]
        offset[position], linear[:, position] = weights[2], weights[3:]

    magnitude = surprises[rows].square().mean(0).sqrt()
    worthwhile = magnitude > NEGLIGIBLE * data.changes[rows].square().mean(0).sqrt()
    modelled = worthwhile.nonzero().squeeze(-1).tolist() or [0]
    targets = surprises[:, modelled] / magnitude[modelled].clamp_min(1e-100)
    gp = freeze(GaussianProcess(inputs[rows], targets[rows], kernel).fit(), inputs, targets)
    # What the integration rule misses is often just sensor noise; then a GP would only cost time.
    useful = [k for k, i in enumerate(modelled) if i not in velocity_of or gp.noise[k] < MAX_NOISE]
    useful = useful or [0]
    gp, modelled = gp.select(useful), [modelled[k] for k in useful]
    units = magnitude[modelled].unsqueeze(-1) * identity[modelled]
    mixing, residuals = units @ blending, surprises - gp.mean(inputs) @ units
    noise[modelled] = gp.noise * magnitude[modelled].square()

    # A sensor's error enters two successive differences with opposite signs.
    correlation = (residuals[1:] * residuals[:-1]).sum(0) / (residuals.square().sum(0) + 1e-300)
    share = (-2 * correlation).clamp(0, MAX_SENSOR_SHARE)
    process_variance, sensor_sd = (1 - share) * noise, (share * noise / 2).sqrt()
    return LearnedDynamics(
        space,
        midway,
        spins,
        shift,
        scale,
        gp,
        carry,
        linear,
        mixing,
        offset,
        process_variance,
        sensor_sd,
        prior,
    )


def integrator(
    data: Transitions, position: int, velocity: int, inputs: Tensor, of_residuals: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Regress a position's change on (velocity, its change, 1, inputs): weights, residuals, noise.

    The time step is learned too. The information criterion chooses between the trapezoid rule,
    any other blend of the two velocities, and a linear correction on top. What a prior misses of
    a position is at its simplest a share of what it misses of the velocity.
    """
    moved, speed_up = data.changes[:, position], data.changes[:, velocity]
    design = torch.cat(
        [torch.stack([data.states[:, velocity], speed_up, torch.ones_like(moved)], -1), inputs], -1
    )
    everything = torch.eye(design.shape[1], dtype=moved.dtype, device=moved.device)
    simplest = (0 if of_residuals else 1) * everything[:, :1] + 0.5 * everything[:, 1:2]
    count = len(moved)
    fits: list[tuple[float, tuple[Tensor, Tensor, Tensor]]] = []
    for terms in (simplest, everything[:, :2], everything):
        unknowns = terms.shape[1]
        if fits and count < 2 * unknowns + 2:
            break
        columns = design @ terms
        size = columns.norm(dim=0).clamp_min(1e-100)
        weights = terms @ (torch.linalg.pinv(columns / size, rtol=1e-8) @ moved / size)
        residuals = moved - design @ weights
        noise = residuals.square().sum() / max(count - unknowns, 1)
        criterion = count * math.log(noise.item() + 1e-300) + 2 * unknowns * math.log(count)
        fits.append((criterion, (weights, residuals, noise)))
    return min(fits, key=lambda fit: fit[0])[1]
