import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nuqups
from nuqups.config.sweep_folders import job_name
from nuqups.runs.journal import Journal
from scripts.experiments.forks import forked

ROBOT = """
import os, pathlib, time, gymnasium, numpy as np, torch

class Robot(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, size=1):
        self.size, self.resets = size, 0

    def reset(self, *, seed=None, options=None):
        assert torch.get_num_threads() == 1
        self.resets += 1
        if self.resets == 3 and pathlib.Path(f"crash{self.size}").exists():
            os._exit(7)
        if self.resets == 3 and pathlib.Path("hang").exists():
            pathlib.Path("hang").unlink()
            pathlib.Path("pid.new").write_text(str(os.getpid()))
            pathlib.Path("pid.new").rename("pid")
            time.sleep(100)
        return np.ones(1), {}

    def step(self, action):
        return np.ones(1), -float(action[0] - 0.1 * self.size) ** 2, True, False, {}
"""
SWEEP = ["train", "-m", "task=envs.robot:Robot", "agent=cmaes", "episodes=12"]
COMMAND = [sys.executable, "-P", "-m", "nuqups"]  # -P: as a console script, blind to the folder


@pytest.fixture(autouse=True)
def robot(tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs" / "robot.py").write_text(ROBOT)


def learned():
    return [Journal(path.parent).learned for path in sorted(Path().rglob("format_version"))]


def test_a_crash_spoils_no_other_job_and_a_second_run_finishes_the_rest():
    Path("crash2").touch()
    sweep = [*SWEEP, "task.env_options.size=1,2,3"]
    ended = forked(sweep)
    assert ended.code == 1 and "size=2" in ended.output and "ended with code 7" in ended.output
    assert learned() == [12, 2, 12]
    Path("crash2").unlink()
    ended = forked(sweep)
    assert ended.code == 0 and ended.output.count("Already learned") == 2
    assert learned() == [12, 12, 12]


def test_a_sweep_extends_its_runs_but_never_takes_over_others():
    Path("robot.yaml").write_text("env: envs.robot:Robot\n")
    sweep = ["train", "-m", "task=robot.yaml", "agent=cmaes", "seed=0,1", "run_dir=sweep"]
    assert forked([*sweep, "episodes=3"]).code == forked([*sweep, "episodes=5"]).code == 0
    assert learned() == [5, 5]
    Path("robot.yaml").write_text("env: envs.robot:Robot\nenv_options: {size: 2}\n")
    assert "another task.env_options.size" in forked([*sweep, "episodes=6"]).output
    assert learned() == [5, 5]


def test_swept_budgets_get_folders_of_their_own():
    assert forked([*SWEEP[:-1], "episodes=2,3"]).code == 0
    assert learned() == [2, 3]


def test_joblib_workers_find_the_users_module_and_outlive_a_crash():
    Path("crash1").touch()
    words = ["task.env_options.size=1,2,3", "hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]
    done = subprocess.run([*COMMAND, *SWEEP, *words], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert learned() == [2, 12, 12]


def test_a_preempted_submitit_job_resumes():
    Path("hang").touch()
    words = ["hydra/launcher=submitit_local", "run_dir=sweep"]
    with subprocess.Popen([*COMMAND, *SWEEP, *words]) as sweep:
        deadline = time.monotonic() + 90
        while not Path("pid").exists() and sweep.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        assert learned() == [2]
        os.kill(int(Path("pid").read_text()), signal.SIGUSR2)  # as Slurm warns a job
    assert sweep.returncode == 0 and learned() == [12]
    assert forked([SWEEP[0], *SWEEP[2:], "run_dir=whole"]).code == 0
    [job] = Path("sweep").glob("agent=*")
    assert np.array_equal(
        nuqups.load_policy(job).parameters, nuqups.load_policy("whole").parameters
    )


def test_the_slurm_config_composes():
    printed = forked([*SWEEP[:1], "hydra/launcher=slurm", "--cfg", "hydra"]).output
    assert "SlurmLauncher" in printed and "max_num_timeout: 20" in printed


def test_a_dead_submitit_job_is_reported_once_the_others_have_finished(monkeypatch):
    monkeypatch.setattr("submitit.Job._results_timeout_s", 0)  # its wait for a slow file system
    Path("crash1").touch()
    ended = forked([*SWEEP, "task.env_options.size=1,2", "hydra/launcher=submitit_local"])
    assert ended.code == 1 and "FAILED: its process ended with no result" in ended.output
    assert "Traceback" not in ended.output and learned() == [2, 12]


@pytest.mark.parametrize("launcher", ["basic", "parallel"])
def test_jobs_are_spawned_where_forks_are_unsafe(launcher):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import nuqups.config.sweep as sweep\nsweep.START_METHOD = 'spawn'\nsweep._preload = None\n"
    )
    paths = os.pathsep.join(["site", *sys.path])
    words = ["task.env_options.size=1", f"hydra/launcher={launcher}"]
    words += ["hydra.launcher.n_jobs=2"] * (launcher == "parallel")
    subprocess.run([*COMMAND, *SWEEP, *words], env=os.environ | {"PYTHONPATH": paths}, check=True)
    assert learned() == [12]


def test_any_override_gives_a_short_safe_folder_of_its_own():
    values = ["a/b", "a:b", "a_b", "../../up", "é" * 200, "é" * 199 + "e"]
    sizes = ",".join(f"'{value}'" for value in values)
    Path("envs/any.py").write_text("from envs.robot import Robot\nmake = lambda size: Robot()\n")
    sweep = ["train", "-m", "task=envs.any:make", "agent=cmaes", "episodes=1", "run_dir=sweep"]
    assert forked([*sweep, f"task.env_options.size={sizes}"]).code == 0
    jobs = [path.parent for path in Path().rglob("format_version")]
    assert {Journal(job).config["task"]["env_options"]["size"] for job in jobs} == set(values)
    for job in jobs:
        assert job.parent == Path("sweep") and len(job.name.encode()) <= 100
        assert re.fullmatch(r"[\w=,.+-]+", job.name) and "agent=cmaes" in job.name
    assert job_name("++task.size=0.1,seed=2") == "++task.size=0.1,seed=2"


def test_a_swept_rule_is_for_the_agents_that_take_one():
    words = ["agent=nuqups,particles", "rule=lattice", "rule.nodes=400", "agent.effort=0.1"]
    ended = forked(["train", "-m", *words, "episodes=1", "eval_episodes=0", "run_dir=sweep"])
    assert ended.code == 0 and learned() == [1, 1], ended.output
    rules = [Journal(job).config["choices"]["rule"] for job in sorted(Path("sweep").glob("agent*"))]
    assert rules == ["lattice", None]
