from dataclasses import replace

import numpy as np
import pytest
import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError
from nuqups.imports import trusting
from nuqups.models.base import Dynamics
from nuqups.policies.controller import make_policy
from nuqups.problem.starts import GaussianStart
from nuqups.problem.task import make_task
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.quadrature.cell_rules import CellRule
from nuqups.propagation.quadrature.composed import Composed, composed, gauss, stroud
from nuqups.propagation.quadrature.partition import Visits, refine
from nuqups.search.ascent import value_and_gradient


class Hill(Dynamics):
    """The mountain car by Euler steps, with noise of a given size."""

    def __init__(self, sd):
        self.sd = torch.tensor(sd, dtype=torch.float64)
        self.sensor_sd = self.sd / 4

    def __call__(self, state, action):
        x, v = state.unbind(-1)
        slope = torch.where(x < 0, 2 * x + 1, (1 + 5 * x * x) ** -1.5)
        v = v + 0.1 * (action[..., 0] - 9.81 * slope / (1 + slope * slope).sqrt())
        return torch.stack([x + 0.1 * v, v], -1), self.sd.square().expand_as(state)


TASK = make_task(
    observations=["x", "v"],
    actions=["u"],
    low=[-4],
    high=[4],
    horizon=15,
    start={"low": [-1, -0.1], "high": [1, 0.1]},
    target={"x": 0.6},
    widths={"x": 0.25, "v": 1},
)
POLICY = make_policy(TASK.space, "linear", squash="sine")
PARAMETERS = POLICY.pack(torch.tensor([2.2, 0.8, 1.2], dtype=torch.float64))
LOOP = ClosedLoop(TASK, Hill([0.02, 0.05]), POLICY)
CPU = torch.device("cpu")


def midpoint(size):
    return CellRule(np.zeros((1, size)), np.ones(1), degree=1)


@pytest.mark.parametrize(("rule", "each"), [(gauss, 25), (stroud, 4)])
def test_the_return_and_gradient_converge_to_the_particles(rule, each):
    value, gradient = value_and_gradient(ParticleObjective(LOOP, 2**14, 0), PARAMETERS, 3)
    errors = []
    for nodes in (200, 20_000):
        objective = rule(cells=nodes // each).objective(LOOP, PARAMETERS, 0)
        found, slope = value_and_gradient(objective, PARAMETERS, 3)
        errors.append((abs(found / value - 1), (slope - gradient).norm() / gradient.norm()))
    coarse, fine = errors
    assert fine[0] < 0.005 and fine[1] < 0.1
    assert coarse[1] > 3 * fine[1]


def test_the_columns_equal_dense_normalised_densities():
    objective = gauss(cells=20).objective(LOOP, PARAMETERS, 0)
    _, mean, variance = objective.predictions(PARAMETERS, slice(None))
    rows, values = objective.columns(mean, variance, objective.alive)
    sparse = torch.zeros(len(mean), 500, dtype=torch.float64).scatter(1, rows.long(), values)
    density = torch.distributions.Normal(mean[:, None], variance.sqrt()[:, None])
    dense = (density.log_prob(objective.targets).sum(-1) + objective.log_weights).softmax(-1)
    inside = values.sum(1) > 0.9999
    assert inside.sum() > 400 and (rows.diff() > 0).all()
    torch.testing.assert_close(sparse[inside], dense[inside], atol=0.02, rtol=0)


def test_a_gaussian_too_wide_for_its_column_loses_its_rim():
    objective = stroud(cells=2000).objective(LOOP, PARAMETERS, 0)
    mean = objective.distributions(PARAMETERS)[1].mean().expand(2, -1)
    variance = torch.stack([LOOP.dynamics.sd, 4 * LOOP.dynamics.sd]).square()
    usual, wide = objective.columns(mean, variance, torch.ones(2).double())[1].sum(1)
    assert usual > 0.999 and wide < 0.8


def test_the_gradient_equals_finite_differences():
    objective = stroud(cells=300).objective(LOOP, PARAMETERS, 0)
    gradient = value_and_gradient(objective, PARAMETERS, 3)[1]
    for index, move in enumerate(1e-8 * torch.eye(len(PARAMETERS)).double()[:3]):
        slope = (objective(PARAMETERS + move) - objective(PARAMETERS - move)) / 2e-8
        assert slope.item() == pytest.approx(gradient[index].item(), rel=1e-4)


def visits_on_a_line(sd):
    means = np.random.default_rng(0).uniform(-1, 1, (640, 1)) * [1.0, 2.0, 0.5]
    return Visits(means, np.full_like(means, sd), np.arange(640) // 10)


def test_the_cells_tile_the_box_and_stop_at_the_limit():
    partition = refine(visits_on_a_line(1e-4), 6, 137)
    low, high = partition.lows.min(0), partition.highs.max(0)
    points = np.random.default_rng(1).uniform(low, high, (2000, 1, 3))
    assert len(partition.lows) == 137
    assert (((partition.lows <= points) & (points < partition.highs)).all(-1).sum(1) == 1).all()
    assert np.exp(partition.compose(midpoint(3))[1]).sum() == pytest.approx((high - low).prod())


def test_refinement_stops_once_the_visited_cells_resolve_the_predictions():
    visits = visits_on_a_line(0.05)
    partition = refine(visits, 6, 10_000)
    points = visits.means[:, None]
    visited = ((partition.lows <= points) & (points < partition.highs)).all(-1).any(0)
    ratios = (partition.highs - partition.lows).prod(1) / (6 * 0.05**3)
    assert len(ratios) < 10_000
    assert ratios[visited].min() > 0.5 and ratios[visited].max() <= 1 < ratios.max()


def test_the_rollouts_begin_at_the_target_too_and_scatter_less_with_more_episodes():
    loop = replace(LOOP, task=replace(TASK, horizon=1, start=GaussianStart((-0.5, 0), (0, 0))))
    early, late = (stroud().partition(replace(loop, episodes=n), PARAMETERS, 0)[1] for n in (1, 5))
    assert (early.means[:, 0] > 0.5).mean() == 0.5
    assert late.means[::2, 1].std() == pytest.approx(0.7**4 * early.means[::2, 1].std(), rel=0.15)


def test_mass_that_leaves_the_box_is_reported():
    loop = replace(LOOP, task=replace(TASK, start=GaussianStart((0.6, 0), (0.01, 0.01))))
    objective = stroud(cells=200, perturbation=0).objective(loop, PARAMETERS, 0)
    assert objective.report(PARAMETERS)["lost_mass"] < 0.05
    assert objective.report(POLICY.pack(torch.tensor([0, 0, 1.57]).double()))["lost_mass"] > 0.9


def test_a_coarse_rule_says_so_and_cannot_spoil_a_policy(caplog):
    objective = stroud(cells=2).objective(LOOP, PARAMETERS, 0)
    report, idle = objective.report(PARAMETERS), POLICY.pack(torch.zeros(3).double())
    assert (report["cells"], report["nodes"]) == (2, 256 + 8)
    assert "Do not trust this prediction" in caplog.text
    assert objective.settle(idle, PARAMETERS) is PARAMETERS
    assert "undone" not in caplog.text
    assert objective.settle(PARAMETERS, idle) is PARAMETERS
    assert "undone" in caplog.text


def test_a_model_without_noise_gives_finite_numbers():
    objective = stroud(cells=100).objective(replace(LOOP, dynamics=Hill([0, 0])), PARAMETERS, 0)
    value = objective(parameters := PARAMETERS.clone().requires_grad_())
    assert 0 < value < 15 and torch.autograd.grad(value, parameters)[0].isfinite().all()


def test_a_rule_of_ones_own():
    report = Composed(midpoint, cells=3000).objective(LOOP, PARAMETERS, 0).report(PARAMETERS)
    assert report["predicted_return"] == pytest.approx(report["sampled_return"], rel=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gauss(cells=0), "rule.cells"),
        (lambda: gauss(order=0), "rule.order"),
        (lambda: gauss(cells=10**9), "GB of memory"),
        (lambda: stroud(shrink=2), "rule.shrink"),
        (lambda: stroud(order=3), "unknown setting"),
        (lambda: composed("nowhere:rule"), "cannot import"),
        (lambda: Composed(lambda size: midpoint(size + 1)), "with 2 dimensions"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with trusting(), pytest.raises(InputError, match=message):
        make().check(TASK, POLICY, CPU)
