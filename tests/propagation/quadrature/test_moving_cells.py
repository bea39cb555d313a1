import pytest
import torch

from nuqups.propagation.quadrature.composed import gauss, stroud
from nuqups.search.ascent import value_and_gradient
from tests.systems import linear_gaussian


@pytest.mark.parametrize("size", [3, 4, 6])
@pytest.mark.parametrize("rule", [gauss, stroud])
def test_the_return_moments_and_gradient_match_a_linear_systems(rule, size):
    loop, parameters, exact = linear_gaussian(size, sensor=0.5)
    objective, (total, mean, covariance) = rule().objective(loop, parameters, 0), exact(parameters)
    value, gradient = value_and_gradient(objective, parameters, loop.policy.size)
    wanted = value_and_gradient(lambda p: exact(p)[0], parameters, loop.policy.size)[1]
    assert value.item() == pytest.approx(total.item(), rel=0.02)
    assert (gradient - wanted).norm() < 0.15 * wanted.norm()
    final = objective.distributions(parameters)[-1]
    torch.testing.assert_close(final.mean(), mean, atol=2e-3, rtol=0)
    torch.testing.assert_close(final.covariance(), covariance, atol=1e-3, rtol=0)


def test_the_gradient_equals_finite_differences():
    loop, parameters, _ = linear_gaussian(4)
    objective, move = stroud().objective(loop, parameters, 0), torch.zeros_like(parameters)
    move[0] = 1e-6
    slope = (objective(parameters + move) - objective(parameters - move)) / 2e-6
    gradient = value_and_gradient(objective, parameters, 1)[1]
    assert gradient.item() == pytest.approx(slope.item(), rel=1e-4)
