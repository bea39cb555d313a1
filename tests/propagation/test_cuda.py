"""They skip without a GPU. `python -m scripts.benchmarks.gpu` runs them on a bare machine."""

from functools import partial

import gymnasium
import pytest
import torch

from nuqups.agents.base import Trial
from nuqups.models.fit import fit_dynamics
from nuqups.propagation.graphs import Graphed
from nuqups.propagation.particles import Particles
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.runs.rollout import rollout
from nuqups.search.ascent import value_and_gradient
from scripts.benchmarks.gpu import value_iteration
from scripts.benchmarks.systems import TASKS, learned, swing, swing_data

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = "cpu", "cuda"


@pytest.mark.parametrize(("name", "least"), [*zip(TASKS, (48, 80, 60), strict=True)])
def test_an_agent_learns(name, least):
    trial, env = Trial(learned(name, "cuda", 2).recommend()), gymnasium.make(name)
    assert sum(rollout(env, TASKS[name], trial, seed).total_reward for seed in range(5)) > 5 * least


@pytest.mark.parametrize("propagator", [Lattice(10_000), Particles(256)])
def test_values_and_gradients_agree(propagator):
    host, device = (
        value_and_gradient(propagator.objective(loop, parameters, 0), parameters, 3)
        for loop, parameters in map(swing, DEVICES)
    )
    for ours, reference in zip(device, host, strict=True):
        assert ours.is_cuda and (ours.cpu() - reference).norm() <= 0.01 * reference.norm()


def test_the_fit_agrees():
    pairs = map(swing_data, DEVICES)
    means = [fit_dynamics(task, d).mean(d.states, d.actions).cpu() for task, d in pairs]
    torch.testing.assert_close(*means, atol=1e-3, rtol=0)


def test_value_iteration_agrees():
    host, device = (value_iteration(2500, own)().values.cpu() for own in DEVICES)
    assert (host - device).norm() <= 0.01 * host.norm()


def test_a_graph_replays_a_gradient_without_calling_it():
    (loop, parameters), calls = swing("cuda"), []
    eager = partial(value_and_gradient, Particles(64).objective(loop, parameters, 0), size=3)
    graphed = Graphed(lambda given: calls.append(1) or eager(given))
    for step in range(4):
        torch.testing.assert_close(graphed(parameters + step / 10), eager(parameters + step / 10))
    assert len(calls) == 2


def test_a_function_that_waits_for_the_device_still_runs():
    graphed = Graphed(lambda given: given * given.sum().item())
    results = [graphed(torch.full((1,), x, device="cuda")).item() for x in (1.0, 2.0, 3.0)]
    assert results == [1, 4, 9]
