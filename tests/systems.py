"""Small systems with known answers, for tests that need no simulator."""

import numpy as np
import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Dynamics
from nuqups.models.transitions import Transitions
from nuqups.policies.families import Linear
from nuqups.problem.episode import Episode
from nuqups.problem.task import make_task


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float64, device="cpu")


def task_of(size, actions=1, limit=1.0, **settings):
    defaults = {
        "observations": [f"x{i}" for i in range(size)],
        "actions": [f"u{i}" for i in range(actions)],
        "low": [-limit] * actions,
        "high": [limit] * actions,
        "horizon": 10,
        "start": {"mean": 0.5, "sd": 0.2},
    }
    if "reward" not in settings:
        defaults["widths"] = {"x0": 0.5}
    return make_task(**defaults | settings)


class Analytic(Dynamics):
    def __init__(self, step, sd, sensor_sd=None):
        self.step, self.sd = step, tensor(sd)
        self.sensor_sd = 0 * self.sd if sensor_sd is None else tensor(sensor_sd)

    def __call__(self, state, action):
        return self.step(state, action), self.sd.square().expand_as(state)


def linear_gaussian(size, actions=1, seed=0, sensor=0.1):
    """A closed loop whose actions never saturate, parameters, and its exact return."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    a, b = tensor(0.85 * rotation), tensor(0.02 * rng.normal(size=(actions, size)))
    if size == 2:  # sensor noise then reaches one axis, and the columns stay diagonal
        b[:, 0] = 0
    task = task_of(size, actions, limit=10.0)
    dynamics = Analytic(lambda x, u: x @ a + u @ b, [0.1] * size, [sensor] * size)
    policy = Linear(task.space, squash="clip")

    def exact(parameters):
        parts = policy.unpack(parameters)
        gain, bias = 10 * parts["readout"] @ b, 10 * parts["bias"] @ b
        identity = torch.eye(size, dtype=torch.float64)
        mean, covariance, total = tensor([0.5] * size), 0.04 * identity, 0.0
        for _ in range(task.horizon):
            mean = mean @ (a + gain) + bias
            covariance = (a + gain).T @ covariance @ (a + gain)
            covariance = covariance + 0.01 * identity + sensor**2 * gain.T @ gain
            width = 0.25 + covariance[0, 0]
            total = total + (0.25 / width).sqrt() * torch.exp(-0.5 * mean[0] ** 2 / width)
        return total, mean, covariance

    parameters = policy.pack(tensor(0.1 * rng.normal(size=policy.size)))
    return ClosedLoop(task, dynamics, policy), parameters, exact


def transitions(change, count, size, seed=0, noise=0.01):
    """Independent rows of `change(states, actions)` on the cube [-1, 1]."""
    rng = np.random.default_rng(seed)
    states, actions = (tensor(rng.uniform(-1, 1, (count, n))) for n in (size, 1))
    errors = tensor(noise * rng.normal(size=(count, size)))
    return Transitions(states, actions, change(states, actions) + errors)


def run(step, task, trial, start):
    """An episode of a NumPy system."""
    states, actions = [np.array(start, dtype=float)], []
    for time in range(task.horizon):
        extra = 0 if trial.excitation is None else trial.excitation[time]
        actions.append(
            np.clip(trial.controller(states[-1]) + extra, task.space.low, task.space.high)
        )
        states.append(step(states[-1], actions[-1]))
    total = task.reward(tensor(states[1:]), tensor(actions)).sum().item()
    return Episode(total, task.horizon, np.array(states), np.array(actions))
