import io

import numpy as np
import pytest
import torch
from gpytorch.kernels import LinearKernel, MaternKernel, PeriodicKernel, RQKernel, ScaleKernel

from nuqups.agents.pilco import pilco
from nuqups.errors import InputError
from nuqups.models.exact_gp import GaussianProcess, exact_solves
from nuqups.models.gp import GPModel
from nuqups.models.predictor import freeze
from nuqups.policies.controller import make_policy
from nuqups_envs.mountain_car import MountainCar
from tests.systems import task_of, tensor, transitions

TASK = task_of(2, velocities={"x0": "x1"})
KERNELS = [
    MaternKernel(ard_num_dims=3),
    ScaleKernel(RQKernel()),
    LinearKernel() + PeriodicKernel(active_dims=[0]),
]


class Spring(torch.nn.Module):
    def __init__(self, stiffness, gain):
        super().__init__()
        self.constants = torch.nn.Parameter(torch.tensor([stiffness, gain]))

    def forward(self, state, action):
        stiffness, gain = self.constants
        speed = state[:, 1] + 0.1 * (gain * action[:, 0] - stiffness * state[:, 0] ** 3)
        return torch.stack([state[:, 0] + 0.1 * speed, speed], -1)


@torch.no_grad()
def episode(steps=30):
    rng, states, plant = np.random.default_rng(0), [tensor([[0.5, 0.0]])], Spring(4.0, 2.0)
    actions = tensor(rng.uniform(-1, 1, (steps, 1)))
    for action in actions:
        states.append(plant(states[-1], action[None]))
    return torch.cat(states) + tensor(1e-4 * rng.normal(size=(steps + 1, 2))), actions


@pytest.mark.parametrize("kernel", KERNELS)
def test_any_kernel_predicts_as_gpytorch_does(kernel):
    data = transitions(lambda x, u: (2 * x).sin() + u, 40, 2, noise=0.05)
    inputs = torch.cat([data.states, data.actions], -1)
    model = GaussianProcess(inputs[:30], data.changes[:30], kernel).fit()
    mean, variance = freeze(model, inputs[:30], data.changes[:30])(inputs[30:])
    posterior = model.posterior(inputs[30:])
    torch.testing.assert_close(mean, posterior.mean.T, atol=1e-6, rtol=0)
    torch.testing.assert_close(variance, posterior.variance.T, atol=1e-6, rtol=0)


def test_a_priors_parameters_are_fitted_on_a_copy_and_hold_far_from_the_data():
    rough, far = Spring(2.8, 2.6), (tensor([[2.0, 1.0]]), tensor([[0.3]]))
    fitted = GPModel(prior=rough).fit(TASK, [episode()])
    assert fitted.prior.parameters["constants"].tolist() == pytest.approx([4, 2], rel=0.02)
    assert rough.constants.tolist() == pytest.approx([2.8, 2.6])
    torch.testing.assert_close(fitted.mean(*far), Spring(4.0, 2.0)(*far), atol=0.1, rtol=0)


def test_the_gp_mends_a_wrong_prior():
    states, actions = episode()
    fitted = GPModel(prior=lambda x, u: 0.5 * x).fit(TASK, [(states, actions)])
    assert (fitted.mean(states[:-1], actions) - states[1:]).abs().max() < 0.01


def test_a_kernel_and_a_prior_are_stored():
    model, (states, actions) = GPModel(KERNELS[0], Spring(3.0, 3.0)), episode(12)
    fitted, stored = model.fit(TASK, [(states, actions)]), io.BytesIO()
    torch.save(fitted.state_dict(), stored)
    again = model.load(TASK, torch.load(io.BytesIO(stored.getvalue()), weights_only=True), "cpu")
    torch.testing.assert_close(again(states[1:], actions), fitted(states[1:], actions))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (GPModel(MaternKernel(ard_num_dims=2)), "3 inputs"),
        (GPModel(MaternKernel(batch_shape=torch.Size([2]))), "batch_shape"),
        (GPModel(prior=lambda x, u: u), r"\(7, 1\)"),
        (GPModel(prior=lambda x: x), "TypeError"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_by_name(model, cause):
    with pytest.raises(InputError, match=cause):
        model.check(TASK)


def test_pilco_refuses_another_kernel():
    with pytest.raises(InputError, match="MaternKernel"):
        pilco(TASK, make_policy(TASK.space, "linear"), model=GPModel(KERNELS[0]))


@pytest.mark.parametrize("kernel", [MaternKernel(ard_num_dims=3), RQKernel(ard_num_dims=3)])
def test_a_users_kernel_does_not_take_a_sharp_signal_for_noise(kernel):
    car, rng = MountainCar(), np.random.default_rng(0)

    def drive(seed):
        actions = rng.uniform(-4, 4, (6, 1)).repeat(5, 0)
        states = [car.reset(seed=seed)[0], *(car.step(action)[0] for action in actions)]
        return tensor(np.array(states)), tensor(actions)

    for first in range(0, 20, 4):
        *episodes, (states, actions) = map(drive, range(first, first + 4))
        fitted = GPModel(kernel).fit(TASK, episodes)
        assert (fitted.mean(states[:-1], actions) - states[1:])[:, 1].abs().median() < 0.05


@pytest.mark.parametrize("kernel", [None, *KERNELS])
def test_the_closed_form_likelihood_and_its_gradient_are_gpytorchs(kernel):
    data = transitions(lambda x, u: (2 * x).sin() * u, 40, 2)
    inputs, targets = torch.cat([data.states, data.actions], -1), data.changes.T.requires_grad_()
    gp = GaussianProcess(inputs, data.changes, kernel).train()
    with exact_solves():
        theirs = -gp.likelihood(gp(inputs)).log_prob(targets).sum()
    ours, free = gp.surprise(targets), [*gp.parameters(), targets]
    torch.testing.assert_close(ours, theirs)
    slopes = [torch.autograd.grad(value, free) for value in (ours, theirs)]
    torch.testing.assert_close(*slopes, rtol=1e-5, atol=1e-6)
