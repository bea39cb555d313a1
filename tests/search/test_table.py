import json
import math
import subprocess

import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator

import nuqups
from nuqups.exports.c_header import c_header
from nuqups.exports.onnx_model import onnx_model
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.table import Table
from nuqups.problem.space import Space
from nuqups.propagation.quadrature.whole_space import WholeSpace
from nuqups.search.value_iteration import MIN_COUNT, apportion
from nuqups_envs.cart_pole import CartPole
from tests.report.test_export import compiled, in_onnx

SPACE = Space(["x", "theta", "v"], ["u", "w"], [0, -2], [5, 1], angles=["theta"])
COUNTS, PERIODIC = (5, 7, 4), (False, True, False)


def lattice():
    low, high = torch.tensor([[-1.0, 0, -2], [2, 0, 1]], dtype=torch.float64)
    return WholeSpace.over(low, high, COUNTS, PERIODIC)


def table(tube=0.0, tightness=1e6):
    rng, grid = np.random.default_rng(0), lattice()
    policy = Table(SPACE, units=3, counts=COUNTS, periodic=PERIODIC)
    entries = torch.tensor(rng.integers(-1, 2, (len(grid), 2)), dtype=torch.float64)
    parts = policy.local.unpack(policy.local.pack(rng.normal(0, 0.5, policy.size)))
    parts |= {
        "ellipsoid": tightness * np.tril(np.ones((3, 3))),
        "target": np.array([0.3, 3.0, 0.0]),
        "held": np.array([1.0, 0.5]),
        "tube": np.array([tube]),
        "low": grid.low.numpy(),
        "spacing": grid.spacing.numpy(),
        "words": policy.packed(entries).numpy(),
    }
    return Controller(policy, policy.join(parts)), entries.numpy().reshape(*COUNTS, 2)


def test_a_column_keeps_its_mass_and_mean_and_wraps_round_an_angle():
    grid, generator = lattice(), torch.Generator().manual_seed(0)
    inside = grid.low + grid.spacing * (torch.tensor(COUNTS) - 1) * torch.rand(
        99, 3, generator=generator
    )
    turned = inside + torch.tensor([0, -2 * math.tau, 0], dtype=torch.float64)
    numbers, weights = grid.rows(turned, torch.ones(99))
    assert (weights >= 0).all() and (numbers.diff() > 0).all()
    phi = grid.matrix(numbers, weights)
    assert phi @ torch.ones(len(grid)) == pytest.approx(1, abs=1e-6)
    assert phi @ grid.nodes.float() == pytest.approx(inside.numpy(), abs=1e-5)
    seam = torch.tensor([[0, math.pi, 0]], dtype=torch.float64)  # midway between the two ends
    assert grid.interpolate(grid.nodes[:, 1], seam).item() == pytest.approx(0, abs=1e-12)


def test_nodes_are_apportioned_within_the_budget():
    counts = apportion([1e-9, 1, 2, 4], 100_000)
    assert counts[0] == MIN_COUNT and 90_000 < math.prod(counts) <= 100_000
    assert counts[3] / counts[1] == pytest.approx(4, rel=0.1)


def test_the_table_interpolates_as_scipy_does():
    (policy, entries), grid = table(), lattice()
    ticks = [
        grid.low[i].item() + grid.spacing[i].item() * np.arange(n + PERIODIC[i])
        for i, n in enumerate(COUNTS)
    ]
    oracle = RegularGridInterpolator(ticks, np.concatenate([entries, entries[:, :1]], 1))
    states = np.random.default_rng(1).normal(0, 3, (300, 3))
    gaps = states - [0.3, 3, 0]
    gaps[:, 1] = ticks[1][0] + (gaps[:, 1] - ticks[1][0]) % math.tau
    level = oracle(gaps.clip([t[0] for t in ticks], [t[-1] for t in ticks]))
    expected = np.where(level > 0, [1, 0.5] + level * [4, 0.5], [1, 0.5] + level * [1, 2.5])
    assert policy(states) == pytest.approx(expected, abs=1e-9)
    both = torch.tensor(np.stack([0 * policy.parameters + 1, policy.parameters]))
    batched = policy.policy(both, torch.tensor(states).expand(2, -1, -1))
    assert batched[1].numpy() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("gates", [(0.0, 0.5), (1.0, 1e6)])
def test_the_table_hands_over_alike_in_python_c_and_onnx(gates, tmp_path):
    policy = Controller.from_dict(json.loads(json.dumps(table(*gates)[0].to_dict())))
    states = np.random.default_rng(2).normal(0, 2, (400, 3))
    local = policy.policy.local(policy.parameters[: policy.policy.local.length], states)
    assert 0.02 < (policy(states) == local).all(-1).mean() < 0.9
    inputs = np.concatenate([states, 1e30 * states, [[0, np.nan, 0]]])
    header = c_header(policy)
    for actions, tolerance in (
        (compiled(header, tmp_path)(inputs, 2)[0], 1e-10),
        (compiled(header, tmp_path, np.float32)(inputs, 2)[0], 1e-4),
        (in_onnx(onnx_model(policy), inputs), 1e-4),
    ):
        assert actions[:400] == pytest.approx(policy(states), abs=tolerance)
        assert (actions >= SPACE.low).all() and (actions <= SPACE.high).all()


def test_a_table_cannot_be_chosen_by_name():
    with pytest.raises(nuqups.InputError, match="the search makes it"):
        make_policy(SPACE, "table")


def test_one_episode_gives_a_cart_pole_controller_for_every_start_within_64_kb(tmp_path):
    result = nuqups.train(
        task="cart_pole_anywhere",
        episodes=1,
        eval_episodes=20,
        run_dir=tmp_path / "run",
        quiet=True,
    )
    assert result.policy.policy.kind == "table" and result.metrics[-1]["eval_success"] >= 0.95
    compiled(c_header(result.policy), tmp_path, np.float32, options=["-Os"])
    sizes = subprocess.check_output(["size", tmp_path / "act.o"], text=True)
    assert int(sizes.splitlines()[1].split()[3]) < 64_000


def test_a_proven_swing_up_finds_its_way_back_after_a_knock(tmp_path):
    policy = nuqups.train(
        task="cart_pole", episodes=2, eval_episodes=0, run_dir=tmp_path / "run", quiet=True
    ).policy
    env, held = CartPole(), []
    for seed, spin in enumerate(np.linspace(-10, 10, 10)):
        seen, _ = env.reset(seed=seed, options={"state": [0, 0, 0.5 * spin, spin]})
        for _ in range(100):
            seen = env.step(policy(seen))[0]
        held.append(env.steps_held >= 20)
    assert policy.policy.kind == "table" and sum(held) >= 9
