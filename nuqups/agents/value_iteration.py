"""`agent=pvi` and `agent=linpvi`: the model-based agent with value iteration for its search."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nuqups.agents.base import Metrics
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.agents.value_function import iterate_values
from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.errors import require, require_choice, require_count
from nuqups.models.base import Model
from nuqups.policies.controller import Controller
from nuqups.policies.families import Greedy, Policy
from nuqups.problem.arrays import draw_seed, stream
from nuqups.problem.task import Task
from nuqups.propagation.memory import require_memory
from nuqups.propagation.particles import ParticleObjective, Particles
from nuqups.search.ascent import adam
from nuqups.search.problem import Problem

FIT_PATHS, FIT_STARTS, FIT_STEPS, FIT_RATE = 32, 16, 150, 0.1


class PVI(ModelBasedAgent):
    """Acts greedily on its value function, so it has no use for `policy`."""

    def __init__(
        self,
        task: Task,
        policy: Policy,
        seed: int = 0,
        device: torch.device | str = "cpu",
        support: int = 512,
        levels: int = Greedy.levels,
        discount: float | None = None,
        sweeps: int = 200,
        model: Model | None = None,
    ) -> None:
        task.objective()
        require_count("agent.support", support, least=2)
        require_count("agent.sweeps", sweeps)
        self.discount, self.sweeps = 1 - 1 / task.steps if discount is None else discount, sweeps
        valid = isinstance(self.discount, int | float) and 0 <= self.discount < 1
        require(valid, f"agent.discount must be at least 0 and below 1, not {discount!r}")
        self.greedy = Greedy(task.space, units=support, levels=levels)
        needed = 8 * 4 * support**2 * (self.greedy.outputs + 1)
        require_memory(f"agent.support={support}", needed, torch.device(device))
        super().__init__(task, self.greedy, Particles(), seed, device, model=model)

    def improve(self, problem: Problem) -> tuple[Candidate, Candidate]:
        loop, seed = problem.given_loop, draw_seed(problem.rng)
        found = iterate_values(loop, self.greedy, problem.seen, self.discount, self.sweeps, seed)
        return problem.candidate(found), problem.candidate(found)


class LinPVI(PVI):
    """Runs PVI's trials, but recommends `policy`, fitted to the greedy actions."""

    def __init__(
        self, task: Task, policy: Policy, model: Model | None = None, **settings: Any
    ) -> None:
        for key in settings:
            require_choice("setting of agent=linpvi", key, inspect.signature(PVI).parameters)
        super().__init__(task, policy, model=model, **settings)
        self.family, self.fitted = policy, self.experience.tensor(policy.resting(self.rest))

    def learn(self) -> Metrics:
        metrics = super().learn()
        if self.dynamics is None or "predicted_return" not in metrics:
            return metrics
        rng = stream(self.seed, self.told, "imitation")
        loop = ClosedLoop(self.evidence()[0], self.dynamics, self.greedy)
        self.fitted = fit_actions(loop, self.parameters, self.family, rng)
        judge = self.propagator.objective(replace(loop, policy=self.family), self.fitted, self.seed)
        return metrics | judge.report(self.fitted)

    def recommend(self) -> Controller:
        return Controller.for_task(self.task, self.family, self.fitted.cpu().numpy(), self.rest)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"fitted": self.fitted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.fitted = state["fitted"].to(self.device)


def fit_actions(
    loop: ClosedLoop, parameters: Tensor, family: Policy, rng: np.random.Generator
) -> Tensor:
    """The member of `family` closest in least squares to the loop's policy, where that goes."""
    with torch.no_grad():
        paths = ParticleObjective(loop, FIT_PATHS, draw_seed(rng)).paths(parameters)
    running = paths.alive[:-1] >= 0.5 * paths.alive[0].max()
    states, actions = paths.states[:-1][running], paths.actions[running]

    def closeness(candidates: Tensor) -> Tensor:
        return -(family(candidates, states) - actions).square().mean((-2, -1))

    # The squashing gives the fit local optima.
    guesses = family.random(states, FIT_STARTS, rng)
    fits = adam(closeness, guesses, family.size, FIT_STEPS, FIT_RATE)
    return fits[closeness(fits).argmax()]
