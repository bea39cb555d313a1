import numpy as np
import pytest
import scipy.stats
import torch

from nuqups.propagation.quadrature.stencil import moment_weights
from nuqups.propagation.quadrature.table import at_nodes
from nuqups.propagation.quadrature.thinning import allot, thinned_columns
from nuqups.propagation.quadrature.transition import propagate
from tests.systems import Analytic, task_of, tensor


@pytest.mark.parametrize("points", [3, 5])
def test_stencils_have_the_gaussians_moments(points):
    rng = np.random.default_rng(0)
    for offset, sd in rng.uniform([-0.5, 0.01], [0.5, 1], (10, 2)):
        weights = moment_weights(tensor(offset), tensor(sd**2), points).numpy()
        for power in range(points):
            moment = weights @ (np.arange(points) - points // 2) ** power
            assert moment == pytest.approx(scipy.stats.norm(offset, sd).moment(power), abs=1e-9)


def test_products_and_gradients_equal_the_dense_ones():
    rng = np.random.default_rng(0)
    dense = tensor(rng.random((9, 9)) * (rng.random((9, 9)) < 0.4))
    pattern = dense.T.nonzero()
    offsets = torch.searchsorted(pattern[:, 0].contiguous(), torch.arange(10))
    values, start, timing = dense.T[dense.T != 0], tensor(rng.random(9)), tensor(rng.random((2, 5)))

    def tallies(values, start):
        return propagate(offsets, pattern[:, 1].contiguous(), values, start, timing)[0]

    powers = torch.stack([dense.matrix_power(step) @ start for step in range(5)])
    torch.testing.assert_close(tallies(values, start), timing @ powers)
    assert torch.autograd.gradcheck(tallies, (values.requires_grad_(), start.requires_grad_()))


def test_thinning_keeps_every_expected_mass_and_the_budget():
    mass = tensor(np.random.default_rng(0).random(200) ** 8)
    draws = [allot(mass, 20, level) for level in tensor((np.arange(2000) + 0.5) / 2000)]
    assert all(counts.sum() == 20 for counts, _ in draws)
    torch.testing.assert_close(torch.stack([m for _, m in draws]).mean(0), mass, atol=1e-3, rtol=0)


def test_a_thinned_column_is_its_correlated_gaussian_on_whole_numbers():
    mean, sd = tensor([[0.3, -40.2, 7.7]]), tensor([[2.0, 11.0, 0.9]])
    whiten = tensor([[1, 0, 0], [3, 1, 0], [-1, 0.5, 2]])
    levels = tensor(np.random.default_rng(0).random((100_001, 3)))
    entries = thinned_columns(tensor([1.0]), mean, sd, whiten, levels)
    centred = entries.places - mean
    assert len(entries.masses) <= 27 and torch.equal(entries.places, entries.places.round())
    torch.testing.assert_close(entries.masses @ centred, 0 * mean[0], atol=5e-3, rtol=0)
    covariance = (whiten * sd) @ (whiten * sd).T
    torch.testing.assert_close(
        (centred.T * entries.masses) @ centred, covariance, atol=0.02, rtol=1e-3
    )


@pytest.mark.parametrize("frequency", [0.5, 3.0, 40.0])
def test_tables_are_exact_enough_or_not_used(frequency):
    dynamics = Analytic(lambda x, u: x + (frequency * u + x).sin(), [0.01])
    nodes, actions = (tensor(np.random.default_rng(k).uniform(-1, 1, (500, 1))) for k in (0, 1))
    mean, variance = at_nodes(dynamics, task_of(1).space, nodes)(actions)
    torch.testing.assert_close((mean, variance), dynamics(nodes, actions), atol=5e-5, rtol=0)
