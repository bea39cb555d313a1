import math
from dataclasses import replace

import pytest
import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError
from nuqups.policies.families import Linear, LocalLinear
from nuqups.propagation.particles import ParticleObjective, Particles
from nuqups.propagation.quadrature import transition
from nuqups.propagation.quadrature.grid import Grid
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import value_and_gradient
from tests.systems import Analytic, linear_gaussian, task_of, tensor


def idle(task, dynamics, family=Linear):
    policy = family(task.space)
    return ClosedLoop(task, dynamics, policy), policy.pack(tensor([0.0] * policy.size))


@pytest.mark.parametrize(
    ("propagator", "size", "actions", "tolerance"),
    [
        (Lattice(300), 1, 1, 1e-3),
        (Lattice(2500), 2, 1, 1e-3),
        (Lattice(2500), 2, 2, 1e-3),
        (Lattice(8192), 3, 1, 5e-3),
        (Lattice(8192), 6, 2, 5e-3),
        (Particles(8192), 4, 2, 2e-3),
    ],
)
def test_closed_forms_on_linear_gaussian_systems(propagator, size, actions, tolerance):
    loop, parameters, exact = linear_gaussian(size, actions, sensor=0.5)
    objective = propagator.objective(loop, parameters, 0)
    value, gradient = value_and_gradient(objective, parameters, loop.policy.size)
    truth, slope = value_and_gradient(lambda p: exact(p)[0], parameters, loop.policy.size)
    assert value == pytest.approx(truth.item(), rel=tolerance)
    assert (gradient - slope).norm() < 15 * tolerance * slope.norm()
    final, (_, mean, covariance) = objective.distributions(parameters)[-1], exact(parameters)
    torch.testing.assert_close(final.mean(), mean, atol=0.01, rtol=0)
    assert (final.covariance() - covariance).norm() < 0.06 * covariance.norm()


@pytest.mark.parametrize("size", [2, 4])
def test_a_distribution_that_splits_in_two(size):
    task = task_of(size, horizon=20, start={"mean": 0.05, "sd": 0.1}, target={"x0": 1})
    wells = Analytic(
        lambda x, u: torch.cat([(2 * x[..., :1]).tanh(), 0.5 * x[..., 1:]], -1), [0.03] * size
    )
    loop, parameters = idle(task, wells)
    ours = Lattice(4096).objective(loop, parameters, 0).distributions(parameters)[-1]
    sampled = ParticleObjective(loop, 2**15, 0).distributions(parameters)[-1]
    for low, high in [(0.7, 2), (-0.7, 0.7), (-2, -0.7)]:
        shares = [
            d.weights[(d.states[:, 0] > low) & (d.states[:, 0] < high)].sum()
            for d in (ours, sampled)
        ]
        assert shares[0] == pytest.approx(shares[1].item(), abs=0.015)
    assert 0.25 < shares[0] < 0.4


@pytest.mark.parametrize("size", [1, 2])
def test_gradcheck(size):
    loop, parameters, _ = linear_gaussian(size)
    loop = replace(
        loop, policy=Linear(loop.task.space), task=replace(loop.task, limits={"x0": [-1, 1]})
    )
    for objective in (Lattice(400).objective(loop, parameters, 0), ParticleObjective(loop, 8, 0)):
        assert torch.autograd.gradcheck(objective, parameters.clone().requires_grad_())


@pytest.mark.parametrize(("size", "sd"), [(1, 1e-4), (1, 0.5), (2, 0.5), (3, 1e-3), (3, 0.5)])
def test_the_models_variance_is_kept_whatever_the_spacing(size, sd):
    task = task_of(size, horizon=4, start={"mean": 0, "sd": 0.2}, widths={"x0": 10})
    loop, parameters = idle(task, Analytic(lambda x, u: x, [sd] * size))
    final = Lattice(8192).objective(loop, parameters, 0).distributions(parameters)[-1]
    assert final.covariance()[0, 0] == pytest.approx(0.04 + 4 * sd**2, rel=0.04)


@pytest.mark.parametrize("size", [1, 3])
def test_angles_wrap_around(size):
    task = task_of(size, horizon=30, angles=["x0"], target={"x0": 3.0})
    loop, parameters = idle(task, Analytic(lambda x, u: x + 0.9, [0.1] * size), LocalLinear)
    objective = Lattice(2048).objective(loop, parameters, 0)
    assert objective(parameters) == pytest.approx(
        ParticleObjective(loop, 8192, 0)(parameters).item(), rel=0.01
    )
    if size == 1:  # the nodes cover one turn, where particles just go on
        assert objective.distributions(parameters)[-1].states[:, 0].abs().max() < 3 * math.pi


@pytest.mark.parametrize("size", [1, 3])
def test_mass_that_passes_a_limit_earns_nothing_more(size):
    task = task_of(size, start={"mean": 0, "sd": 0.01}, limits={"x0": [-1, 1]}, widths={"x0": 1e3})
    loop, parameters = idle(task, Analytic(lambda x, u: x + 0.3, [0.005] * size))
    for propagator in (Lattice(1000), Particles(64)):
        assert propagator.objective(loop, parameters, 0)(parameters) == pytest.approx(4, abs=0.02)


def test_lost_mass_is_logged_and_never_pays():
    task = task_of(1, reward={"kind": "quadratic", "weights": {"x0": 1}})
    loop, parameters = idle(task, Analytic(lambda x, u: 0.9 * x + u, [0.05]))
    objective = Lattice(500).objective(loop, parameters, 0)
    fleeing = objective.report(loop.policy.pack(tensor([0.0, 1.0])))
    staying = objective.report(parameters)
    assert staying["lost_mass"] < 2e-3 and fleeing["lost_mass"] > 0.99
    assert fleeing["predicted_return"] < 3 * staying["predicted_return"]


def test_a_small_budget_is_unbiased_and_states_its_error():
    loop, parameters, exact = linear_gaussian(5)
    objective = Lattice(100).objective(loop, parameters, 0)
    report = objective.report(parameters)
    assert (
        abs(report["predicted_return"] - exact(parameters)[0])
        < 3 * report["predicted_return_error"]
    )
    assert max(len(d.weights) for d in objective.distributions(parameters)) <= 100
    assert objective(parameters) == objective(parameters)
    assert objective.distributions(parameters)[-1].weights.sum() == pytest.approx(1)


def test_blocks_change_nothing(monkeypatch):
    loop, parameters, _ = linear_gaussian(2)
    whole = value_and_gradient(Lattice(900).objective(loop, parameters, 0), parameters, 3)
    monkeypatch.setattr(transition, "CPU_BLOCK", 3200)
    torch.testing.assert_close(
        value_and_gradient(Lattice(900).objective(loop, parameters, 0), parameters, 3), whole
    )


def test_an_evaluation_spoils_no_earlier_one():
    loop, parameters, _ = linear_gaussian(2)
    objective = Lattice(900).objective(loop, parameters, 0)
    alone = value_and_gradient(objective, parameters, 3)[1]
    value = objective(point := parameters.clone().requires_grad_())
    value_and_gradient(objective, 2 * parameters, 3)
    torch.testing.assert_close(torch.autograd.grad(value, point)[0][:3], alone)


@pytest.mark.parametrize("size", [2, 3])
def test_every_sparse_matrix_keeps_torchs_rules_and_none_goes_dense(size, monkeypatch):
    make = torch.sparse_csr_tensor
    monkeypatch.setattr(
        torch, "sparse_csr_tensor", lambda *a, **k: make(*a, **k | {"check_invariants": True})
    )
    task = task_of(size, angles=["x0"], limits={"x1": [-9, 9]})
    loop, parameters = idle(task, Analytic(lambda x, u: x + 0.9 + u, [0.3] * size), LocalLinear)
    objective = Lattice(4900).objective(loop, parameters, 0)
    with torch.profiler.profile(profile_memory=True) as profile:
        value_and_gradient(objective, parameters, loop.policy.size)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 4900**2


@pytest.mark.parametrize(("nodes", "cause"), [(10**11, "GB of memory"), (3, "at least|>= 100")])
def test_an_impossible_budget_is_refused(nodes, cause):
    loop, _, _ = linear_gaussian(2)
    with pytest.raises(InputError, match=cause):
        Lattice(nodes).check(loop.task, loop.policy, loop.device)


def test_a_reward_narrower_than_the_spacing_is_not_missed():
    task = task_of(2, horizon=25, start={"mean": 1, "sd": 0.01}, widths={"x0": 0.003})
    loop, parameters = idle(task, Analytic(lambda x, u: 0.3 * x, [1e-4, 1e-4]))
    report = Lattice(900).objective(loop, parameters, 0).report(parameters)
    sampled = ParticleObjective(loop, 1024, 0)(parameters).item()
    assert report["predicted_return"] == pytest.approx(sampled, rel=0.02)


def test_a_coarse_box_does_not_run_wild():
    def swing(x, u):
        spin = x[..., 1] + 0.75 * x[..., 0].sin()
        return torch.stack([x[..., 0] + 0.05 * spin, spin], -1)

    reward, start = {"kind": "quadratic", "weights": {"x0": 1}}, {"low": [-3, -3], "high": [3, 3]}
    task = task_of(2, horizon=80, angles=["x0"], reward=reward, start=start)
    loop, parameters = idle(task, Analytic(swing, [1e-4, 1e-3]))
    sampled = ParticleObjective(loop, 4096, 0)(parameters).item()
    for seed in range(3):
        value = Lattice(900).objective(loop, parameters, seed)(parameters)
        assert value == pytest.approx(sampled, rel=0.1)


def test_a_far_limit_does_not_blur_a_near_one():
    assert task_of(1, limits={"x0": [-1, 1000]}).survival(
        tensor([[0.0], [-1.5]])
    ).tolist() == pytest.approx([1, 0], abs=1e-6)


def test_the_grid_reports_a_sampled_return_and_warns_of_a_mismatch(caplog):
    loop, parameters, exact = linear_gaussian(2)
    grid = Grid(loop, parameters, 4000, 0)
    metrics = grid.report(parameters)
    assert metrics["sampled_return"] == pytest.approx(exact(parameters)[0].item(), rel=0.03)
    assert metrics["nodes"] == 63**2 and not caplog.text
    grid = Grid(loop, parameters, 4000, 0)
    grid.alive = 0.7 * grid.alive
    grid.report(parameters)
    assert "Do not trust this prediction: the lattice" in caplog.text
