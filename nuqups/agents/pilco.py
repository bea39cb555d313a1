"""PILCO (Deisenroth, Fox and Rasmussen 2015): the model-based agent with moment matching."""

import torch

from nuqups.agents.model_based import ModelBasedAgent
from nuqups.errors import InputError, require
from nuqups.models.base import Model
from nuqups.models.gp import GPModel
from nuqups.policies.families import Policy
from nuqups.problem.task import Task
from nuqups.propagation.moments.matching import MomentMatching
from nuqups.search.improve import Search


def pilco(
    task: Task,
    policy: Policy,
    starts: int | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    effort: float | None = None,
    model: Model | None = None,
    search: Search | None = None,
) -> ModelBasedAgent:
    model = model or GPModel()
    if not isinstance(model, GPModel):
        raise InputError(f"agent=pilco needs model=gp, not {type(model).__name__}")
    kernel = type(model.kernel).__name__
    require(model.kernel is None, f"agent=pilco has moments only for its SE kernel, not {kernel}")
    require(model.prior is None, "agent=pilco has no moments for a prior")
    propagator = MomentMatching(starts)
    return ModelBasedAgent(task, policy, propagator, seed, device, effort, model, search)
