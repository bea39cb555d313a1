import json
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import nuqups
from nuqups.runs.journal import Journal
from scripts.experiments.forks import forked

RIG = """
import os, signal, gymnasium, numpy as np

def note(event):
    with open("events.txt", "a") as file:
        file.write(event + " ")

note("import")

class Rig(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gymnasium.spaces.Box(0, 5, (1,), np.float32)

    def __init__(self, fault=None):
        note("open")
        self.fault, self.episode = fault, 0

    def reset(self, *, seed=None, options=None):
        note("reset")
        self.x, self.steps, self.episode = 0.0, 0, self.episode + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x, self.steps = 0.9 * self.x + 0.1 * float(action[0]), self.steps + 1
        if (self.episode, self.steps) == (2, 6):
            if self.fault == "raise":
                raise OSError("cable out")
            if self.fault == "interrupt":
                os.kill(os.getpid(), signal.SIGINT)
            if self.fault == "blind":
                self.x = np.nan
        return np.array([self.x], np.float32), -abs(self.x - 1), False, self.steps == 12, {}

    def close(self):
        note("close")

def reward(state, action):
    note("reward")
    return -(state[..., 0] - 1) ** 2
"""
TASK = ["task.horizon=12", "task.start={mean:0,sd:0.01}", "agent.effort=0.1", "rule.nodes=100"]
TRAIN = ["train", "task=envs.rig:Rig", *TASK, "episodes=3", "run_dir=run"]
GOAL = ["task.target.x0=1", "task.widths.x0=0.5"]


@pytest.fixture(autouse=True)
def rig(tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs" / "rig.py").write_text(RIG)


def happened():
    events = Path("events.txt").read_text().split()
    Path("events.txt").write_text("")
    return events


@pytest.mark.parametrize(("fault", "reason"), [("raise", "cable out"), ("blind", "NaN")])
def test_a_fault_costs_only_its_episode_and_the_rig_opens_once(fault, reason):
    ended = forked([*TRAIN, *GOAL, f"task.env_options.fault={fault}"])
    assert ended.code == 0, ended.output
    assert happened() == ["import", "open", "reset", "reset", "reset", "close"]  # and no tests
    first, second, third = Journal("run").metrics()
    assert second["return"] is None and reason in second["failure"]
    assert third["env_steps"] == 12 + 5 + 12 and "failure" not in first | third
    assert len(Journal("run").episode(2).actions) == 5  # the steps before it are data


def test_ctrl_c_closes_the_rig_and_says_how_to_go_on():
    def listen():  # a shell's background jobs start with Ctrl-C ignored
        signal.signal(signal.SIGINT, signal.default_int_handler)

    ended = forked([*TRAIN, *GOAL, "task.env_options.fault=interrupt"], prepare=listen)
    assert ended.code == 130 and "nuqups resume run" in ended.output
    assert happened()[-1] == "close" and Journal("run").learned == 1


def test_a_second_command_is_refused_before_it_opens_the_rig():
    assert (
        forked(["train", "task=envs.rig:Rig", "agent=ars", "episodes=2", "run_dir=run"]).code == 0
    )
    assert Journal("run").metrics()[-1]["env_steps"] == 24  # it needed only the class
    happened()
    with Journal("run").writing():
        for words in ["resume", "run", "episodes=3"], ["ask", "run"], ["tell", "run", "--failed"]:
            assert "another command is working" in forked(words).output
        assert forked(["export", "run", "--out", "policy.h"]).code == 0
    assert happened() == []


def test_looking_at_a_run_imports_nothing_that_it_names():
    settings = ["task.reward=envs.rig:reward", "task.env_reward=false", "task.tolerance.x0=0.1"]
    assert forked([*TRAIN, *settings, "episodes=2"]).code == 0
    journal = Journal("run")
    named = {"_target_": "envs.rig:Rig"}
    journal.save_config(journal.config | {"agent": named, "rule": named})
    happened()
    for command in ("plot", "export"):
        assert (ended := forked([command, "run"])).code == 0, ended.output
    assert forked(lambda: nuqups.load_policy("run")([0.0])).code == 0
    for command in ("eval", "video"):
        assert "--trust" in forked([command, "run"]).output
    assert happened() == [] and Path("run/plots/success.png").exists()
    tested = forked(["eval", "run", "eval_episodes=1", "--trust"])
    assert json.loads(tested.output)["eval_return"] < 0 and "reward" in happened()


def test_what_a_model_based_agent_lacks_is_named():
    output = forked(["train", "task=envs.rig:Rig"]).output
    assert "task.horizon" in output
    assert "task.horizon" in forked(["train", "task=envs.rig:Rig", *TASK[1:], *GOAL]).output


def test_a_task_file_is_found_by_name_and_never_ignored_in_silence():
    Path("configs/task").mkdir(parents=True)
    for name in ("own", "lqr"):
        Path(f"configs/task/{name}.yaml").write_text("env: envs.rig:Rig\nepisodes: 2\n")
    assert forked(["train", "task=own", "agent=ars", "run_dir=own"]).code == 0
    assert Journal("own").learned == 2
    words = ["train", "task=lqr", "agent=ars", "episodes=1", "eval_episodes=0"]
    assert "yours is task=configs/task/lqr.yaml" in forked(words).output
    assert "would hide configs/task/lqr.yaml" in forked([*words, "--config-dir", "configs"]).output


def test_another_environment_inherits_nothing_from_the_default_task():
    result = nuqups.train(
        "task.env=MountainCarContinuous-v0", "task.horizon=5", agent="ars", episodes=1
    )
    assert "target" not in Journal(result.run_dir).config["task"]


class Line(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        return np.ones(1), {}

    def step(self, action):
        return np.ones(1), -(float(action[0] - 0.3) ** 2), True, False, {}


def test_python_takes_a_dict_with_classes_and_arrays(monkeypatch):
    monkeypatch.setattr("__main__.Line", Line, raising=False)
    monkeypatch.setattr(Line, "__module__", "__main__")
    task = {"env": Line, "low": np.array([-0.5])}
    result = nuqups.train(task=task, agent="cmaes", episodes=80, quiet=True)
    assert result.policy([1.0]) == pytest.approx([0.3], abs=0.1)
    assert nuqups.resume(result.run_dir, episodes=81, quiet=True).metrics[-1]["episode"] == 81
