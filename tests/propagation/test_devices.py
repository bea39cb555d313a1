"""What a GPU asks of the code, checked without one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nuqups.agents.model_based import nuqups
from nuqups.closed_loop import ClosedLoop
from nuqups.models.auto import AutoModel
from nuqups.models.fit import fit_dynamics
from nuqups.models.learned import LearnedDynamics
from nuqups.policies.controller import make_policy
from nuqups.problem.window import Window
from nuqups.propagation.particles import Particles
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import value_and_gradient
from nuqups.search.designers.scheduling import scheduled_policy
from nuqups.search.objective import ScenarioObjective
from nuqups.search.robustness import Robustness
from nuqups.search.scenarios import draw
from scripts.benchmarks import gpu
from tests.systems import run, task_of, tensor, transitions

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


class HostTraffic(TorchDispatchMode):
    """Notes the operations that read a value on the host, or bring one from there."""

    NAMES = ("_local_scalar_dense", "lift_fresh", "nonzero", "masked_select", "equal", "is_nonzero")

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.__name__.partition(".")[0] in self.NAMES:
            self.found.append(operation.__name__)
        return operation(*args, **kwargs or {})

    @classmethod
    def of_second_call(cls, work):
        work()
        with cls() as mode:
            mode.found = []
            work()
        return mode.found


@pytest.mark.parametrize(
    "settings",
    [
        {"velocities": {"x0": "x1"}},
        {"setpoints": {"x0": [-1, 1]}, "preview": 2, "disturbances": ["x2"], "memory": 1},
    ],
)
def test_a_rollout_and_its_gradient_have_no_traffic_with_the_host(settings):
    task = task_of(3, horizon=3, angles=["x0"], limits={"x1": [-9, 9]}, delay=0, **settings)
    actions, states = tensor(np.random.default_rng(0).uniform(-1, 1, (40, 1))), [tensor([0, 0, 0])]
    for u in actions:
        x = states[-1]
        states.append(x + 0.1 * torch.stack([x[1], u[0] - x[0].sin(), 0 * u[0]]))
    dynamics = AutoModel().fit(task, [(torch.stack(states), actions)]).pruned()
    policy = make_policy(task.space, "local_linear")
    window = dynamics.window or Window(task.space)
    if task.setpoints:
        window = (policy := scheduled_policy(task, window)).window
    loop = ClosedLoop(task, dynamics, policy, window=window)
    seen = tensor(np.random.default_rng(0).normal(size=(9, loop.size)))
    margins = Robustness(loop, 1 + 0 * seen[0]) if task.setpoints else None
    objective = ScenarioObjective(draw(loop, seen, 4, 0), margins)
    parameters = policy.random(seen, 2, np.random.default_rng(0))
    assert len(HostTraffic.of_second_call(lambda: parameters[:, [0]].sum().item())) == 2
    assert not HostTraffic.of_second_call(
        lambda: value_and_gradient(objective, parameters, policy.size)
    )


def test_value_iteration_reads_nothing_on_the_host():
    found = HostTraffic.of_second_call(gpu.value_iteration(100, "cpu"))
    assert set(found) <= {"lift_fresh.default"}  # it sends a few constants


def test_the_gpu_benchmark_runs_without_the_other_compiled_packages():
    absent = "mujoco", "pydantic", "psutil", "matplotlib", "onnx", "yaml", "PIL"
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    program += "from scripts.benchmarks.gpu import main; main()"
    command = [sys.executable, "-c", program, "--small"]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    rows = [line.split("|") for line in table.splitlines()[-5:]]
    assert all(float(row[2]) > 0 for row in rows) and "Value iteration" in rows[-1][1]
