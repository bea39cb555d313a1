"""The baselines: each job done the plain way, with BoTorch's and GPyTorch's defaults."""

import gpytorch
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.models.transitions import Transitions

BATCH = 100  # particles at a time, since GPyTorch works on their joint covariance


def fit(inputs: Tensor, targets: Tensor) -> SingleTaskGP:
    model = SingleTaskGP(inputs, targets, input_transform=Normalize(inputs.shape[1]))
    fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
    return model.requires_grad_(False)


def fit_dynamics(data: Transitions) -> SingleTaskGP:
    return fit(torch.cat([data.states, data.actions], -1), data.changes)


def sampled_return(model: SingleTaskGP, loop: ClosedLoop, parameters: Tensor, count: int) -> Tensor:
    """Particles through GPyTorch's cached predictions, as MC-PILCO estimates a return."""
    if count > BATCH:
        shares = [min(BATCH, count - done) for done in range(0, count, BATCH)]
        return sum(n * sampled_return(model, loop, parameters, n) for n in shares) / count
    states = loop.start.quantile(torch.rand(count, loop.size, dtype=torch.float64))
    law, total, scaling = loop.policy.bind(parameters), 0.0, model.outcome_transform
    with gpytorch.settings.fast_pred_var():
        for _ in range(loop.task.steps):
            actions = law(states)
            change = model(model.transform_inputs(torch.cat([states, actions], -1)))
            drawn = change.mean.T + change.stddev.T * torch.randn_like(states)
            states = states + scaling.means + scaling.stdvs * drawn
            total = total + loop.reward(states, actions).mean()
    return total


def onnx_export(loop: ClosedLoop, parameters: Tensor, path: str) -> None:
    law = loop.policy.bind(parameters)

    class Law(torch.nn.Module):
        def forward(self, state: Tensor) -> Tensor:
            return law(state)

    torch.onnx.export(Law(), (parameters.new_zeros(1, loop.size),), path, dynamo=False)


# One episode in a script on the same libraries, with a config, a log and a checkpoint.
FIRST_EPISODE = """
import sys, botorch, gymnasium, hydra, numpy, torch, nuqups_envs
from torch.utils.tensorboard import SummaryWriter
with hydra.initialize_config_module("nuqups_configs", version_base="1.3"):
    config = hydra.compose("config", ["task=lqr"])
env = gymnasium.make(config.task.env)
env.reset(seed=0)
total = sum(env.step(numpy.zeros(3))[1] for _ in range(300))
with SummaryWriter(sys.argv[1]) as writer:
    writer.add_scalar("return", total, 1)
torch.save({"return": total}, sys.argv[1] + "/checkpoint.pt")
"""
