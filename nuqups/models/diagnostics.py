"""How well a model predicts transitions that it has not learned from."""

import torch
from torch import Tensor

from nuqups.models.base import Dynamics
from nuqups.models.transitions import Transitions

Z_95 = 1.959964


@torch.no_grad()
def step_errors(dynamics: Dynamics, data: Transitions) -> tuple[Tensor, Tensor]:
    """The (N, D) one-step errors, and the variance that the model expects of them."""
    mean, variance = dynamics(data.states, data.actions)
    errors = data.states[:, : mean.shape[1]] + data.changes - mean
    # Both ends of a change are measured, and with memory the reading before them counts too.
    gain = 6 if dynamics.window and dynamics.window.changes else 2
    return errors, variance + gain * dynamics.sensor_sd.square()


def prediction_errors(dynamics: Dynamics, data: Transitions) -> dict[str, float]:
    """The one-step error relative to the size of the changes, and the 95% intervals' coverage."""
    errors, variance = step_errors(dynamics, data)
    moving = data.changes.any(0)
    relative = errors.square().sum(0)[moving] / data.changes.square().sum(0)[moving]
    covered = errors.abs() <= Z_95 * variance.sqrt()
    return {
        "model_error": relative.mean().sqrt().item(),
        "model_coverage": covered[:, moving].double().mean().item(),
    }
