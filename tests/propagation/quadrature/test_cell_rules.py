import itertools
import math
from functools import partial

import numpy as np
import pytest

from nuqups.errors import InputError
from nuqups.propagation.quadrature.cell_rules import CellRule, gauss_legendre, stroud_cn_3_1

RULES = {"stroud": stroud_cn_3_1} | {
    f"gauss{order}": partial(gauss_legendre, order=order) for order in (1, 2, 3, None)
}


def worst_error(rule, degree):
    size, errors = rule.nodes.shape[1], []
    for axes in itertools.combinations_with_replacement(range(size), degree):
        powers = np.bincount(np.array(axes, dtype=int), minlength=size)
        exact = math.prod(0 if power % 2 else 1 / (power + 1) for power in powers)
        errors.append(abs(rule.weights @ (rule.nodes**powers).prod(1) - exact))
    return max(errors)


@pytest.mark.parametrize("size", range(1, 7))
@pytest.mark.parametrize("name", RULES)
def test_every_rule_has_its_declared_degree_and_no_more(name, size):
    rule = RULES[name](size)
    assert max(worst_error(rule, degree) for degree in range(rule.degree + 1)) < 1e-13
    assert worst_error(rule, rule.degree + 1) > 1e-5
    with pytest.raises(InputError, match=f"has only {rule.degree}"):
        CellRule(rule.nodes, rule.weights, rule.degree + 1)


@pytest.mark.parametrize(("size", "order"), [(1, 100), (2, 40), (14, 2)])
def test_large_gauss_rules_pass_their_own_check(size, order):
    assert len(gauss_legendre(size, order).weights) == order**size


@pytest.mark.parametrize(
    ("nodes", "weights", "message"),
    [
        ([0.0], [1.0], "needs"),
        ([[2.0]], [1.0], "must lie in"),
        ([[math.nan]], [1.0], "must lie in"),
        ([[0.0]], [2.0], "sum to 1"),
        ([[0.0], [0.0]], [2.0, -1.0], "positive"),
    ],
)
def test_a_faulty_rule_is_refused(nodes, weights, message):
    with pytest.raises(InputError, match=message):
        CellRule(nodes, weights, 1)


def test_a_rule_too_large_for_a_cell_is_refused():
    with pytest.raises(InputError, match="in 12 dimensions is past the limit"):
        gauss_legendre(12, 5)
