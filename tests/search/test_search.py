import numpy as np
import pytest
import scipy.linalg
import torch

import nuqups
from nuqups.closed_loop import ClosedLoop
from nuqups.policies.controller import make_policy
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import adam, lbfgs
from nuqups.search.equilibrium import Equilibrium
from nuqups.search.improve import Search
from nuqups.search.lqr import regulators
from nuqups.search.paper import PaperSearch
from nuqups.search.planning.cost import PlanCost
from nuqups.search.planning.ilqr import improvement
from nuqups.search.planning.imitation import growing_plans
from nuqups.search.population import cross_entropy
from tests.systems import Analytic, task_of, tensor

A, B = np.array([[1.05, 0.1], [0.2, 1.0]]), np.array([[0.0], [0.5]])
UNSTABLE = Analytic(lambda x, u: x @ tensor(A.T) + u @ tensor(B.T), [0.01, 0.01])


def loop_of(task, dynamics=UNSTABLE, kind="linear"):
    return ClosedLoop(task, dynamics, make_policy(task.space, kind))


def riccati_gain(weights, effort):
    value = scipy.linalg.solve_discrete_are(A, B, np.diag(weights), [[effort]])
    return -np.linalg.solve(effort + B.T @ value @ B, B.T @ value @ A)


def test_regulators_solve_the_riccati_equation_in_any_units():
    origin, scale = Equilibrium(tensor([0, 0]), tensor([0])), tensor([2, 0.1])
    found = regulators(loop_of(task_of(2)), origin, scale, tensor([[3.0, 0.5]]) * scale**2)
    np.testing.assert_allclose(found.gains[0], riccati_gain([3.0, 0.5], 1.0), rtol=2e-3)


def test_the_planner_finds_the_lqr_solution_of_a_linear_problem():
    task = task_of(2, horizon=60, reward={"kind": "quadratic", "weights": {"x0": 2, "x1": 1}})
    rng = np.random.default_rng(0)
    cost = PlanCost.varied(loop_of(task), tensor([1, 1]), None, 4, rng)
    plans = growing_plans(cost, tensor([[0.01, -0.01]] * 4), 8, rng)
    gains = improvement(cost, plans, 0 * cost.effort)[1]
    for index, effort in enumerate(cost.effort.tolist()):
        gain = riccati_gain([2, 1], effort)
        np.testing.assert_allclose(gains[0, index], gain, rtol=0.01)
        np.testing.assert_allclose(plans.drives[0, index], gain @ [0.01, -0.01], atol=2e-4)


@pytest.mark.parametrize("kind", ["linear", "linear_sum", "rbf", "local_linear", "mlp"])
def test_every_family_imitates_a_linear_law(kind):
    policy, rng = make_policy(task_of(2, 2).space, kind, squash="tanh"), np.random.default_rng(0)
    states = tensor(rng.uniform(-1, 1, (300, 2)) + 5)
    drives = (states - 5) @ tensor([[0.5, 0.1], [-0.3, 0.4]])
    [parameters] = policy.imitate(policy.start(states, rng), states, drives[None])
    assert (policy(parameters, states) - drives.tanh()).square().mean().sqrt() < 0.04


@pytest.mark.parametrize(("climb", "step"), [(adam, 0.1), (lbfgs, 2.0)])
def test_a_climb_reaches_the_top_and_leaves_the_normalisation(climb, step):
    top = climb(lambda p: 9 - (p - 1).square().sum(), tensor([0, 0.5, 0]), 2, 60, step)
    assert top.tolist() == pytest.approx([1, 1, 0], abs=0.03)


def test_the_search_swings_up_a_weak_pendulum_from_any_seed():
    def swing(x, u):
        spin = x[..., 1] + 0.1 * (8 * x[..., 0].sin() + 4 * u[..., 0])
        return torch.stack([x[..., 0] + 0.1 * spin, spin], -1)

    task = task_of(
        2, horizon=60, angles=["x0"], target={"x0": 0}, start={"mean": [3.1, 0], "sd": 0.01}
    )
    loop = loop_of(task, Analytic(swing, [0.002, 0.01]), "local_linear")
    for seed in range(2):
        rng = np.random.default_rng(seed)
        seen = tensor(rng.normal([3, 0], [1.5, 3], (50, 2)))
        idle = loop.policy.pack(tensor([0.0] * loop.policy.size))
        best, _ = Search().improve(loop, idle, seen, Lattice(2500), rng)
        assert ParticleObjective(loop, 64, 0).paths(best).rewards[-5:].mean() > 0.95


def test_the_cross_entropy_method_finds_each_populations_own_top():
    tops = tensor([[1.0, -2.0], [-1.5, 0.5]])

    def score(points):
        return -(points - tops).square().sum(-1)

    best = cross_entropy(score, 0 * tops, 0 * tops + 2, 48, 12, np.random.default_rng(0), keep=2)
    assert (best[0] - tops).abs().max() < 0.01 and (score(best[0]) >= score(best[1])).all()


def test_a_designer_of_your_own_competes_and_may_have_the_last_word():
    class Known(nuqups.Designer):
        def propose(self, problem):
            weights = np.r_[riccati_gain([1, 1], 1.0)[0], 0.0]
            return nuqups.Proposal(problem.loop.policy.pack(tensor([weights])), final=True)

    class Never(nuqups.Designer):
        def propose(self, problem):
            raise AssertionError

    loop, rng = loop_of(task_of(2, start={"mean": 0.05, "sd": 0.01})), np.random.default_rng(0)
    seen, idle = tensor(rng.normal(0, 0.2, (20, 2))), loop.policy.pack(tensor([0.0] * 3))
    best, _ = Search(designers=[Known(), Never()]).improve(loop, idle, seen, Lattice(), rng)
    assert best[:2].tolist() == pytest.approx(riccati_gain([1, 1], 1.0)[0])
    with pytest.raises(nuqups.InputError, match="designers"):
        Search(designers=[Known])


def test_the_papers_search_balances_what_has_no_slope_over_the_whole_horizon():
    class Smooth(nuqups.Propagator):
        def objective(self, loop, around, seed):
            particles = ParticleObjective(loop, 8, seed)
            particles.exact_gradient = True
            return particles

    falling = Analytic(
        lambda x, u: x @ tensor([[1.5, 0.5], [0.5, 1.5]]) + u * tensor([0, 1]), [1e-3] * 2
    )
    facts = {
        "widths": {"x0": 0.02},
        "limits": {"x0": [-0.5, 0.5]},
        "start": {"mean": 0, "sd": 0.005},
    }
    loop, rng = loop_of(task_of(2, horizon=30, **facts), falling), np.random.default_rng(0)
    seen, idle = tensor(rng.normal(0, 0.2, (20, 2))), loop.policy.pack(tensor([0.0] * 3))
    best, _ = PaperSearch().improve(loop, idle, seen, Smooth(), rng)
    returns = ParticleObjective(loop, 64, 1)(torch.stack([idle, best]))
    assert returns[0] < 8 and returns[1] > 25
