import numpy as np
import pytest
import torch

from nuqups.agents.model_based.incumbent import Incumbent, Tried
from nuqups.closed_loop import ClosedLoop
from nuqups.policies.base import Route
from nuqups.policies.controller import Controller, make_policy
from nuqups.problem.episode import Episode
from nuqups.problem.window import Window
from nuqups.problem.windowed import rate_limited
from nuqups.propagation.particles import ParticleObjective, Particles
from nuqups.search.designers.scheduling import scheduled_policy
from nuqups.search.equilibrium import find_equilibrium
from nuqups.search.improve import Search
from nuqups.search.linearisation import spectral_radius
from nuqups.search.problem import Problem
from tests.systems import Analytic, task_of, tensor

RNG = np.random.default_rng
LEAKY = Analytic(lambda x, u: 0.9 * x + 0.1 * u, [1e-3])


def swing(x, u):
    spin = x[..., 1] + 0.1 * (8 * x[..., 0].sin() + 4 * u[..., 0])
    return torch.stack([x[..., 0] + 0.1 * spin, spin], -1)


def test_a_local_linear_policy_keeps_its_route_and_the_law_at_its_end():
    policy = make_policy(task_of(2, angles=["x0"]).space, "local_linear")
    times = np.linspace(1, 0, 25)
    states, drives = tensor(np.c_[3 * times, np.sin(3 * times)]), tensor(np.sin(5 * times))[:, None]
    route = Route(states, drives, tensor([[[-2.0, -0.5]]] * 25))
    for parameters in policy.track(route, RNG(0)):
        assert (policy(parameters, states) - drives.tanh()).abs().max() < 0.02
        beyond = policy(parameters, tensor([-0.05 + 2 * np.pi, -0.05]))
        assert beyond.item() == pytest.approx(np.tanh(0.125), abs=2e-3)


def test_the_target_is_the_best_state_that_can_be_held():
    # The reward likes 0.8 rad, but the motor holds no more than asin(tanh(2) / 2) = 0.5.
    def reward(x, u):
        return (x[..., 0] - 0.8).cos() + 0.05 * x[..., 1].tanh()

    task = task_of(2, angles=["x0"], reward=reward, start={"mean": [3.1, 0], "sd": 0.01})
    loop = ClosedLoop(task, Analytic(swing, [1e-4] * 2), make_policy(task.space, "linear"))
    found = find_equilibrium(
        loop, tensor(RNG(0).normal([3, 0], 1, (40, 2))), tensor([1, 2]), RNG(0)
    )
    assert found.state[0].sin() == pytest.approx(0.5, abs=0.04) and found.state[0].cos() > 0
    assert abs(found.state[1]) < 0.05


def test_a_rate_limit_does_not_move_the_equilibrium():
    task = task_of(1, low=[0], high=[100], target={"x0": 25}, max_change={"u0": 8})
    window = rate_limited(task)
    loop = ClosedLoop(task, LEAKY, make_policy(window.space, "linear"), window=window)
    found = find_equilibrium(loop, tensor([[0.0, 0.0]]), tensor([10, 50]), RNG(0))
    assert found.state.tolist() == pytest.approx([25, 25], abs=0.1)
    assert task.space.action(found.drive.tanh()).item() == pytest.approx(25, abs=0.1)


def test_the_spectral_radius_is_the_closed_loops():
    policy = make_policy(task_of(1).space, "linear", squash="clip")
    parameters = policy.pack(tensor([[-4.0, 0.0], [3.0, 0.0]]))
    origin = tensor([0.0])
    radii = spectral_radius(
        ClosedLoop(task_of(1), LEAKY, policy), parameters, origin, tensor([1.0])
    )
    assert radii.tolist() == pytest.approx([0.5, 1.2])


def test_a_set_point_policy_has_no_steady_error_and_does_not_wind_up():
    task = task_of(1, horizon=40, setpoints={"x0": [-0.4, 0.4]}, widths={"x0": 0.1})
    policy = scheduled_policy(task, Window(task.space))
    window = policy.window
    loop = ClosedLoop(task, LEAKY, policy, window=window)
    seen, idle = tensor(RNG(0).normal(0, 0.3, (30, loop.size))), tensor(policy.resting(np.zeros(1)))
    best, _ = Search(effort=0.4).improve(loop, idle, seen, Particles(), RNG(0))
    controller, state = Controller(policy, best.numpy(), [0.0], window, task.commands), np.zeros(1)
    for load, steps in [(-0.9, 300), (0.3, 40)]:  # the first load is more than it can bear
        for _ in range(steps):
            state = 0.9 * state + 0.1 * (controller(state, setpoint={"x0": 0.3}) + load)
    assert state == pytest.approx([0.3], abs=1e-3)


def test_a_copied_reading_keeps_its_sensor_error():
    task = task_of(1, start={"mean": 0, "sd": 0})
    window = Window(task.space, changes=2, actions=1)
    noisy = Analytic(lambda x, u: x, [0.0], [0.1])
    loop = ClosedLoop(task, noisy, make_policy(window.space, "linear"), window=window)
    errors = ParticleObjective(loop, 8, 0).scenarios.noise[0]
    torch.testing.assert_close(errors[1:, :, 1], errors[..., 0].diff(dim=0))
    torch.testing.assert_close(errors[1:, :, 2], errors[:-1, :, 1])
    assert errors[..., 0].std() > 0.05 and not errors[..., 3].any()


class TestEvidence:
    task = task_of(1, horizon=30, start={"mean": 0.5, "sd": 1e-3}, widths={"x0": 0.1})
    policy = make_policy(task.space, "linear")
    seen = tensor(np.linspace(-0.5, 0.5, 9))[:, None]
    problem = Problem(ClosedLoop(task, LEAKY, policy), None, seen, Particles(), Search(), RNG(0))

    def law(self, gain, bias=0.0):
        return Controller(self.policy, self.policy.pack(np.array([gain, bias])))

    def episode(self, end):
        states = np.r_[np.linspace(0.5, end, 4), [end] * 27][:, None]
        return Episode(0.0, 30, states, np.zeros((30, 1)))

    def choose(self, found, proven, *tried):
        before = Incumbent(proven or found, proven is not None)
        after = before.revised(self.problem, found, [Tried(*pair) for pair in tried])
        return after.controller, after.proven

    def test_a_faster_policy_waits_for_its_own_trial(self):
        slow, fast = self.law(-1.0), self.law(-8.0)
        assert self.choose(fast, None, (slow, self.episode(0.0))) == (slow, True)
        assert self.choose(fast, slow, (fast, self.episode(0.0))) == (fast, True)
        assert self.choose(fast, slow, (fast, None)) == (slow, True)

    def test_a_policy_that_did_not_work_is_replaced(self):
        slow, fast = self.law(-1.0), self.law(-8.0)
        assert self.choose(fast, slow, (slow, self.episode(0.3))) == (fast, False)

    def test_a_lower_risk_needs_no_trial(self):
        lucky, fast = self.law(-1.0, 0.1), self.law(-8.0)
        assert self.choose(fast, lucky) == (fast, False)

    def test_a_model_that_has_just_seen_a_failure_replaces_nothing_that_worked(self):
        lucky = Incumbent(self.law(-1.0, 0.1), proven=True)
        assert lucky.revised(self.problem, self.law(-8.0), [], failed=True) == lucky

    def test_a_model_that_denies_a_real_success_is_no_evidence(self):
        denied, fast = self.law(-1.0, 0.6), self.law(-8.0)
        assert self.choose(fast, denied) == (denied, True)
