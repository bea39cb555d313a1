"""Needs only torch and GPyTorch. The CUDA tests skip without a GPU."""

import numpy as np
import pytest
import torch

from nuqups.agents.model_based import nuqups
from nuqups.closed_loop import ClosedLoop
from nuqups.models.fit import fit_dynamics
from nuqups.models.learned import LearnedDynamics
from nuqups.models.transitions import Transitions
from nuqups.policies.controller import make_policy
from nuqups.propagation.particles import Particles
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import value_and_gradient
from tests.systems import run, task_of, tensor, transitions

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CASES = [(2, "linear", 10), (3, "local_linear", 10), (2, "mlp", 320)]


def learn(size, kind, steps, device):
    task = task_of(
        size, horizon=steps, lookahead=8, angles=["x0"], velocities={"x0": "x1"}, target={"x0": 0}
    )
    agent = nuqups(task, make_policy(task.space, kind), Lattice(200), device=device, effort=0.1)
    for _ in range(2):
        trial = agent.ask()
        episode = run(
            lambda x, u: 0.9 * x + 0.1 * np.roll(x, -1) + 0.2 * u, task, trial, [0.5] * size
        )
        metrics = agent.tell(trial, episode)
    return metrics


@pytest.mark.parametrize("case", CASES)
def test_no_tensor_is_made_on_the_default_device(case):
    with torch.device("meta"):
        metrics = learn(*case, "cpu")
    np.testing.assert_equal(metrics, learn(*case, "cpu"))
    assert "predicted_return" in metrics


@pytest.mark.parametrize("limits", [{}, {"x2": [-2, 2]}])
@pytest.mark.parametrize("propagator", [Lattice(128), Particles(128)])
def test_a_value_and_gradient_never_wait_for_the_device(propagator, limits):
    """Meta tensors have no values, so reading one on the host, or sizing by one, raises."""
    task = task_of(4, horizon=2, angles=["x0"], velocities={"x0": "x1"}, limits=limits)
    fitted = fit_dynamics(task, transitions(lambda x, u: 0.2 * (u - x.sin()), 20, 4))
    dynamics = LearnedDynamics.from_state_dict(task.space, fitted.state_dict(), "meta")
    loop = ClosedLoop(task, dynamics, make_policy(task.space, "local_linear"))
    parameters = loop.policy.pack(tensor([0.0] * loop.policy.size)).to("meta")
    objective = propagator.objective(loop, parameters, 0)
    value, gradient = value_and_gradient(objective, parameters, loop.policy.size)
    assert value.is_meta and gradient.shape == (loop.policy.size,)


def test_cuda_gets_a_larger_budget():
    for size in (2, 4):
        cpu, gpu = (Lattice().budget(task_of(size), torch.device(d)) for d in ("cpu", "cuda"))
        assert gpu == 16 * cpu


@cuda
@pytest.mark.parametrize("case", CASES)
def test_an_agent_learns_as_well_on_cuda(case):
    returns = [learn(*case, device)["predicted_return"] for device in ("cpu", "cuda")]
    assert returns[1] == pytest.approx(returns[0], rel=0.03)


@cuda
@pytest.mark.parametrize(
    ("propagator", "size", "tolerance"),
    [(Lattice(10_000), 2, 1e-6), (Lattice(4096), 4, 2e-2), (Particles(256), 4, 1e-6)],
)
def test_values_and_gradients_agree_on_cuda(propagator, size, tolerance):
    task, results = task_of(size), []
    fitted = fit_dynamics(task, transitions(lambda x, u: 0.2 * (u - x.sin()), 60, size))
    for device in ("cpu", "cuda"):
        dynamics = LearnedDynamics.from_state_dict(task.space, fitted.state_dict(), device)
        loop = ClosedLoop(task, dynamics, make_policy(task.space, "linear"))
        parameters = loop.policy.pack(tensor([0.2] * (size + 1))).to(device)
        found = value_and_gradient(propagator.objective(loop, parameters, 0), parameters, size + 1)
        assert all(part.device.type == device for part in found)
        results.append([part.cpu() for part in found])
    for ours, reference in zip(results[1], results[0], strict=True):
        assert (ours - reference).norm() <= tolerance * reference.norm()


@cuda
def test_the_fit_agrees_on_cuda():
    data = transitions(lambda x, u: 0.2 * (u - x.sin()), 60, 2)
    moved = Transitions(data.states.cuda(), data.actions.cuda(), data.changes.cuda())
    means = [fit_dynamics(task_of(2), d).mean(d.states, d.actions).cpu() for d in (data, moved)]
    torch.testing.assert_close(*means, atol=1e-3, rtol=0)
