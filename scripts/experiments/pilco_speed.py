"""CPU time for PILCO's value and gradient: cart-pole, 200 points, 40 steps, 10 RBF centres.

`--torchrl` times TorchRL's PILCO on the same transitions too; it needs `pip install torchrl`.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from nuqups.agents.base import Trial
from nuqups.closed_loop import ClosedLoop
from nuqups.config.compose import compose
from nuqups.models.fit import fit_dynamics
from nuqups.models.transitions import Transitions
from nuqups.policies.controller import Controller
from nuqups.policies.families import RBF, Linear
from nuqups.problem.task import Task
from nuqups.propagation.moments.matching import MomentMatching
from nuqups.runs.build import build_task
from nuqups.runs.environment import describe, make_environment
from nuqups.runs.rollout import rollout
from nuqups.runs.settings import given
from nuqups.search.ascent import value_and_gradient

CENTRES, EPISODES, REPEATS = 10, 5, 5


def random_transitions() -> tuple[Task, Transitions]:
    settings, rng = compose(["task=cart_pole_10hz"])["task"], np.random.default_rng(0)
    env = make_environment(settings["env"], settings["env_options"])
    task = build_task(describe(env, given(settings)))
    policy, episodes = Linear(task.space, "sine"), []
    idle = Controller(policy, policy.pack(np.zeros(policy.size)))
    for seed in range(EPISODES):
        episode = rollout(env, task, Trial(idle, rng.uniform(-10, 10, (task.horizon, 1))), seed)
        episodes.append((torch.tensor(episode.observations), torch.tensor(episode.actions)))
    return task, Transitions.of(task.space, episodes)


def ours(task: Task, data: Transitions) -> Callable[[], torch.Tensor]:
    loop = ClosedLoop(task, fit_dynamics(task, data), RBF(task.space, "sine98", units=CENTRES))
    parameters = loop.policy.random(data.states, 1, np.random.default_rng(0))[0]
    objective = MomentMatching().objective(loop, parameters, 0)
    return lambda: value_and_gradient(objective, parameters, loop.policy.size)[1]


def torchrl(task: Task, data: Transitions) -> Callable[[], torch.Tensor]:
    """Less work than ours: it takes the angle raw, and has no sensor noise."""
    from tensordict import TensorDict
    from torchrl.modules.models.gp import GPWorldModel
    from torchrl.modules.models.rbf_controller import RBFController
    from torchrl.objectives.pilco import ExponentialQuadraticCost

    torch.manual_seed(0)
    model, policy = GPWorldModel(4, 1).double(), RBFController(4, 1, 10.0, CENTRES).double()
    rows = {"observation": data.states, "action": data.actions}
    model.fit(TensorDict(rows | {"next": {"observation": data.states + data.changes}}, len(data)))
    cost, start = ExponentialQuadraticCost(reduction="sum"), task.objective()[0]

    def gradient() -> torch.Tensor:
        mean, sd = (data.states.new_tensor([values]) for values in (start.mean, start.sd))
        state, states = TensorDict(mean=mean, var=sd.square().diag_embed(), batch_size=1), []
        for _ in range(task.steps):
            moments = policy(state["mean"], state["var"])
            action = dict(zip(("mean", "var", "cross_covariance"), moments, strict=True))
            state = model(TensorDict(observation=state, action=action, batch_size=1))
            states.append(state := state["next", "observation"])
        loss = cost(TensorDict(observation=torch.cat(states), batch_size=task.steps))["loss_cost"]
        slopes = torch.autograd.grad(loss, list(policy.parameters()))
        return torch.cat([slope.flatten() for slope in slopes])

    return gradient


def report(name: str, gradient: Callable[[], torch.Tensor]) -> None:
    size, seconds = gradient().norm().item(), []
    for _ in range(REPEATS):
        began = time.process_time()
        gradient()
        seconds.append(time.process_time() - began)
    print(f"{name}: {statistics.median(seconds):.3f} CPU s (gradient norm {size:.3g})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torchrl", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    problem, transitions = random_transitions()
    report("nuqups, the task's own model", ours(problem, transitions))
    report("nuqups, 4 GPs as in the original", ours(replace(problem, velocities={}), transitions))
    if arguments.torchrl:
        report("TorchRL, 4 GPs", torchrl(problem, transitions))
