"""Dynamics learned from transitions: GPs for the changes, and positions from their velocities."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from nuqups.models.base import Dynamics
from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.calibration import Calibration
from nuqups.models.exact_gp import KernelForEach
from nuqups.models.predictor import KernelPredictor, Predictor
from nuqups.models.prior import Prior
from nuqups.problem.arrays import eye
from nuqups.problem.space import Space, embed
from nuqups.problem.window import Window

WithPrior = TypeVar("WithPrior", "LearnedDynamics", "PriorDynamics")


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
    window: Window | None = None
    summary: str = "gp"
    unexplained: Tensor | None = None  # (D,): the process variance of a learned prior alone
    slight: bool = False  # the GPs add too little for a search to need them
    calibration: Calibration | None = None
    draws: Tensor | None = None  # (particles, E): the GPs' errors in sds, where those last

    def inputs(self, state: Tensor, action: Tensor) -> Tensor:
        """(B, I) from states and actions of any batch shape."""
        raw = raw_inputs(self.space, state @ self.midway, action, self.spins)
        return (raw.view(-1, len(self.shift)) - self.shift) / self.scale

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(state, action)
        change, variance = self.gp(inputs)
        if self.draws is not None:
            errors = (variance + 1e-12).sqrt().unflatten(0, (-1, len(self.draws))) * self.draws
            change, variance = change + errors.flatten(0, 1), torch.zeros_like(variance)
        variance = torch.addmm(self.process_variance, variance, self.mixing.square())
        mean, variance = self._next(state, inputs, change), variance.view(*state.shape[:-1], -1)
        if self.prior is None:
            return mean, variance
        prior_change, prior_variance = self.prior(state, action)
        return mean + prior_change, variance + prior_variance

    def mean(self, state: Tensor, action: Tensor) -> Tensor:
        if self.draws is not None:
            return self(state, action)[0]
        inputs = self.inputs(state, action)
        mean = self._next(state, inputs, self.gp.mean(inputs))
        return mean if self.prior is None else mean + self.prior.change(state, action)

    def _next(self, state: Tensor, inputs: Tensor, change: Tensor) -> Tensor:
        moved = torch.addmm(self.offset, inputs, self.linear).addmm(change, self.mixing)
        return state @ self.carry + moved.view(*state.shape[:-1], -1)

    def pruned(self) -> Dynamics:
        prior = self.prior and self.prior.pruned()
        if prior is None or self.unexplained is None or not self.slight:
            return replace(self, gp=self.gp.pruned(), prior=prior)
        return PriorDynamics(prior, self.unexplained, self.sensor_sd, self.window)

    def drawn(self, normal: Callable[[int], Tensor]) -> Dynamics:
        drawn = _with_drawn_prior(self, normal)
        if drawn is self or self.slight or self.calibration is None:
            return drawn
        return replace(drawn, draws=normal(len(self.mixing)))

    def without_gp_mean(self) -> "LearnedDynamics":
        """The learned prior's mean alone. The GPs' variance stays, and grows beyond the data."""
        assert self.unexplained is not None and self.gp.targets is not None
        gp = replace(self.gp, weights=0 * self.gp.weights, targets=0 * self.gp.targets)
        carry = eye(len(self.carry), self.carry, len(self.sensor_sd))
        zeros: dict[str, Any] = {"linear": 0 * self.linear, "offset": 0 * self.offset}
        return replace(
            self, gp=gp, carry=carry, process_variance=self.unexplained, slight=True, **zeros
        )

    def state_dict(self) -> dict[str, Any]:
        state = _tensors(self) | {"gp": _tensors(self.gp)}
        state |= {"summary": self.summary, "slight": self.slight}
        if isinstance(self.prior, BayesianPrior):
            window = self.prior.window
            state |= {"mean": self.prior.kind, "window": [window.changes, window.actions]}
        if self.calibration is not None:
            state["calibration"] = self.calibration.state_dict()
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
        window: Window | None = None,
    ) -> "LearnedDynamics":
        """`kernel` is of the kind that was fitted, and `prior` is already loaded."""
        parts = {name: value.to(device) for name, value in state["gp"].items()}
        gp: Predictor | KernelPredictor
        if kernel is None:
            gp = Predictor(**parts)
        else:
            kernels = KernelForEach(kernel, len(parts["noise"])).to(parts["noise"])
            with torch.random.fork_rng([]):  # a kernel may make its buffers when first called
                kernels.forward(parts["centres"][:1], parts["centres"][:1])
            kernels.load_state_dict(state["kernel"])
            gp = KernelPredictor(kernels.requires_grad_(False).eval(), **parts)
        tensors: dict[str, Any] = {
            k: value.to(device) for k, value in state.items() if isinstance(value, Tensor)
        }
        facts: dict[str, Any] = {
            name: state[name] for name in ("summary", "slight") if name in state
        }
        whole = window or Window(space)
        if "calibration" in state:
            facts["calibration"] = Calibration.load(whole, state["calibration"], device)
        return cls(whole.space, gp=gp, prior=prior, window=window, **tensors, **facts)


@dataclass(frozen=True)
class PriorDynamics(Dynamics):
    """A prior that leaves the GPs nothing to learn."""

    prior: Prior
    process_variance: Tensor
    sensor_sd: Tensor
    window: Window | None = None

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        change, variance = self.prior(state, action)
        mean = state[..., : len(self.sensor_sd)] + change
        return mean, (self.process_variance + variance).expand_as(mean)

    def mean(self, state: Tensor, action: Tensor) -> Tensor:
        return state[..., : len(self.sensor_sd)] + self.prior.change(state, action)

    def drawn(self, normal: Callable[[int], Tensor]) -> Dynamics:
        return _with_drawn_prior(self, normal)


def _with_drawn_prior(model: WithPrior, normal: Callable[[int], Tensor]) -> WithPrior:
    prior = model.prior and model.prior.drawn(normal)
    return model if prior is model.prior else replace(model, prior=prior)


def _tensors(record: Any) -> dict[str, Any]:
    values = {entry.name: getattr(record, entry.name) for entry in fields(record)}
    return {name: value for name, value in values.items() if isinstance(value, Tensor)}
