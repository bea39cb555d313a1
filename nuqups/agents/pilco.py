"""PILCO (Deisenroth, Fox and Rasmussen 2015): the model-based agent with moment matching."""

import torch

from nuqups.agents.model_based import ModelBasedAgent
from nuqups.policies.families import Policy
from nuqups.problem.task import Task
from nuqups.propagation.moments.matching import MomentMatching


def pilco(
    task: Task,
    policy: Policy,
    starts: int | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    effort: float | None = None,
) -> ModelBasedAgent:
    return ModelBasedAgent(task, policy, MomentMatching(starts), seed, device, effort)
