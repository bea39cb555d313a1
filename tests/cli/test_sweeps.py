import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nuqups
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
