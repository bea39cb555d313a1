import numpy as np
import pytest
import scipy.stats
import torch

from nuqups.propagation.quadrature.stencil import moment_weights
from nuqups.propagation.quadrature.table import EVERY, at_nodes
from nuqups.propagation.quadrature.transition import Transition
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
    targets = torch.tensor(np.sort([rng.permutation(9)[:4] for _ in range(9)]))
    values, start, timing, gains = (tensor(rng.random(n)) for n in ((9, 4), 9, (2, 5), (2, 9)))
    phi = Transition(start, 4, 4)
    phi.targets[:], phi.values[:] = targets, values
    dense = tensor(np.zeros((9, 9))).scatter(1, targets, values.requires_grad_()).T
    masses = torch.stack([dense.matrix_power(step) @ start for step in range(5)])
    (slopes,) = torch.autograd.grad((timing @ masses * gains).sum(), values)

    torch.testing.assert_close(phi.push(), masses)
    phi.pull(timing, gains)
    torch.testing.assert_close(phi.slopes(torch.tensor([1, 2, 7])), slopes[[1, 2, 7]])
    phi.masses[1:] = 0
    phi._push_by_rows()  # as on a GPU
    torch.testing.assert_close(phi.masses, masses)


@pytest.mark.parametrize("frequency", [0.5, 3.0, 40.0])
def test_tables_are_exact_enough_or_not_used(frequency):
    dynamics = Analytic(lambda x, u: x + (frequency * u + x).sin(), [0.01])
    nodes, actions = (tensor(np.random.default_rng(k).uniform(-1, 1, (500, 1))) for k in (0, 1))
    mean, variance = at_nodes(dynamics, task_of(1).space, nodes)(EVERY, actions)
    torch.testing.assert_close((mean, variance), dynamics(nodes, actions), atol=5e-5, rtol=0)
