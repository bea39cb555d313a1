"""Closed loops with spikes, NaNs and dead sensors, in Python, C (double and float) and ONNX."""

import ctypes
import math
import subprocess

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import nuqups
from nuqups.agents.base import Trial
from nuqups.agents.imitation import imitate_controller
from nuqups.exports.c_header import c_header
from nuqups.exports.onnx_model import onnx_model
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.families import POLICIES, Greedy, Linear, Scheduled
from nuqups.policies.step import DROPOUT
from nuqups.policies.table import Table
from nuqups.problem.window import Window
from nuqups.problem.windowed import incremental_window, rate_limited
from tests.report.test_export import STRICT

FIRMWARE = """
static nuqups_memory kept;
void reset(void) { nuqups_reset(&kept); }
int step(const nuqups_real *x, nuqups_real *u) { return nuqups_step(&kept, x, 0, u); }
"""


def in_python(controller):
    controller.reset()
    return lambda seen: (controller(seen), bool(controller.faulted))


def in_c(controller, folder, real):
    source, library = folder / "step.c", folder / f"{real.__name__}.so"
    source.write_text(c_header(controller) + FIRMWARE)
    flags = ["-DNUQUPS_SINGLE"] * (real is np.float32)
    command = ["cc", "-std=c99", *STRICT, *flags, "-fPIC", "-shared", source, "-lm", "-o", library]
    subprocess.run(command, check=True)
    firmware = ctypes.CDLL(str(library))

    def step(seen):
        action = np.zeros(len(controller.rest), real)
        return action, bool(firmware.step(np.array(seen, real).ctypes, action.ctypes))

    return lambda: (firmware.reset(), step)[1]


def in_onnx(controller):
    session = onnxruntime.InferenceSession(onnx_model(controller))

    def begin():
        inputs = {x.name: np.zeros((1, *x.shape[1:]), np.float32) for x in session.get_inputs()}
        for name in inputs.keys() & {"setpoint", "upcoming"}:
            inputs[name][:] = controller.setpoints.default

        def step(seen):
            inputs["observation"][0] = seen
            action, *memory = session.run(None, inputs)
            inputs.update(zip(["memory"], memory, strict=False))
            return action[0], bool(memory[0][0, 0]) if memory else None

        return step

    return begin


def forms(controller, folder):
    """Each starts a run, and gives its step: from a reading to the action and the fault flag."""
    compiled = (in_c(controller, folder, real) for real in (np.float64, np.float32))
    return [lambda: in_python(controller), *compiled, in_onnx(controller)]


JOINT = {
    "observations": ["angle", "speed"],
    "actions": ["torque"],
    "low": [-2.1],
    "high": [3],
    "horizon": 50,
    "angles": ["angle"],
    "start": {"mean": 0, "sd": 0.01},
    "target": {"angle": 0.8},
    "max_change": {"torque": 1.5},
}
COMMANDED = JOINT | {"setpoints": {"angle": [-2, 2]}, "preview": 2}


def held_by(kind):
    """A law that holds the sprung joint at its target, where it needs a torque of 0.4."""
    task, rng = nuqups.make_task(**JOINT), np.random.default_rng(0)
    window = Window(task.space) if kind in ("greedy", "table", "torch") else rate_limited(task)
    if kind == "greedy":
        policy = Greedy(task.space, units=1, levels=3)
        weights = np.r_[np.zeros(policy.size - 3), 1, 0, 0]  # always the middle, 0.45
        return Controller.for_task(task, policy, policy.pack(weights), window=window), 0.9
    torch.manual_seed(0)
    named = {"torch": torch.nn.Linear(2, 1), "table": "local_linear"}.get(kind, kind)
    policy, size = make_policy(window.space, named), len(window.space.states)
    state, gains = torch.tensor([[0.8, 0, 0.4], [-0.6, -0.3, 0]], dtype=torch.float64)[:, :size]
    drive = task.space.unit_action(state.new_tensor([0.4])).atanh()
    parameters = policy.hold(state, drive, gains[None, None], torch.ones_like(state), rng)[
        0
    ].numpy()
    if kind == "table":
        policy = Table(task.space, counts=(4, 3), periodic=(True, False))
        words = policy.packed(torch.tensor([1.0, 1, -1, -1]).repeat_interleave(3)[:, None].double())
        grid = [0.8, 0, 0.4, 0, -2.36, -2, 1.57, 2]
        parameters = np.r_[parameters, np.diag([2, 0.5]).ravel(), grid, words]
    return Controller.for_task(task, policy, parameters, window=window), 0.8


def integrating(kind):
    """The same PID in each of its forms."""
    task, (kp, ki, kd) = nuqups.make_task(**COMMANDED), np.array([2.5, 0.2, 1.0]) / 2.55
    if kind == "scheduled":
        policy = Scheduled.of(incremental_window(task), units=2)
        gains = np.array([[[-ki, -kp, -kd, 0, 0.1, 0.1]]]) * [[[1.0]], [[1.2]]]
        parameters = policy.assemble(gains, np.array([[0, 0, 0], [1, 0, 0]]), np.array([1, 0, 0]))
        return Controller.for_task(task, policy, parameters, window=policy.window), 0.8
    window = Window(task.space, 1, 0, ("angle",), sums=(("angle", 0.8),) * (kind == "sums"))
    window = window.joined(rate_limited(task))
    weights = {
        "sums": [-kp, -kd, 0, 0, 0, ki, kp, 0],
        "incremental": [-ki, 0, -kp, -kd, 1 / 2.55, ki, -0.45 / 2.55],
    }
    policy = Linear(window.space, squash="clip")
    return Controller.for_task(
        task, policy, policy.pack(np.array(weights[kind])), window=window
    ), 0.8


def troubles(rng):
    """Readings by step and sensor: lone ones of any size, short dropouts, and a dead spell."""
    sizes = [*10 ** rng.uniform(0, 38, 4), *rng.uniform(0, 30, 2), 9999, 1e9, 1e308, np.inf, np.nan]
    steps = [0, *rng.permutation(np.arange(4, 48, 4))]
    lone = zip(steps, rng.permutation([*sizes, 0.8 + math.pi]), strict=True)
    bad = {(k, rng.integers(2)): rng.choice([-1, 1]) * size for k, size in lone}
    spells = [*range(50, 50 + DROPOUT), *range(60, 72)]
    late = {(100, 0): 0.8 + math.pi, (104, 0): 10 ** rng.uniform(9, 29), (108, 1): -9999}
    return bad | {(k, rng.integers(2)): rng.choice([np.nan, np.inf]) for k in spells} | late


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("kind", [*POLICIES, "sums", "incremental"])
def test_every_family_bears_bad_readings_and_comes_back(kind, tmp_path):
    free = kind in ("scheduled", "sums", "incremental")  # no spring would undo a miscounted turn
    controller, target = integrating(kind) if free else held_by(kind)
    for begin in forms(controller, tmp_path):
        for seed in range(3):
            bad, step, (angle, speed) = troubles(np.random.default_rng(seed)), begin(), (0.0, 0.0)
            actions, faults = [0.0], []
            for k in range(220):
                read = math.remainder(angle, math.tau), speed
                action, fault = step([bad.get((k, i), value) for i, value in enumerate(read)])
                actions.append(float(action[0]))
                faults.append(fault)
                speed += 0.2 * (actions[-1] - 1.5 * speed - (0.1 if free else 0.5 * angle))
                angle += 0.2 * speed
            assert min(actions) >= -2.1 and max(actions) <= 3 and np.isfinite(actions).all()
            assert np.abs(np.diff(actions)).max() <= 1e-6 + (*controller.window.max_change, 9)[0]
            assert actions[72] == 0 and angle == pytest.approx(target, abs=0.02)
            if faults[0] is not None:  # ONNX without a memory cannot hold
                assert len(set(actions[50 : 51 + DROPOUT])) == 1
                assert (1 + np.flatnonzero(faults[1:])).tolist() == list(range(60 + DROPOUT, 72))


HEATER = {
    "observations": ["temp"],
    "actions": ["power"],
    "low": [0],
    "high": [100],
    "max_change": {"power": 35},
    "horizon": 80,
    "start": {"mean": 20, "sd": 0.1},
    "limits": {"temp": [0, 80]},
    "setpoints": {"temp": [35, 65]},
    "widths": {"temp": 2},
}


class PI:
    integral = 0.0

    def __call__(self, observation, setpoint):
        error = setpoint["temp"] - observation[0]
        power = 1.8 * error + self.integral
        self.integral += 0.05 * error * (0 < power < 100)
        return [min(max(power, 0), 100)]


def heated(step, read, steps=400):
    core, temps = 20.0, [20.0]
    for k in range(steps):
        core += (20 - core + 0.9 * float(step([read(k, temps[-1])])[0][0])) / 30
        temps.append(temps[-1] + (core - temps[-1]) / 5)
    return np.array(temps)


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    copy = imitate_controller(nuqups.make_task(**HEATER, controller=PI), np.array([30.0]))
    return copy, forms(copy, tmp_path_factory.mktemp("heater"))


@pytest.mark.parametrize("spike", [-9999, -700, -127, 0, 85, 700, 1e9])
def test_the_copy_of_a_pi_recovers_from_a_spike_as_the_pi_does(heater, spike):
    def read(k, temp):
        return spike if k == 200 else temp

    pi = PI()
    wanted = heated(lambda seen: [pi(seen, {"temp": 50})], read)
    for begin in heater[1]:
        assert (
            np.abs(heated(begin(), read) - 50)[200:].max() < np.abs(wanted - 50)[200:].max() + 0.2
        )


def test_dropouts_keep_the_integral_and_a_dead_sensor_turns_the_heater_off(heater, caplog):
    def trial():
        plan, steps = Trial(heater[0], np.zeros((9, 1))), iter(range(400))
        return lambda seen: [plan.act(np.array(seen), next(steps))]

    for begin in [*heater[1], trial]:
        flaky = heated(begin(), lambda k, temp: np.nan if k % 10 == 9 else temp)
        assert flaky[-1] == pytest.approx(50, abs=0.05)
        for dead in np.nan, -9999, -127:
            temps = heated(begin(), lambda k, temp, dead=dead: temp if k < 200 else dead)
            assert temps.max() < 51 and temps[-1] < 20.1
    assert caplog.text.count("goes to {'power': 0.0}") == 6


@pytest.mark.parametrize("level", [-6.0, -127.0, 300.0])
def test_a_dead_sensor_may_be_noisy_or_come_and_go(heater, level):
    dead = level + np.random.default_rng(0).normal(0, 0.3, 400)
    dead[250::7] = np.nan
    for begin in heater[1]:
        step = begin()
        temps = heated(step, lambda k, temp: temp if k < 200 else dead[k])
        assert temps.max() < 51 and temps[-1] < 20.1 and step([level])[1]
        assert heated(step, lambda k, temp: temp)[-1] == pytest.approx(50, abs=0.05)


def test_a_plant_that_is_really_past_its_limits_is_still_controlled(heater):
    policy = heater[0]
    repaired, flaky = [50, -127, -127, *[np.nan] * 9, -5.1, -5], [-4, np.nan, *[-4] * 20]
    for temps in np.arange(10, -30, -0.5), repaired, [-4] * 20, flaky:
        policy.reset()
        assert [policy([temp])[0] for temp in temps][-1] > 30 and not policy.faulted


def test_a_scheduled_policy_ignores_a_spike_that_would_wipe_out_its_integral():
    controller, _ = integrating("scheduled")
    controller.applied([0.7])
    speeds = [0, 0, 40, 0, 0, 40, 40]
    actions = [controller([0.8, speed])[0] for speed in speeds]
    assert actions == pytest.approx([0.7] * 6 + [-0.8])  # but believes a second such reading


def test_a_discrete_action_is_in_the_action_space(tmp_path):
    run, env = (
        nuqups.init(tmp_path / "run", task="cartpole_v1", agent="ars"),
        gymnasium.make("CartPole-v1"),
    )
    trial, seen = nuqups.ask(run), env.reset(seed=0)[0]
    for action in trial(seen, 0), trial.policy(seen):
        env.step(action)
        trial.policy.applied(action)
        assert action in env.action_space
    assert trial.policy([seen] * 3) in gymnasium.spaces.MultiDiscrete([2] * 3)
