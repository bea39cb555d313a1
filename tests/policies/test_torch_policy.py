import copy
import json
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import nuqups
from nuqups.errors import InputError
from nuqups.exports.c_header import c_header
from nuqups.exports.onnx_model import onnx_model
from nuqups.policies.controller import Controller, make_policy
from nuqups.problem.space import Space
from tests.report.test_export import compiled, in_onnx

SPACE = Space(["a", "b", "c"], ["u", "v"], [0, -2], [5, 1], angles=["b"])


class Custom(nn.Module):
    def __init__(self, law):
        super().__init__()
        self.law, self.layer, self.gain = law, nn.Linear(3, 2), nn.Parameter(torch.tensor(0.7))
        self.register_buffer("goal", torch.tensor([0.5, 0.0, -1.0]))

    def forward(self, state):
        return self.law(self, state)


def written_in_place(self, x):
    y = torch.zeros(len(x), 3)
    y[:, 0], y[:, 1:] = x[:, 1].sin(), x[:, [2, 0]]
    y[..., 2] += self.gain
    return self.layer(y)


def mixed(self, x):
    a, b, c = x.float().unbind(-1)
    energy = torch.einsum("bi,bi->b", x, x - self.goal)
    angle = torch.atan2(a, c) + (b + 3) % 6 + a.sign() * x.norm(dim=-1) + (c >= 0).float()
    choice = torch.where((a > 0) & ~(b < 0), energy.clamp(max=2), x.std(-1))
    return (
        self.gain * torch.stack([angle, choice], -1).cos() + self.layer(x.flip(-1)).chunk(2, 1)[0]
    )


def elementary(self, x):
    y = x.abs() + 1
    functions = [y.log10(), y.log2(), x.asinh(), y.acosh(), (x / y).atanh(), x.erf(), x.expm1()]
    functions += [x.exp2(), x.erfc(), x.hypot(y), y.copysign(x), torch.addmm(x, x, torch.eye(3))]
    steps = [
        x.round(decimals=1),
        x.ceil(),
        x.trunc(),
        x.fmod(0.7),
        x // 0.3,
        (x > 0).logical_or(x < -1) * x,
    ]
    rows = [x.prod(-1), x.max(-1).values, x.min(1)[0], x.logsumexp(-1), (x > 1).any(-1) * x[:, 0]]
    return 0.1 * self.layer(sum(functions + steps) + self.gain * sum(rows)[:, None])


def two_layers(*middle):
    return lambda: nn.Sequential(nn.Linear(3, 6), *copy.deepcopy(middle), nn.Linear(6, 2))


ACTIVATIONS = "Tanh ReLU ReLU6 LeakyReLU PReLU ELU SELU GELU SiLU Mish Sigmoid Softplus Softsign"
MODULES = {
    **{name: two_layers(getattr(nn, name)()) for name in ACTIVATIONS.split()},
    "norms": two_layers(nn.LayerNorm(6), nn.Dropout(), nn.ReLU(inplace=True), nn.RMSNorm(6)),
    "batch norm": two_layers(nn.BatchNorm1d(6), nn.Softmax(-1)),
    "convolution": two_layers(nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 1, 3, padding=1), nn.Flatten()),
    "groups": two_layers(
        nn.GroupNorm(2, 6),
        nn.Unflatten(1, (2, 3)),
        nn.InstanceNorm1d(2),
        nn.LocalResponseNorm(2),
        nn.Flatten(),
    ),
    "elementary": lambda: Custom(elementary),
    "double": lambda: nn.Linear(3, 2, bias=False).double(),
    "in place": lambda: Custom(written_in_place),
    "mixed": lambda: Custom(mixed),
}


def made(name):
    torch.manual_seed(0)
    module = MODULES[name]()
    return module, make_policy(SPACE, module)


def by_module(module, states):
    given = torch.tensor(states).to(next(module.parameters()))
    return SPACE.action(module.eval()(given).detach().double().tanh()).numpy()


@pytest.mark.parametrize("name", MODULES)
def test_a_module_acts_the_same_batched_stored_and_exported(name, tmp_path):
    (module, policy), rng = made(name), np.random.default_rng(0)
    states = rng.normal(size=(40, 3))
    as_given = Controller(policy, policy.pack(np.array(policy.initial)))
    np.testing.assert_allclose(as_given(states), by_module(module, states), atol=1e-5)

    candidates = policy.random(torch.tensor(2 * states + 1), 3, rng)
    batched = policy(candidates, torch.tensor(states))
    stored = json.dumps(Controller(policy, candidates[1].numpy()).to_dict())
    controller = pickle.loads(pickle.dumps(Controller.from_dict(json.loads(stored))))
    actions = controller(states)
    np.testing.assert_allclose(actions, batched[1], atol=1e-12)
    np.testing.assert_allclose(actions[0], controller(states[0]), atol=1e-12)
    module.load_state_dict(controller.state_dict(), strict=False)
    np.testing.assert_allclose(actions, by_module(module, states), atol=1e-4)
    np.testing.assert_allclose(in_onnx(onnx_model(controller), states), actions, atol=1e-4)
    in_c, _ = compiled(c_header(controller), tmp_path)(states, 2)
    np.testing.assert_allclose(in_c, actions, atol=1e-11)


@pytest.mark.parametrize("name", ["Tanh", "ReLU"])
def test_it_imitates_in_any_units_and_leaves_the_module_alone(name):
    (module, policy), rng = made(name), np.random.default_rng(0)
    before = copy.deepcopy(module.state_dict())
    unit = torch.tensor(rng.uniform(-1, 1, (300, 3)))
    states, drives = 300 + unit * torch.tensor([100, 1, 0.01]), unit[:, :2] - 0.5 * unit[:, 1:]
    [found] = policy.imitate(policy.start(states, rng), states, drives[None])
    assert (SPACE.unit_action(policy(found, states)) - drives.tanh()).abs().mean() < 0.04
    assert module.training and all(before[k].equal(v) for k, v in module.state_dict().items())


def test_the_zero_policy_rests():
    _, policy = made("mixed")
    actions = Controller(policy, policy.resting(np.array([1, 0.5])))(np.eye(3))
    np.testing.assert_allclose(actions, [[1, 0.5]] * 3)


def test_an_angle_from_a_sine_and_cosine_does_not_wind_on():
    space = Space(["s", "c"], ["u"], [-1], [1], sine_cosine={"t": ["s", "c"]})
    policy = make_policy(space, nn.Linear(1, 1))
    parameters = policy.pack(np.array([0.1, 0]))
    assert policy(parameters, np.array([2 * np.pi + 1])) == pytest.approx(np.tanh(0.1))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Linear(2, 2), r"states \['a', 'b', 'c'\].*shapes cannot be multiplied"),
        (nn.Linear(3, 1), r"shape \(7, 1\)"),
        (nn.Tanh(), "0 trainable weights"),
        (Custom(lambda m, x: (m.layer(x), x)), "gave a tuple"),
        (Custom(lambda m, x: m.layer(x if x.sum() > 1e9 else -x)), "torch.where"),
        (Custom(lambda m, x: m.layer(x - x.mean(0))), "each row"),
        (Custom(lambda m, x: m.layer(x + torch.randn(3))), "random"),
        (Custom(lambda m, x: m.layer(torch.tensor(np.sin(x.numpy())))), "torch alone"),
        (Custom(lambda m, x: m.layer(x.lgamma())), "lgamma"),
    ],
)
def test_a_module_that_cannot_be_a_policy_is_refused_with_its_cause(module, message):
    with pytest.raises(InputError, match=message):
        make_policy(SPACE, module)


def test_an_operator_without_an_export_is_refused_by_name():
    policy = make_policy(SPACE, Custom(lambda m, x: m.layer(x.sort().values)))
    with pytest.raises(InputError, match="'sort'"):
        c_header(Controller(policy, policy.resting(np.zeros(2))))


@pytest.mark.parametrize("operator", ["from_file.default", "add.out", "add.__class__", "exec"])
def test_a_stored_policy_can_name_only_pure_operators(operator):
    _, policy = made("Tanh")
    stored = Controller(policy, policy.resting(np.zeros(2))).to_dict()
    stored["policy"]["steps"][0][0] = operator
    with pytest.raises(InputError, match="not one that nuqups can store"):
        Controller.from_dict(stored)


def test_a_rig_gets_a_torch_policy_as_a_trial_or_a_refusal_at_once(tmp_path):
    class Sorted(nn.Linear):
        def forward(self, state):
            return super().forward(state.sort().values)

    with pytest.raises(InputError, match="'sort'"):
        nuqups.init(tmp_path / "sorted", task="mountain_car", policy=Sorted(2, 1))
    module = nn.Linear(2, 1)
    rig = nuqups.init(tmp_path / "rig", "agent.effort=0.1", task="mountain_car", policy=module)
    first, states, actions = nuqups.ask(rig), [np.zeros(2)], []
    for step in range(30):
        actions.append(first(states[-1], step))
        states.append(states[-1] + 0.1 * np.array([states[-1][1], actions[-1][0] - states[-1][0]]))
    nuqups.tell(rig, {"observations": states, "actions": actions}, policy=module)
    trial = nuqups.load_trial(nuqups.ask(rig).folder)
    seen = np.array(states)
    in_c, _ = compiled((trial.folder / "policy.h").read_text(), tmp_path)(seen, 1)
    assert trial.policy(seen).std() > 0 and in_c == pytest.approx(trial.policy(seen))
