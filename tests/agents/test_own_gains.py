"""Gains tuned on a learned model: the user's own, and a PID's."""

import json

import numpy as np
import pytest

import nuqups
from nuqups.agents.own_gains.laws import PID
from nuqups.agents.own_gains.loads import find_load
from nuqups.agents.own_gains.search import between
from scripts.experiments.own_gains import Firmware

TANK = {
    "observations": ["level"],
    "actions": ["drain"],
    "low": [-4],
    "high": [4],
    "horizon": 40,
    "dt": 0.5,
    "start": {"mean": 0, "sd": 0.01},
    "limits": {"level": [-3, 3]},
    "setpoints": {"level": [0.4, 1.6]},
    "widths": {"level": 0.15},
}
GAINS = {"parameters": {"pull": {"start": 0.3}, "creep": {"start": 0.02, "low": 0.001, "high": 3}}}


class Rooted:
    """A PI on the root of its error, which no linear law is like."""

    def __init__(self, pull, creep):
        self.pull, self.creep, self.total = pull, creep, 0.0

    def __call__(self, observation, setpoint):
        error = observation[0] - setpoint["level"]
        self.total += error
        return [self.pull * np.sign(error) * abs(error) ** 0.5 + self.creep * self.total]


def drive(act, commands, load=0.0, seed=0):
    """The action lowers the level, and takes a step to do so."""
    rng, level, actions, seen = np.random.default_rng(seed), 0.0, [[0.0]], [[0.0]]
    for step, [wanted] in enumerate(commands[:-1]):
        actions.append(np.clip(act(np.array(seen[-1]), {"level": wanted}), -4, 4))
        level = 0.9 * level - 0.1 * (actions[-2][0] + load * (2 * step >= len(commands)))
        seen.append([rng.normal(level, 0.003)])
    return {"observations": np.array(seen), "actions": np.array(actions[1:])}


def score(controller):
    levels = drive(controller, np.ones((41, 1)))["observations"][1:]
    return np.exp(-0.5 * ((levels - 1) / 0.15) ** 2).sum()


def test_a_nonlinear_controllers_gains_are_tuned_by_one_trial(tmp_path):
    run = nuqups.init(tmp_path, "agent.effort=0.4", task=TANK | GAINS, controller=Rooted)
    trial = nuqups.ask(run)
    assert trial.parameters == {"pull": 0.3, "creep": 0.02} and trial.commands.shape == (41, 1)
    assert "pull=0.3" in str(trial) and not (trial.folder / "policy.h").exists()
    with pytest.raises(nuqups.InputError, match="run your own controller"):
        trial([0.0], 0)
    nuqups.tell(run, drive(Rooted(**trial.parameters), trial.commands), controller=Rooted)
    tuned = nuqups.load_parameters(run)
    assert score(Rooted(**trial.parameters)) < 10 and score(Rooted(**tuned)) > 30
    assert json.loads(nuqups.export(run, tmp_path / "gains.json")[0].read_text()) == tuned
    assert "Gains" in nuqups.write_report(run).read_text()
    with pytest.raises(nuqups.InputError, match="holds parameters"):
        nuqups.load_policy(run)

    # Gains that fail, for a cause that no log shows, give way to nearer ones.
    assert nuqups.ask(run).parameters == tuned
    nuqups.tell(run, failed=True, controller=Rooted)
    assert 0.3 <= nuqups.load_parameters(run)["pull"] < 0.8 * tuned["pull"]
    with pytest.raises(nuqups.InputError, match="failed in every trial"):
        nuqups.export(run, episode=1)


def test_a_pid_comes_from_one_logged_step_in_seconds(tmp_path):
    run = nuqups.init(tmp_path, "agent.effort=0.4", task=TANK | {"dt": None}, policy="pid")
    pushes = iter([[0.0]] * 5 + [[-1.0]] * 45)
    log = drive(lambda *_: next(pushes), np.zeros((51, 1)))
    [line] = nuqups.tell(run, log | {"dt": 0.5})
    gains = nuqups.load_parameters(run)
    assert gains["kp"] < 0 and f"Ti={gains['kp'] / gains['ki']:.4g}" in line["gains"]
    assert score(Firmware(0.5, -4, 4, **gains)) > 33
    assert nuqups.margins(run).gain[1] > 1.5


@pytest.mark.parametrize("task", [TANK, TANK | {"setpoints": None, "target": {"level": 1.0}}])
def test_the_stored_pid_is_the_documented_law(task):
    gains = {"kp": -6.0, "ki": -1.5, "kd": -0.4}
    stored = PID(nuqups.make_task(**task), np.zeros(1), period=0.5).controller(gains)
    own = drive(Firmware(0.5, -4, 4, **gains), np.ones((41, 1)))["actions"]
    assert drive(lambda seen, _: stored(seen), np.ones((41, 1)))["actions"] == pytest.approx(own)


@pytest.mark.parametrize("load", [0.0, 0.8, -2.0])
def test_a_load_that_steps_in_under_feedback_is_found(load):
    commands = np.repeat([1.0, 1.4, 0.6, 1.0, 1.2], [50, 60, 70, 60, 61])[:, None]
    log = drive(Firmware(0.5, -4, 4, -2, -0.5, 0), commands, load)
    found = find_load(nuqups.make_task(**TANK).space, **log)
    assert (found is None) == (load == 0)
    if found:
        assert found.size == pytest.approx([load], rel=0.1) and abs(found.onset - 150) <= 1


def test_gains_move_by_factors_unless_they_change_sign():
    assert between({"a": 1, "b": -1}, {"a": 100, "b": 3}, 0.5) == {"a": 10, "b": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": TANK | GAINS}, "either of task.controller or of policy=pid"),
        ({"task": TANK | GAINS, "policy": "pid"}, "no 'pull'"),
        ({"task": TANK | {"parameters": {"kp": {"start": 1}}}, "controller": Rooted}, "built as"),
        ({"task": TANK | GAINS, "controller": Rooted, "agent": "ars"}, "agent=nuqups"),
        ({"task": TANK | {"parameters": {"kp": {"start": 1}}, "dt": None}, "policy": "pid"}, "dt"),
    ],
)
def test_what_cannot_be_tuned_is_refused_at_once(tmp_path, settings, message):
    with pytest.raises(nuqups.InputError, match=message):
        nuqups.init(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
