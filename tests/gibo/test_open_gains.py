"""Gains of a `parameters` task that have no range."""

import numpy as np
import pytest
from scipy.optimize import Bounds

import gibo
import nuqups


@pytest.mark.parametrize("noise", [0, 0.01])
def test_flat_scores_leave_gains_their_sign_and_a_modest_size(tmp_path, noise):
    parameters = {"kp": {"start": 2}, "ki": {"start": 0.1, "low": 0}, "kd": {"start": -30}}
    task, run = tmp_path / "gains.yaml", tmp_path / "run"
    task.write_text(f"parameters: {parameters}")
    nuqups.init(run, f"task={task}")
    rng, ratios = np.random.default_rng(0), []
    for _ in range(10):
        asked = nuqups.ask(run).parameters
        ratios.append([asked[name] / one["start"] for name, one in parameters.items()])
        nuqups.tell(run, total_reward=-1 + noise * rng.normal())
    assert np.min(ratios) > 0
    assert (ratios[1:] <= 4 * np.maximum.accumulate(ratios)[:-1]).all()


def test_a_negative_gain_crosses_decades_on_a_log_scale():
    def cost(x):
        return np.square(np.log10(x / [-100, 0.01])).sum()

    result = gibo.minimize(cost, [-0.1, 3], 40, Bounds([-50, 0], [0, np.inf]), log=True)
    np.testing.assert_allclose(result.x, [-50, 0.01], rtol=0.05)
    result.optimizer.tell([0, 0], 99)
    with pytest.raises(ValueError, match="must be negative"):
        result.optimizer.tell([1, 1], 99)
