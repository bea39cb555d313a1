import json
import math

import numpy as np
import pytest
import torch

from nuqups.errors import InputError
from nuqups.exports.c_header import c_header
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.linear import Linear
from nuqups.policies.squashes import SQUASHES
from nuqups.problem.space import Space
from tests.systems import tensor

KINDS = ["linear", "linear_sum", "rbf", "local_linear", "mlp"]
SPACE = Space(["a", "b", "c"], ["u", "v"], [0, -2], [5, 1], angles=["b"])
LINE = Space(["x"], ["u"], [-2], [2])


def drawn(policy, seed=0):
    return policy.pack(np.random.default_rng(seed).normal(size=policy.size), 0.2, 1.5)


@pytest.mark.parametrize("squash", SQUASHES)
@pytest.mark.parametrize("kind", KINDS)
def test_actions_stay_inside_lopsided_limits(kind, squash):
    policy = make_policy(SPACE, kind, squash=squash)
    sizes = np.logspace(-3, 6, 200)[:, None]
    actions = Controller(policy, drawn(policy))(
        np.random.default_rng(1).normal(size=(200, 3)) * sizes
    )
    assert ((actions >= SPACE.low) & (actions <= SPACE.high)).all()
    assert (actions.std(0) > 0.01).all()


@pytest.mark.parametrize("kind", KINDS)
def test_batched_torch_equals_single_numpy_after_json(kind):
    policy = make_policy(SPACE, kind)
    parameters = np.stack([drawn(policy, seed) for seed in range(3)])
    states = np.random.default_rng(0).normal(size=(3, 5, 3))
    batched = policy(tensor(parameters), tensor(states)).numpy()
    for row, own, expected in zip(parameters, states, batched, strict=True):
        stored = Controller.from_dict(json.loads(json.dumps(Controller(policy, row).to_dict())))
        np.testing.assert_allclose([stored(state) for state in own], expected, atol=1e-12)


def bump(x, centre):
    return math.exp(-0.5 * ((x - centre) / 0.5) ** 2)


@pytest.mark.parametrize(
    ("kind", "options", "weights", "expected"),
    [
        ("linear", {}, [3, 1], lambda x: math.tanh(3 * x + 1)),
        (
            "linear",
            {"squash": "sine98"},
            [1, 0],
            lambda x: 9 / 8 * math.sin(x) + math.sin(3 * x) / 8,
        ),
        (
            "linear_sum",
            {"units": 2, "squash": "sine"},
            [0, math.log(3), 1, 2, 0, 1],
            lambda x: (math.sin(x) + 3 * math.sin(2 * x + 1)) / 4,
        ),
        (
            "rbf",
            {"units": 2},
            [0, 1, math.log(0.5), 2, -1, 0],
            lambda x: math.tanh(2 * bump(x, 0) - bump(x, 1)),
        ),
        (
            "local_linear",
            {"units": 2},
            [0, 1, math.log(0.5), 2, 0, 0, 1, 0],
            lambda x: math.tanh((bump(x, 0) * 2 * x + bump(x, 1)) / (bump(x, 0) + bump(x, 1))),
        ),
    ],
)
def test_each_family_is_its_formula(kind, options, weights, expected):
    policy = make_policy(LINE, kind, **options)
    controller = Controller(policy, policy.pack(np.array(weights, float), shift=1.0, scale=2.0))
    for x in (-0.7, 0.4, 2.0):
        assert controller([x]) == pytest.approx([2 * expected((x - 1) / 2)])


def test_a_sine_and_cosine_become_their_angle():
    space = Space(
        ["c", "s", "w", "z"], ["u"], [-1], [1], sine_cosine={"t": ["s", "c"]}, ignore=["z"]
    )
    observation = torch.tensor([math.cos(-2.5), math.sin(-2.5), 7, 9])
    assert space.states == ["w", "t"] and space.state(observation).tolist() == pytest.approx(
        [7, -2.5]
    )


def test_an_observation_of_another_length_is_refused():
    policy = make_policy(SPACE, "linear")
    with pytest.raises(InputError):
        Controller(policy, drawn(policy))([1, 2])


def test_a_subclass_is_refused_by_name_and_never_taken_for_its_parent():
    class Cubic(Linear):
        def basis(self, parts, features):
            return features**3

    controller = Controller(Cubic(LINE), drawn(Cubic(LINE)))
    for store in (Controller.to_dict, c_header):
        with pytest.raises(InputError, match="Cubic"):
            store(controller)
