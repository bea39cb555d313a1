"""Parts that see only the present, on a heater whose effect comes late."""

import numpy as np
import pytest
import torch

import nuqups

TASK = {
    "observations": ["temp"],
    "actions": ["power"],
    "low": [0],
    "high": [100],
    "horizon": 60,
    "start": {"mean": 20, "sd": 0.3},
    "target": {"temp": 40},
    "widths": {"temp": 3},
}


def heated(law, steps, lag=0.2):
    element, temps, powers = 0.0, [20.0], []
    for step in range(steps):
        powers.append(law(temps[-1], step))
        element += lag * (powers[-1] - element)
        temps.append(temps[-1] + 0.04 * element - 0.05 * (temps[-1] - 20))
    return np.array(temps)[:, None], np.array(powers)[:, None]


def learned(folder, lag=0.2, **parts):
    rng = np.random.default_rng(0)
    levels = rng.uniform(0, 70, 30)
    temps, powers = heated(lambda temp, step: levels[step // 6], 150, lag)
    nuqups.init(folder, "agent.effort=0.2", task=TASK, **parts)
    log = {"observations": temps + rng.normal(0, 0.05, temps.shape), "actions": powers}
    objects = {name: part for name, part in parts.items() if not isinstance(part, str)}
    return nuqups.tell(folder, log, **objects)[-1]


def test_a_torch_policy_learns_from_a_model_with_memory(tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    assert "memory" in learned(tmp_path, policy=module)["model"]
    policy = nuqups.load_policy(tmp_path)
    temps, powers = heated(lambda temp, step: policy([temp])[0], 60)
    assert abs(temps[-10:] - 40).max() < 1.5
    module.load_state_dict(policy.state_dict())
    own = 50 + 50 * module.double()(torch.tensor(temps[:-1])).tanh().detach()
    np.testing.assert_allclose(own, powers, atol=1e-2)
    assert all(path.is_file() for path in nuqups.export(tmp_path))


@pytest.mark.parametrize("parts", [{"model": "gp"}, {"rule": "gauss"}])
@pytest.mark.parametrize(("lag", "warned"), [(0.2, True), (1.0, False)])
def test_a_model_that_misses_a_lag_says_so(parts, lag, warned, tmp_path, caplog):
    learned(tmp_path, lag, **parts)
    assert ("its model has no memory" in caplog.text) == warned
