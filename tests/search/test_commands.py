"""The search for set-points and paths, on models that are known."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch

from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.policies.controller import Controller
from nuqups.policies.families import Linear
from nuqups.problem.window import Window
from nuqups.propagation.particles import Particles
from nuqups.propagation.pieces import Pieces
from nuqups.propagation.scenarios import Actuator, Scenarios
from nuqups.search import robustness
from nuqups.search.designers import scheduling
from nuqups.search.improve import Search, improve
from nuqups.search.knowledge import with_known_setpoints
from nuqups.search.objective import FOLLOWING, ScenarioObjective
from nuqups.search.problem import Problem
from nuqups.search.scenarios import draw, episodes
from nuqups.search.selection import Selection
from tests.systems import Analytic, task_of, tensor

RNG = np.random.default_rng
LEAKY = Analytic(lambda x, u: 0.9 * x + 0.1 * u, [1e-4])
FOLLOW = {"horizon": 40, "setpoints": {"x0": [-0.4, 0.4]}, "widths": {"x0": 0.05}}


def closed(dynamics=LEAKY, size=1, actions=1, **settings):
    task = task_of(size, actions, **FOLLOW | {"start": {"mean": 0, "sd": 1e-3}} | settings)
    policy = scheduling.scheduled_policy(task, Window(task.space))
    loop = ClosedLoop(task, dynamics, policy, window=policy.window)
    seen = tensor(RNG(0).normal(0, 0.3, (60, loop.size)))
    seen[:, loop.window.parts[1]] *= 0.1
    return task, loop, seen


def searched(*given, **settings):
    task, loop, seen = closed(*given, **settings)
    idle = tensor(loop.policy.resting(np.zeros(1)))
    best, _ = Search(effort=0.4).improve(loop, idle, seen, Particles(), RNG(0))
    rest = np.zeros(len(task.space.actions))
    return Controller.for_task(task, loop.policy, best.numpy(), rest, loop.window)


def errors(controller, step, commands, preview=0):
    state, found = np.zeros(1), []
    for time, command in enumerate(commands[:-1]):
        ahead = {"upcoming": {"x0": commands[time + 1 :]}} if preview else {}
        state = step(state, controller(state, setpoint=command, **ahead))
        found.append(state[0] - commands[time + 1])
    return np.array(found)


def designed(loop, seen, powers):
    problem = Problem(loop, None, seen, Particles(), Search(), RNG(0))
    return scheduling._Design.about(problem, seen).parameters(tensor([powers]))[0]


def test_the_preview_gains_are_those_of_the_augmented_riccati_equation():
    _, loop, seen = closed(preview=4)
    parameters = designed(loop, seen, [-2, -30, -30, 0, 0, 0, 0, 0, 0])
    # The state is the error, the change of x, and the command's next three changes.
    A, B = np.zeros((5, 5)), np.array([[0.1], [0.1], [0], [0], [0]])
    A[0, :3], A[1, 1], A[2, 3], A[3, 4] = [1, 0.9, -1], 0.9, 1, 1
    P = scipy.linalg.solve_discrete_are(A, B, np.diag([0.01 / 0.05**2, 0, 0, 0, 0]), [[1.0]])
    wanted = -np.linalg.solve(1 + B.T @ P @ B, B.T @ P @ A)[0]
    gains = loop.policy.laws(parameters)[:, 0]  # error, change, move, last and coming commands
    assert gains[[0, 1, 4, 5, 6]].tolist() == pytest.approx(wanted, rel=1e-4)


def test_without_a_preview_a_ramp_is_followed_with_no_lag():
    task, loop, seen = closed()
    parameters = designed(loop, seen, [-2, -3, 0, 0, 0, 0, 0, 0, 0]).numpy()
    controller = Controller.for_task(task, loop.policy, parameters, [0.0], loop.window)
    assert abs(errors(controller, LEAKY.step, np.linspace(0, 0.4, 100))[-1]) < 1e-6


def test_a_preview_follows_a_wave_that_is_not_the_reference():
    times = np.arange(80)
    reference = {"x0": (0.3 * np.sin(times / 5)).tolist()}
    controller = searched(preview=6, reference=reference)
    assert abs(errors(controller, LEAKY.step, 0.3 * np.sin(times / 4), 6)[10:-6]).max() < 0.015


def test_a_sluggish_regulator_follows_waves_and_ramps_with_its_fitted_preview():
    times = np.arange(300)
    task, loop, seen = closed(preview=6, reference={"x0": (0.3 * np.sin(times / 5)).tolist()})
    worst = {}
    for ridge in (9, -5):
        parameters = designed(loop, seen, [-3, -1.5, 0, 0, 0, ridge, 0, 0, 0]).numpy()
        controller = Controller.for_task(task, loop.policy, parameters, [0.0], loop.window)
        worst[ridge] = abs(errors(controller, LEAKY.step, 0.2 * np.sin(times / 7), 6)[200:-6]).max()
    assert worst[-5] < 1e-3 and worst[9] > 0.05
    controller.reset()
    assert abs(errors(controller, LEAKY.step, times / 800, 6)[-10]) < 1e-5


def test_pieces_give_the_paths_of_the_whole():
    def step(x, u):
        return torch.stack([0.9 * x[..., 0] + 0.1 * (u[..., 0] + x[..., 1]), x[..., 1]], -1)

    _, loop, seen = closed(Analytic(step, [1e-3, 0]), 2, preview=3, disturbances=["x1"])
    whole, parameters = draw(loop, seen, 16, 0), loop.policy.random(seen, 2, RNG(0))
    found, wanted = Pieces.cut(whole, parameters, 5).paths(parameters), whole.paths(parameters)
    torch.testing.assert_close(found.states, wanted.states)
    torch.testing.assert_close(found.rewards, wanted.rewards)


def test_gains_follow_a_plant_whose_own_gain_changes_fivefold():
    varying = Analytic(lambda x, u: 0.9 * x + 0.15 * (2 * x).exp() * u, [1e-4])
    _, loop, seen = closed(varying)
    parameters, windows = (
        designed(loop, seen, [-3, -3, -3, 0, 0, 0, 0, 0, 0]),
        torch.zeros(2, loop.size),
    )
    windows = windows.double()
    windows[:, 0] = windows[:, loop.window.parts[3].start] = tensor([-0.4, 0.4])
    windows[:, 1] = 1e-3  # the same small change of state, at each end
    low, high = loop.policy(parameters, windows)[:, 0]
    assert low < 1.5 * high < 0


def test_a_measured_disturbance_is_fed_forward():
    def step(x, u):
        return torch.stack([0.9 * x[..., 0] + 0.1 * (u[..., 0] + x[..., 1]), x[..., 1]], -1)

    controller = searched(Analytic(step, [1e-4, 0]), 2, disturbances=["x1"])
    controller([0.0, 0.0], setpoint=0.0)
    assert controller([0.0, 0.3], setpoint=0.0).item() < -0.15  # before any error has shown


def test_opposed_actuators_do_not_fight():
    def step(x, u):
        return 0.9 * x + 0.1 * u[..., :1] - 0.07 * u[..., 1:]

    controller = searched(Analytic(step, [1e-4]), 1, 2, low=[0, 0])
    errors(controller, step, np.repeat([0.4, -0.4, 0.3, 0.2], 100))
    assert controller([0.2], setpoint=0.2).tolist() == pytest.approx([0.2, 0], abs=0.01)


def test_scenarios_move_between_the_ends_of_the_range_and_come_to_rest():
    _, loop, seen = closed()
    commands = draw(loop, seen, 64, 0).commands[..., 0]
    assert commands.abs().max() <= 0.4 and commands.diff(dim=0).abs().max() > 0.7
    assert not commands[40:].diff(dim=0).any()


def test_an_actuator_errs_as_a_plain_loop_says():
    _, loop, _ = closed()
    actions, loads = (tensor(RNG(seed).uniform(-1, 1, (6, 2, 1))) for seed in (0, 1))
    late = torch.tensor([[False], [True]])
    actuator = Actuator(tensor([[2.0], [0.5]]), loads, late, late[:, 0])
    scenarios = Scenarios(loop, torch.zeros(2, loop.size).double(), 6, actuator=actuator)
    states, applied = scenarios.rollout(lambda _, step: actions[step])
    reached = (actuator.gain * actions + loads)[..., 0].numpy()
    reached[:, 1] = np.r_[0, reached[:-1, 1]]
    wanted = sum(0.1 * 0.9 ** (5 - step) * reached[step] for step in range(6))
    assert states[-1, :, 0].tolist() == pytest.approx(wanted) and torch.equal(applied, actions)


def test_a_design_rests_only_on_set_points_where_the_model_is_sure():
    class Unsure(Analytic):
        def __call__(self, state, action):
            return self.step(state, action), (1e-3 + (state - 0.1).relu()).square()

    _, loop, seen = closed()
    loop = replace(loop, dynamics=Unsure(LEAKY.step, [0.0]))
    low, high = with_known_setpoints(loop, seen.clamp(-0.05, 0.05)).task.setpoints["x0"]
    assert low == -0.4 and 0.07 < high < 0.11


def test_scenarios_start_on_the_turn_that_the_controller_reads():
    given = {"angles": ["x0"], "setpoints": {"x0": [2, 4.2]}, "start": {"mean": -3, "sd": 1e-3}}
    _, loop, seen = closed(**given)
    assert draw(loop, seen, 8, 0).starts[:, 0].tolist() == pytest.approx([3.283] * 8, abs=0.01)


def test_a_predicted_episode_follows_the_reference():
    path = np.linspace(0, 0.4, 30).tolist()
    _, loop, seen = closed(reference={"x0": path})
    assert episodes(loop, seen, 2, 0, 40).commands[:, 1, 0].tolist() == path + [0.4] * 11


def test_some_random_scheduled_policies_beat_resting():
    _, loop, seen = closed()
    objective = ScenarioObjective(draw(loop, seen, 8, 0))
    resting = objective(tensor(loop.policy.resting(np.zeros(1))))
    assert objective.scores(loop.policy.random(seen, 100, RNG(0))).max() > resting + 0.3


def test_a_runaway_counts_little_worse_than_earning_nothing_in_a_selection():
    _, loop, seen = closed(Analytic(lambda x, u: 2 * x + 0.1, [1e-4]), limits={"x0": [-1, 1]})
    problem = Problem(loop, None, seen, Particles(), Search(), RNG(0))
    idle = tensor(loop.policy.resting(np.zeros(1)))
    assert ScenarioObjective.drawn(problem, 16)(idle) < -1
    values = Selection(problem).outcome(problem.candidate(idle)).value
    # It also lacks all three margins, and a scenario that tests one swings in full.
    margins = FOLLOWING.margin * 3 * 40 * np.log(2) / (40 * np.log(2) + robustness.CLEAR)
    assert values.unique().tolist() == pytest.approx([-0.3 - margins, -0.1 - margins], abs=1e-4)


@pytest.mark.parametrize("powers", [[-2, -3, 0], [0, -3, -2], [1, 0, 1]])
def test_growth_rates_are_those_of_the_characteristic_polynomial(powers):
    _, loop, seen = closed()
    parameters = designed(loop, seen, [*powers, 0, 0, 0, 0, 0, 0])
    error, change, move = loop.policy.laws(parameters)[:3, 0].tolist()
    # In the backward shift q: (1 - 0.9 q) x = 0.1 q u, (1 - move q) (1 - q) u = the law's terms.
    free = np.poly([0.9, move, 1])
    wanted = [
        np.roots(
            np.polynomial.polynomial.polysub(
                free, 0.1 * gain * np.r_[[0] * (1 + delay), error + change, -change]
            )
        )
        for gain, delay in robustness.TESTS
    ]
    found = robustness.Robustness(loop, tensor([0.3, 0.03])).growth_rates(parameters, 0 * seen[:1])
    assert found[:, 0].exp().tolist() == pytest.approx([max(abs(r)) for r in wanted], rel=0.01)


@pytest.mark.parametrize("rounded", [False, True])
def test_growth_rates_count_a_pids_integral_and_see_through_rounding(rounded):
    task = closed()[0]
    window = Window(task.space, 1, 1, ("x0",), sums=(("x0", 0.0),))
    kp, ki = 0.5, 0.8
    pid = ClosedLoop(replace(task, rounded=rounded), LEAKY, Linear(window.space), window=window)
    parameters = pid.policy.pack(tensor([-kp, 0, 0, ki, kp, 0]))
    found = robustness.Robustness(pid, tensor([0.3, 0.03])).growth_rates(
        parameters, tensor([[0.0] * 5])
    )
    wanted = abs(np.linalg.eigvals([[0.9 - 0.2 * kp, 0.2 * ki], [-1, 1]])).max()
    assert found[0, 0].exp().item() == pytest.approx(wanted, rel=0.01)


def test_a_takeover_has_no_bump():
    task, loop, seen = closed()
    parameters = designed(loop, seen, [-2, -3, 0, 0, 0, 0, 0, 0, 0]).numpy()
    controller = Controller.for_task(task, loop.policy, parameters, [0.0], loop.window)
    controller.applied([0.3])
    integral = -0.1 * loop.policy.laws(tensor(parameters))[0, 0].item()
    assert controller([0.0], setpoint=0.1) == pytest.approx([0.3 + integral], rel=0.01)


def test_a_reset_is_answered_as_a_step_of_the_command_is():
    task, loop, seen = closed()
    parameters = designed(loop, seen, [-2, -3, 0, 0, 0, 0, 0, 0, 0]).numpy()
    controller = Controller.for_task(task, loop.policy, parameters, [0.0], loop.window)
    stepped = errors(controller, LEAKY.step, np.r_[0, 0, [0.1] * 10])[2:]
    controller.reset()
    assert errors(controller, LEAKY.step, np.full(10, 0.1)) == pytest.approx(stepped)


def test_a_policy_with_another_memory_is_not_forgotten():
    task, loop, seen = closed()
    good = Candidate(loop.policy, designed(loop, seen, [-1, -3, 0, 0, 0, 0, 0, 0, 0]), loop.window)
    longer = scheduling.scheduled_policy(task, Window(task.space, 1, 1))
    loop = ClosedLoop(task, LEAKY, longer, window=longer.window)
    idle, seen = tensor(longer.resting(np.zeros(1))), tensor(RNG(0).normal(0, 0.1, (60, loop.size)))
    problem = Problem(loop, idle, seen, Particles(), Search(effort=0.2), RNG(0), good)
    best, _ = improve(problem, designers=[])
    assert best.window == good.window and problem.once(Selection).regret(best) < 0.5


@pytest.mark.parametrize("offset", [-100.0, 0.0, 100.0])
def test_a_constant_in_the_reward_does_not_hide_the_better_policy(offset):
    def reward(state, action):
        return offset - state[..., 0].square()

    _, loop, seen = closed(reward=reward, widths=None, target={"x0": 0.0})
    problem = Problem(loop, None, seen, Particles(), Search(), RNG(0))
    good = problem.candidate(designed(loop, seen, [-1, -3, 0, 0, 0, 0, 0, 0, 0]))
    idle = problem.candidate(tensor(loop.policy.resting(np.zeros(1))))
    selection = Selection(problem)
    assert selection.regret(good) < selection.regret(idle) - 0.01
