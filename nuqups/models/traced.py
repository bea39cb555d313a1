"""Fitted dynamics that hold the user's code, stored as traces so that they open without it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from nuqups.errors import require
from nuqups.models.base import Dynamics
from nuqups.models.exact_gp import KernelForEach
from nuqups.models.learned import LearnedDynamics
from nuqups.models.predictor import KernelPredictor
from nuqups.models.prior import Prior
from nuqups.problem.space import Space
from nuqups.tracing.program import Program, Steps
from nuqups.tracing.trace import trace_rows

PAIRS = 2**15  # that a traced kernel takes at a time


class TracedKernel(Kernel):
    """A fitted kernel's values, without its class and with its hyperparameters fixed."""

    def __init__(self, steps: Steps) -> None:
        super().__init__()
        self.program = Program(steps)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        if diag:
            return self.program.rows(x1, x2)[:, 0]
        row = torch.vmap(
            lambda left: self.program.rows(left.expand_as(x2), x2)[:, 0],
            chunk_size=max(1, PAIRS // len(x2)),
        )
        return row(x1)


@dataclass(frozen=True)
class TracedPrior(Prior):
    space: Space
    program: Program
    parameters: dict[str, Any]  # as fitted; the program has them inside

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return _predict(self.program, state, action)

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        return self(state, action)[0]

    def state_dict(self) -> dict[str, Any]:
        return self.parameters


@dataclass(frozen=True)
class TracedDynamics(Dynamics):
    program: Program
    sensor_sd: Tensor

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return _predict(self.program, state, action)


def _predict(program: Program, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    rows = (values.reshape(-1, values.shape[-1]) for values in (state, action))
    mean, variance = program.rows(*rows).chunk(2, -1)
    return mean.reshape(state.shape), variance.reshape(state.shape)


def trace_dynamics(space: Space, dynamics: Dynamics) -> dict[str, Any]:
    """Tensors and plain values for `from_trace`, or an InputError that says why there are none."""
    device = dynamics.sensor_sd.device
    if type(dynamics) is not LearnedDynamics:
        return {"whole": _trace_step(space, dynamics, device), "sensor_sd": dynamics.sensor_sd}
    record: dict[str, Any] = {"state": dynamics.state_dict()}
    if isinstance(dynamics.gp, KernelPredictor):
        gp = dynamics.gp
        record["kernels"] = [_trace_kernel(kernel, gp.centres) for kernel in gp.kernel.kernels]
    if dynamics.prior is not None:
        record["prior"] = _trace_step(space, dynamics.prior, device)
    return record


def from_trace(space: Space, record: dict[str, Any]) -> Dynamics:
    if "whole" in record:
        return TracedDynamics(Program(record["whole"]), record["sensor_sd"])
    state, prior = record["state"], None
    if "prior" in record:
        prior = TracedPrior(space, Program(record["prior"]), state["prior"])
    if "kernels" not in record:
        return LearnedDynamics.from_state_dict(space, state, "cpu", prior=prior)
    traces = [TracedKernel(steps) for steps in record["kernels"]]
    kernel = KernelForEach(traces[0], len(traces))
    state = state | {"kernel": kernel.state_dict()}
    dynamics = LearnedDynamics.from_state_dict(space, state, "cpu", traces[0], prior)
    kernel.kernels = torch.nn.ModuleList(traces)  # which have their output scales inside
    return replace(dynamics, gp=replace(dynamics.gp, kernel=kernel))


def _trace_step(space: Space, step: Callable[[Tensor, Tensor], Any], device: torch.device) -> Steps:
    def joined(state: Tensor, action: Tensor) -> Tensor:
        mean, variance = step(state, action)
        return torch.cat([mean, torch.zeros_like(mean) + variance], -1)

    return trace_rows(joined, [len(space.states), len(space.actions)], device=device).steps


def _trace_kernel(kernel: Kernel, points: Tensor) -> Steps:
    kernel = copy.deepcopy(kernel)  # a trace must leave nothing in the caches of the one in use

    def pairs(left: Tensor, right: Tensor) -> Tensor:
        return kernel(left, right).to_dense().diagonal()

    # GPyTorch asks whether the two sets of points are equal, to save work if they are.
    steps = trace_rows(pairs, [points.shape[-1]] * 2, device=points.device, branches=True).steps
    expected = kernel(points[:32]).to_dense()
    found = TracedKernel(steps).forward(points[:32], points[:32])
    agree = torch.allclose(found, expected, rtol=0, atol=1e-6 * expected.abs().max().item())
    require(agree, "the kernel branches on a tensor's value; use torch.where")
    return steps
