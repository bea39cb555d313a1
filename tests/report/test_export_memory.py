"""Policies with memory, and guarded trials, act alike in Python, C and ONNX."""

import json
import math
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

from nuqups.agents.base import Trial
from nuqups.exports.c_header import c_header, trial_header
from nuqups.exports.onnx_model import onnx_model
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.guard import Guard
from nuqups.problem.setpoints import Setpoints
from nuqups.problem.space import Space
from nuqups.problem.window import Window
from nuqups.runs.stored import trial_from
from nuqups.runs.trial_files import trial_files
from tests.report.test_export import STRICT, compiled

ANGLES = {"angles": ["theta"], "sine_cosine": {"phi": ["sin", "cos"]}}
RIG = Space(["x", "theta", "sin", "cos"], ["u", "v"], [0, -2.1], [5, 0.1], **ANGLES)
COMMANDS = Setpoints(("theta", "x"), (-1.0, 0.0), (1.0, 2.0), (0.5, 1.5), (1.0, 0.0, 0.0))
REST, MOST, STEPS = [1.0, -0.5], (0.7, 0.2), 3000
CASES = {
    "none": ("mlp", Window(RIG)),
    "changes": ("local_linear", Window(RIG, 1)),
    "rate": ("rbf", Window(RIG, 0, 1, max_change=MOST)),
    "long": ("mlp", Window(RIG, 3, 4)),
    "setpoints": ("linear", Window(RIG, setpoints=COMMANDS.names)),
    "sums": ("linear", Window(RIG, 1, 0, COMMANDS.names, sums=(("x", 0.0), ("phi", 0.3)))),
    "all": ("linear", Window(RIG, 2, 2, COMMANDS.names, MOST)),
}
# One firmware for every header. The set-points follow the observation.
STEP = "(step || (nuqups_reset(&kept), 1)) * nuqups_step(&kept, x, x + NUQUPS_OBSERVATIONS, u)"


def controller(case):
    (kind, window), rng = CASES[case], np.random.default_rng(0)
    policy = make_policy(window.space, kind, squash="clip" if window.sums else "tanh")
    commands = COMMANDS if window.setpoints else None
    return Controller(
        policy,
        policy.pack(rng.normal(0, 0.1 if kind == "linear" else 0.4, policy.size)),
        REST,
        window,
        commands,
    )


def readings(seed=1):
    """The angles make whole turns, and the sensor wraps."""
    times = np.arange(STEPS)[:, None]
    noise = np.random.default_rng(seed).normal(0, 0.05, (STEPS, 3))
    x, theta, phi = ([2, 9, 7] * np.sin(times / [11, 31, 17]) + noise).T
    return np.column_stack([x, theta % math.tau, np.sin(phi), np.cos(phi)])


def stepped(policy, folder, real=np.float64, options=()):
    header = c_header(policy) + "static nuqups_memory kept;\n"
    return compiled(header, folder, real, STEP, options)


def in_onnx(policy, seen, setpoints):
    model = onnx_model(policy)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    inputs = {x.name: np.zeros((2, x.shape[1]), np.float32) for x in session.get_inputs()}
    assert ("memory" in inputs) != policy.window.plain
    actions = []
    for observation, setpoint in zip(seen, setpoints, strict=True):
        inputs["observation"][1] = observation
        if "setpoint" in inputs:
            inputs["setpoint"][1] = setpoint
        action, *memory = session.run(None, inputs)
        inputs |= dict(zip(["memory"], memory, strict=False))
        actions.append(action[1])
    return np.array(actions)


@pytest.mark.parametrize("case", CASES)
def test_a_long_run_with_a_moving_setpoint(case, tmp_path):
    policy, seen = controller(case), readings()
    setpoints = np.random.default_rng(2).uniform(COMMANDS.low, COMMANDS.high, (STEPS, 2))
    commands = [dict(zip(policy.setpoints.names, row, strict=False)) for row in setpoints]
    wanted = np.array([policy(x, setpoint=s) for x, s in zip(seen, commands, strict=True)])
    assert wanted[10:].std(0).min() > 1e-3
    for real, tolerance in (np.float64, 1e-11), (np.float32, 3e-5):
        run = stepped(policy, tmp_path, real)
        for _ in range(2):  # the second needs the reset
            actions, faults = run(np.hstack([seen, setpoints]), 2)
            assert not any(faults)
            np.testing.assert_allclose(actions, wanted, atol=tolerance, rtol=0)
    np.testing.assert_allclose(in_onnx(policy, seen, setpoints), wanted, atol=3e-5, rtol=0)


def test_the_plain_function_keeps_a_memory_of_its_own(tmp_path):
    policy, seen = controller("all"), readings()[:50]
    actions, _ = compiled(c_header(policy), tmp_path)(seen, 2)
    np.testing.assert_allclose(actions, [policy(x) for x in seen], atol=1e-11)
    (tmp_path / "one.cpp").write_text(trial_header(Trial(policy), 5) + "auto a = nuqups_trial;\n")
    subprocess.run(["c++", *STRICT, "-fsyntax-only", tmp_path / "one.cpp"], check=True)


@pytest.mark.parametrize("options", [[], ["-Ofast"]])
def test_a_fault_eases_to_its_action_and_the_policy_goes_on_from_there(options, tmp_path):
    policy, seen, setpoints = controller("all"), readings()[:40], np.tile([0.5, 1.5], (40, 1))
    seen[15:20, 0], setpoints[20:22, 1] = np.nan, np.inf
    wanted = [policy(x) for x in seen[:15]]
    wanted += [wanted[-1]] * 5
    for _ in range(2):
        wanted.append(wanted[-1] + np.clip(-wanted[-1], np.negative(MOST), MOST))
    policy.reset()
    policy.applied(wanted[-1])
    wanted += [policy(x) for x in seen[22:30]]
    wanted += [policy(x, setpoint={"x": 2.0}) for x in seen[30:]]
    setpoints[30:, 1] = 50.0  # firmware cannot refuse it, and takes the nearest
    actions, faults = stepped(policy, tmp_path, options=options)(np.hstack([seen, setpoints]), 2)
    assert np.flatnonzero(faults).tolist() == [20, 21]
    np.testing.assert_allclose(actions, wanted, atol=1e-11)
    np.testing.assert_allclose(in_onnx(policy, seen, setpoints), wanted, atol=3e-5)


def test_firmware_can_say_what_it_applied(tmp_path):
    policy, seen = controller("all"), readings()[:30]
    applied = np.random.default_rng(3).uniform(-3, 6, (30, 2))
    call = "(nuqups_applied(nuqups_own_memory(), x + 4), nuqups_policy(x, u))"
    actions, _ = compiled(c_header(policy), tmp_path, call=call)(np.hstack([seen, applied]), 2)
    for observation, before, action in zip(seen, applied, actions, strict=True):
        policy.applied(before)
        np.testing.assert_allclose(action, policy(observation), atol=1e-11)


@pytest.mark.parametrize("case", ["none", "all"])
def test_a_guarded_trial_is_the_same_from_its_files(case, tmp_path):
    guard = Guard(3.0, {"theta": [-2, 2.5]}, {"phi": 0.4}, {"x": [-1.9, 3]}, {"u": [0.5, 3]})
    excitation, seen = np.random.default_rng(4).normal(0, 1, (300, 2)), readings()[:400]
    trial = Trial(controller(case), excitation, guard)
    wanted = np.array([trial.act(x, step) for step, x in enumerate(seen)])
    assert wanted[:, 0].min() >= 0.5 and wanted[:, 0].max() == 3
    files = trial_files(trial, 1, 300)
    loaded = trial_from(json.loads(files["trial.json"]), tmp_path)
    run = compiled(files["policy.h"], tmp_path, call="nuqups_trial(step, x, u)")
    for _ in range(2):
        np.testing.assert_allclose([loaded(x, k) for k, x in enumerate(seen)], wanted, atol=1e-12)
        np.testing.assert_allclose(run(seen, 2)[0], wanted, atol=1e-11)


def test_the_guard_drops_the_excitation_and_then_the_action():
    space = Space(["x", "theta"], ["u"], [-9], [9], angles=["theta"])
    policy = make_policy(space, "linear", squash="clip")
    steady = Controller(policy, policy.resting(np.array([3.0])), [-1.0])
    guard = Guard(2.0, calm={"x": [-1, 1]}, fastest={"theta": 0.5}, stop={"x": [-2, 2]})
    trial = Trial(steady, np.ones((9, 1)), guard)
    path = [(0, 3), (0.3, -3), (0.6, -3), (0.6, -3), (0.6, -2), (1.2, -2), (1.3, -2), (1.1, -2)]
    actions = [trial.act(np.array(x, float), step)[0] for step, x in enumerate(path)]
    assert actions == pytest.approx([4, 4, 3, 4, 3, -1, 3, 3 + (1 - 0.75 / 2)])
    braking = Trial(steady, np.array([[1.0], [1.0], [-2.0], [-2.0]]), guard)
    actions = [braking.act(np.array([0.3 * step, 0.0]), step)[0] for step in range(4)]
    assert actions == pytest.approx([4, 4, 1, 3])  # it never pushes more than it takes to brake
