"""Tasks and models for timing a device. Of compiled packages they need torch, NumPy and SciPy."""

import math
from dataclasses import replace

import gymnasium
import torch

import nuqups_envs  # noqa: F401  (it registers the environments)
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.closed_loop import ClosedLoop
from nuqups.models.fit import fit_dynamics
from nuqups.models.transitions import Transitions
from nuqups.policies.families import Linear, LocalLinear
from nuqups.problem.rewards import GaussianReward
from nuqups.problem.space import Space
from nuqups.problem.starts import GaussianStart, UniformStart
from nuqups.problem.task import Task
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.runs.rollout import rollout

POLE = Space(["x", "x_dot", "theta", "theta_dot"], ["force"], [-10], [10], angles=["theta"])
SERVO = Space(["angle"], ["voltage"], [-10], [10])
SWING = Space(["angle", "spin"], ["torque"], [-2], [2])
CART_POLE = Task(
    POLE,
    horizon=60,
    start=GaussianStart((0.0, 0.0, math.pi, 0.0), (0.01,) * 4),
    reward=GaussianReward(POLE, {}, {"x": 0.5**0.5, "theta": 4.5**0.5}),
    target={"x": 0, "theta": 0},
    velocities={"x": "x_dot", "theta": "theta_dot"},
)
ANYWHERE = UniformStart((-0.5, -1.5, -math.pi, -4.0), (0.5, 1.5, math.pi, 4.0))
TASKS = {
    "nuqups/CartPole-v0": CART_POLE,
    "nuqups/CartPoleAnywhere-v0": replace(CART_POLE, horizon=100, start=ANYWHERE),
    "nuqups/Servo-v0": Task(
        SERVO,
        horizon=75,
        start=GaussianStart((0.0,), (0.01,)),
        reward=GaussianReward(SERVO, {"angle": 0.5}, {"angle": 0.2}),
        target={"angle": 0.5},
        setpoints={"angle": [-1, 1]},
    ),
}


class UncheckedLattice(Lattice):
    def check(self, *_: object) -> None:
        """The check of the host's memory needs psutil."""


def learned(name: str, device: str, episodes: int, effort: float = 1.0) -> ModelBasedAgent:
    task, env = TASKS[name], gymnasium.make(name)
    agent = ModelBasedAgent(task, LocalLinear(task.space), UncheckedLattice(), 0, device, effort)
    for seed in range(episodes):
        trial = agent.ask()
        agent.tell(trial, rollout(env, task, trial, seed))
    return agent


def swing_data(device: str, rows: int = 150) -> tuple[Task, Transitions]:
    """Noisy transitions of a damped pendulum, with a horizon of 40 steps."""
    start, target = UniformStart((-1.0, -1.0), (1.0, 1.0)), {"angle": 0.3}
    task = Task(SWING, 40, start=start, reward=GaussianReward(SWING, target, target), target=target)
    draws = torch.randn(3, rows, 2, dtype=torch.float64, generator=torch.manual_seed(0))
    states, actions, noise = draws[0], draws[1, :, :1], 0.01 * draws[2]
    pull = actions[:, 0] - 4 * states[:, 0].sin() - 0.2 * states[:, 1]
    changes = 0.1 * torch.stack([states[:, 1], pull], -1) + noise
    return task, Transitions(states.to(device), actions.to(device), changes.to(device))


def swing(device: str) -> tuple[ClosedLoop, torch.Tensor]:
    """Its GP model under a linear policy, and parameters for that."""
    task, data = swing_data(device)
    loop = ClosedLoop(task, fit_dynamics(task, data), Linear(task.space, "sine"))
    return loop, loop.policy.pack(data.states.new_tensor([-0.5, -0.5, 0.3]))
