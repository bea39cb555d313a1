"""Previews, trials whose commands change, and the guard's retreat, in each of their forms."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import onnxruntime
import pytest

import nuqups
from nuqups.agents.base import Trial
from nuqups.exports.c_header import c_header, trial_header
from nuqups.exports.onnx_model import onnx_model
from nuqups.policies.controller import Controller
from nuqups.policies.families import Linear, Scheduled
from nuqups.policies.guard import Guard
from nuqups.problem.space import Space
from nuqups.problem.windowed import incremental_window
from nuqups.runs.journal import Journal
from nuqups.runs.rollout import rollout
from nuqups.runs.stored import trial_from
from nuqups.runs.trial_files import trial_files
from tests.agents.test_imitation import OVEN, PID
from tests.policies.test_scheduled import scheduled
from tests.report.test_export import compiled

RAMP = np.linspace(35, 55, 101)


def crane():
    task, policy, parts = scheduled()
    parts[2][3:] /= 10  # without a plant, steep gains on the last action blow rounding up
    controller = Controller.for_task(task, policy, policy.assemble(*parts), [20, -9], policy.window)
    rng = np.random.default_rng(1)
    return controller, rng.normal(0, 0.05, (60, 3)).cumsum(0), rng.uniform(-0.3, 0.3, (64, 1))


@pytest.mark.parametrize("told", [0, 2, 4])
def test_a_preview_of_any_length_acts_alike_in_python_c_and_onnx(told, tmp_path):
    controller, seen, commands = crane()
    ahead = np.lib.stride_tricks.sliding_window_view(commands[:, 0], 5)
    wanted = [controller(x, r[0], {"x": r[1 : 1 + told]}) for x, r in zip(seen, ahead, strict=True)]
    call = f"nuqups_follow(nuqups_own_memory(), x, x + 3, x + 4, {told}, u)"
    for real, tolerance in (np.float64, 1e-11), (np.float32, 5e-4):
        actions, _ = compiled(c_header(controller), tmp_path, real, call)(np.c_[seen, ahead], 2)
        np.testing.assert_allclose(actions, wanted, atol=tolerance)
    session = onnxruntime.InferenceSession(onnx_model(controller))
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]))
    for x, r, action in zip(seen, ahead, wanted, strict=True):
        upcoming = r[np.arange(1, 4).clip(max=told), None]
        given = {"observation": x, "setpoint": r[:1], "upcoming": upcoming, "memory": memory[0]}
        found, memory = session.run(None, {k: v[None].astype(np.float32) for k, v in given.items()})
        np.testing.assert_allclose(found[0], action, atol=5e-4)  # 1e-5 of the range


@pytest.mark.parametrize(
    "bad", [{"x": [0, 3.5]}, {"x": [np.nan]}, {"y": [0]}, {"x": 1}, [[0, 1]] * 2]
)
def test_bad_upcoming_setpoints_are_refused(bad):
    with pytest.raises(nuqups.InputError, match="set-point"):
        crane()[0]([0, 0, 0], upcoming=bad)


def test_a_trial_follows_its_commands_from_each_of_its_files(tmp_path):
    controller, seen, commands = crane()
    commands = commands[:51]
    pairs = enumerate(seen)
    wanted = [controller(x, commands[min(k, 50), 0], commands[k + 1 :, 0]) for k, x in pairs]
    files = trial_files(Trial(controller, commands=commands), 1, 50)
    loaded = trial_from(json.loads(files["trial.json"]), tmp_path)
    np.testing.assert_allclose([loaded(x, k) for k, x in enumerate(seen)], wanted, atol=1e-12)
    run = compiled(files["policy.h"], tmp_path, call="nuqups_trial(step, x, u)")
    np.testing.assert_allclose(run(seen, 2)[0], wanted, atol=1e-11)
    header, *rows = files["commands.csv"].split()
    assert header == "setpoint_x" and list(map(float, rows)) == loaded.commands[:, 0].tolist()
    assert "x led between" in str(loaded) and loaded.setpoint == {"x": commands[-1, 0]}


def earned(observations, commands):
    return np.exp(-0.5 * ((observations[1:, 0] - commands[1 : len(observations)]) / 3) ** 2).sum()


def oven_policy():
    task = nuqups.make_task(**OVEN)
    policy = Scheduled.of(incremental_window(task))
    gains = policy.assemble(np.array([[[-0.005, -0.12, 0.12]]]))
    return task, Controller.for_task(task, policy, gains, window=policy.window)


def test_a_simulated_trial_is_scored_against_its_commands():
    task, controller = oven_policy()
    episode = rollout(
        gymnasium.make("nuqups/Oven-v0"), task, Trial(controller, commands=RAMP[:, None]), 0
    )
    assert episode.setpoints[:, 0].tolist() == RAMP.tolist()
    assert episode.total_reward == pytest.approx(earned(episode.observations, RAMP))


def test_a_log_is_scored_against_the_commands_of_its_trial(tmp_path):
    task = OVEN | {"reference": {"temp": RAMP}}
    run = nuqups.init(tmp_path / "run", task=task, controller=PID, agent="ars")
    trial = nuqups.ask(run)
    episode = rollout(gymnasium.make("nuqups/Oven-v0"), nuqups.make_task(**task), trial.plan, 0)
    nuqups.tell(run, {"observations": episode.observations, "actions": episode.actions})
    assert Journal(run).episode(1).total_reward == pytest.approx(earned(episode.observations, RAMP))


def test_the_first_trial_says_that_it_runs_the_users_controller(tmp_path):
    text = str(nuqups.ask(nuqups.init(tmp_path / "run", task=OVEN, controller=PID)))
    assert "a copy of your controller" in text and "explores" not in text


def test_a_trial_that_strays_from_the_models_path_retreats_to_its_first_command(tmp_path):
    (task, controller), env = oven_policy(), gymnasium.make("nuqups/Oven-v0")
    plain = Trial(controller, commands=RAMP[:, None])
    path = rollout(env, task, plain, 0).observations
    trial = replace(plain, expected=np.stack([path, 0 * path + 1], 1))
    for k, seen in enumerate(path):
        trial.act(seen + 9 * (k == 50), k)  # one bad reading is no reason
    assert not trial.stopped
    trial = replace(plain, expected=np.stack([path.clip(max=38), 0 * path + 1], 1))
    episode = rollout(env, task, trial, 0)
    assert trial.stopped and episode.observations.max() < 45 < path.max()
    assert episode.observations[-1, 0] == pytest.approx(35, abs=1)
    call = "(nuqups_trial(step, x, u), nuqups_trial_stopped())"
    actions, stopped = compiled(trial_header(trial, 100), tmp_path, call=call)(
        episode.observations, 1
    )
    np.testing.assert_allclose(actions[:-1], episode.actions, atol=1e-9)
    assert stopped.index(1) == (episode.observations > 39).argmax() + 2


@pytest.mark.parametrize("lag", [0.2, 1.0, 4.0])
def test_the_guard_does_not_short_a_spinning_motor(lag, tmp_path):
    """At 0 V the current is minus the speed, which is twice its limit of 9 when the guard acts."""
    policy, rng = (
        Linear(Space(["current", "speed"], ["volts"], [0], [30]), "clip"),
        np.random.default_rng(0),
    )
    ramp = 0.15 * np.arange(260)[:, None] + rng.uniform(-0.4, 0.4, (260, 1))
    guard = Guard(6.0, stop={"current": [-7.5, 7.5], "speed": [-19, 19]})
    trial = Trial(Controller(policy, policy.resting(np.zeros(1))), ramp, guard)
    seen, actions, kept = [np.zeros(2)], [], np.exp(-1 / lag)
    for k in range(260):
        (current, speed), [volts] = seen[-1], trial.act(seen[-1], k)
        current = kept * current + (1 - kept) * (volts - speed)
        seen.append(np.array([current, speed + (current - 0.05 * speed) / 20]))
        actions.append(volts)
    currents, speeds = np.transpose(seen)
    assert np.abs(currents).max() < 9 and 17 < speeds.max() < 20
    if lag < 2:  # a slow circuit bears 0 V for a step, so its trial may go on
        assert trial.stopped and speeds[-1] < speeds.max() / 2
    run = compiled(trial_header(trial, 260), tmp_path, call="nuqups_trial(step, x, u)")
    np.testing.assert_allclose(run(np.array(seen[:-1]), 1)[0][:, 0], actions, atol=1e-9)
