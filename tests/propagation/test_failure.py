from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from nuqups import ClosedLoop, failure_chance
from nuqups.policies.families import Linear
from tests.systems import Analytic, task_of, tensor

STEPS, DECAY, SD = 12, 0.9, 0.1


def walk(limit):
    """Four states, of which the first is limited from above."""
    start = {"mean": 0, "sd": SD}
    task = task_of(4, horizon=STEPS, start=start, limits={"x0": [-100, limit]})
    policy = Linear(task.space)
    loop = ClosedLoop(task, Analytic(lambda x, _: DECAY * x, [SD] * 4), policy)
    return loop, policy.pack(tensor(np.zeros(policy.size)))


def exact(limit):
    """The density of the paths that are still inside, carried on a fine grid."""
    edges = np.linspace(-2, limit, 2001)
    points = (edges[1:] + edges[:-1]) / 2
    mass, failed = np.diff(norm.cdf(edges, 0, SD)), 0.0
    moves = np.diff(norm.cdf(edges, DECAY * points[:, None], SD))
    for _ in range(STEPS):
        failed += mass @ norm.sf(limit, DECAY * points, SD)
        mass = mass @ moves
    return failed


@pytest.mark.parametrize("limit", [0.3, 0.75, 1.0])
def test_rare_failures_are_resolved(limit):
    found = [failure_chance(*walk(limit), seed=seed) for seed in range(12)]
    assert np.mean(found) == pytest.approx(exact(limit), rel=0.25)
    assert (
        np.median(abs(np.divide(found, exact(limit)) - 1)) < 0.6
    )  # particles would find none at 1e-5


def test_certain_and_impossible_failures():
    loop, parameters = walk(50.0)
    assert failure_chance(loop, parameters) == 0
    runaway = replace(loop, dynamics=Analytic(lambda x, _: 1e200 * (x + 1), [SD] * 4))
    assert failure_chance(runaway, parameters) == pytest.approx(1)
