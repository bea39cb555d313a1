from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from nuqups import ClosedLoop, InputError, failure_chance
from nuqups.policies.families import Linear
from nuqups.problem.window import Window
from nuqups.propagation.particles import ParticleObjective
from tests.systems import Analytic, task_of, tensor

STEPS, DECAY, SD, SENSOR = 12, 0.9, 0.1, 0.2


def walk(limit, gain=0.0, bias=0.0):
    """Four states. The first takes the action, and is limited from above."""
    start, limits = {"mean": 0, "sd": SD}, {"x0": [-100, limit]}
    task = task_of(4, limit=10.0, horizon=STEPS, start=start, limits=limits)
    policy, first = Linear(task.space, squash="clip"), tensor([1, 0, 0, 0])
    dynamics = Analytic(lambda x, u: DECAY * x + u * first / 10, [SD] * 4, [SENSOR] * 4)
    return ClosedLoop(task, dynamics, policy), policy.pack(tensor([gain, 0, 0, 0, bias]))


def exact(limit, gain=0.0, bias=0.0):
    """The density of the paths that are still inside, carried on a fine grid."""
    edges, sd = np.linspace(-2, limit, 1001), np.hypot(SD, gain * SENSOR)
    means = (DECAY + gain) * (edges[1:] + edges[:-1]) / 2 + bias
    first = norm(bias, np.hypot((DECAY + gain) * SD, sd))
    mass, failed = np.diff(first.cdf(edges)), first.sf(limit)
    moves = np.diff(norm.cdf(edges, means[:, None], sd))
    for _ in range(STEPS - 1):
        failed += mass @ norm.sf(limit, means, sd)
        mass = mass @ moves
    return failed


@pytest.mark.parametrize("case", [(0.1,), (0.3,), (0.75,), (1.0,), (0.6, -0.4), (0.85, -0.4)])
def test_rare_failures_are_resolved(case):
    ratios = np.divide([failure_chance(*walk(*case), seed=s) for s in range(16)], exact(*case))
    assert ratios.mean() == pytest.approx(1, abs=0.15)
    assert ratios.std() < 0.3  # as many particles would find none at 1e-5


def test_a_copied_reading_keeps_its_error():
    loop, _ = walk(0.7)
    window = Window(loop.task.space, changes=1, actions=1)
    policy = Linear(window.space, squash="clip")
    loop, weights = replace(loop, policy=policy, window=window), np.zeros(policy.size)
    weights[[0, 4]] = -0.8, 0.7  # on the first state and its last change
    parameters = policy.pack(tensor(weights))
    furthest = ParticleObjective(loop, 32768, 0).paths(parameters).states[1:, :, 0].amax(0)
    found = np.mean([failure_chance(loop, parameters, seed=seed) for seed in range(12)])
    assert found == pytest.approx((furthest > 0.7).double().mean().item(), rel=0.2) and found > 0


def test_a_failure_that_no_slope_shows_is_still_found():
    loop, parameters = walk(5.0)
    trap = Analytic(lambda x, _: DECAY * x + 10.0 * (x[..., 1:2] > 0.7), [SD] * 4)
    found = [failure_chance(replace(loop, dynamics=trap), parameters, seed=s) for s in range(32)]
    # x1 walks as x0 does, but must pass a step earlier.
    assert np.mean(found) == pytest.approx(0.85 * exact(0.7), rel=0.3)


def test_certain_and_impossible_failures():
    loop, parameters = walk(50.0)
    assert failure_chance(loop, parameters) == 0
    runaway = replace(loop, dynamics=Analytic(lambda x, _: 1e200 * (x + 1), [SD] * 4))
    assert failure_chance(runaway, parameters) == pytest.approx(1)
    with pytest.raises(InputError, match="nodes"):
        failure_chance(loop, parameters, nodes=1)
