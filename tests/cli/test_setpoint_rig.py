"""A heater with delay, driven by ask and tell, and every command on its run."""

import json
import shutil

import numpy as np
import pytest

import nuqups
from nuqups.cli.main import run as command
from nuqups.runs.journal import Journal
from tests.agents.test_imitation import OVEN, PID, heat
from tests.report.test_export import compiled

FAST = ("agent.effort=0.2", "model=auto")
TASK = OVEN | {"horizon": 60, "max_change": {"power": 30}}


def run_trial(run):
    trial, steps = nuqups.ask(run), iter(range(1000))
    seen, actions = heat(lambda observation, _: trial(observation, next(steps)), steps=trial.steps)
    return trial, {"observations": seen, "actions": actions}


def paid(log, setpoint):
    return np.exp(-0.5 * ((log["observations"][1:, 0] - setpoint) / 3) ** 2).sum()


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    run = nuqups.init(tmp_path_factory.mktemp("heater") / "run", *FAST, task=TASK)
    rounds = []
    for _ in range(2):
        trial, log = run_trial(run)
        rounds.append((trial, log, nuqups.tell(run, log)[-1]))
    return run, rounds


@pytest.fixture
def run(told, tmp_path):
    return shutil.copytree(told[0], tmp_path / "run")


def test_one_firmware_runs_every_trial_within_max_change(told, tmp_path):
    for trial, log, _ in told[1]:
        (folder := tmp_path / str(trial.number)).mkdir()
        header = (trial.folder / "policy.h").read_text()
        firmware = compiled(header, folder, call="nuqups_trial(step, x, u)")
        actions, _ = firmware(log["observations"][:-1], 1)
        np.testing.assert_allclose(actions, log["actions"], atol=1e-7)
        assert np.abs(np.diff(actions[:, 0], prepend=0)).max() <= 30 + 1e-9
        assert log["observations"].max() < 65


def test_a_trial_is_scored_and_foreseen_about_its_own_commands(told):
    trial, log, line = told[1][1]
    commands, outlook = np.asarray(trial.commands)[1:, 0], trial.outlook
    assert np.ptp(commands) > 0 and line["return"] == pytest.approx(paid(log, commands))
    assert line["expected_return"] == pytest.approx(line["return"], abs=8)
    assert outlook.limit_chance <= 0.05
    assert np.mean(outlook.ends["temp"]) == pytest.approx(log["observations"][-1, 0], abs=2)
    assert nuqups.load_policy(told[0]).setpoints.command == {"temp": 45}


def test_ask_says_what_it_expects_on_stderr(run, capsys):
    command(["ask", str(run)])
    said = capsys.readouterr()
    assert said.out.strip() == str(run / "trials" / "0003")
    assert "temp led between" in said.err and "chance of reaching a limit" in said.err
    assert said.err.strip() == str(nuqups.ask(run))


def test_a_withdrawal_and_a_lost_update_lead_to_the_same_trial(run):
    third = (nuqups.ask(run).folder / "trial.json").read_text()
    nuqups.withdraw(run)
    assert nuqups.ask(run).number == 2
    nuqups.withdraw(run, undo=True)  # stores the episode, and learns from the first checkpoint
    assert (nuqups.ask(run).folder / "trial.json").read_text() == third
    nuqups.withdraw(run, episode=1)  # the trial that ran had a memory, and the first has none
    assert Journal(run).learned == 1 and json.loads(third)["window"]["changes"] > 0


def test_pictures_exports_and_a_new_default_command(run, cli, capsys, tmp_path):
    command(["plot", str(run)])
    drawn = capsys.readouterr()
    assert "calibration.png" in drawn.out and "no success.png" in drawn.err
    cli("video", run)
    assert "NUQUPS_SETPOINTS 1" in nuqups.export(run)[0].read_text()
    cli("retarget", run, tmp_path / "new", "task.target.temp=38")
    policy = nuqups.load_policy(tmp_path / "new")
    assert heat(lambda seen, _: policy(seen), steps=200)[0][-1] == pytest.approx(38, abs=0.3)


@pytest.mark.parametrize("header", ["setpoint", "Temp_Setpoint", "SP"])
def test_a_gentle_log_with_its_setpoint_leads_to_a_gentle_trial(header, tmp_path):
    task = OVEN | {"horizon": 60, "columns": {"setpoint": "SP"}}
    run = nuqups.init(tmp_path / "run", *FAST, task=task)
    seen, actions = heat(PID(1.0, 0.04, 0.0), 36.0, 200)
    table = np.column_stack([seen[:-1], actions, np.full(200, 36.0)])
    np.savetxt(tmp_path / "log.csv", table, "%.4f", ",", header=f"temp,power,{header}", comments="")
    [line] = nuqups.tell(run, tmp_path / "log.csv")
    assert line["return"] == pytest.approx(paid({"observations": seen[:-1]}, 36.0), abs=0.01)
    if header == "SP":
        assert line["policy"] == "your controller" and actions.max() < 30
        _, log = run_trial(run)
        assert log["actions"].max() < 55 and log["observations"].max() < 60


def test_the_users_controller_stays_until_another_has_run(tmp_path):
    slow = {"controller": PID(2.0, 0.05, 0.0)}
    run = nuqups.init(tmp_path / "run", *FAST, task=OVEN, **slow)
    _, log = run_trial(run)
    own = heat(PID(2.0, 0.05, 0.0), 45.0)[0]
    np.testing.assert_allclose(log["observations"], own, atol=1.0)
    nuqups.tell(run, log, **slow)
    np.testing.assert_allclose(heat(nuqups.load_policy(run))[0], own, atol=1e-6)
    nuqups.tell(run, run_trial(run)[1], **slow)
    better = heat(nuqups.load_policy(run))[0]
    assert paid({"observations": better}, 45) > paid({"observations": own}, 45) + 5
