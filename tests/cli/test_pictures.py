import gymnasium
import numpy as np
import pytest
from PIL import Image

import nuqups
from scripts.experiments.forks import forked


def frames(path):
    with Image.open(path) as film:
        shots = []
        for index in range(film.n_frames):
            film.seek(index)
            shots.append(np.asarray(film.convert("L"), dtype=float))
    return np.array(shots)


def test_a_model_based_run_has_four_pictures(car, refused):
    paths = nuqups.plot(car, at={"velocity": [-1, 1]})
    assert [path.stem for path in paths] == ["learning", "forecasts", "calibration", "success"]
    assert all(frames(path).std() > 10 for path in paths)
    assert "Did you mean 'position'" in refused("plot", car, "tolerance.positon=0.1")
    assert "[low,high]" in refused("plot", car, "at.position=0.1")


def test_gibo_has_its_path_and_gradient():
    result = nuqups.train("task.horizon=5", task="lqr", agent="gibo", episodes=15, quiet=True)
    assert result.metrics[-1]["gradient_sd"] > 0
    learning, search = nuqups.plot(result.run_dir, out="pictures")
    assert frames(search).shape[2] > 1.5 * frames(learning).shape[2]  # two panels


@pytest.mark.parametrize("task", ["mountain_car", "cart_pole", "lqr", "Pendulum-v1", "Swimmer-v5"])
def test_any_task_is_filmed_without_a_screen(task, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    settings = ["task.horizon=8", "episodes=10", "eval_episodes=0"]
    nuqups.train(*settings, task=task, agent="cmaes", run_dir="run", quiet=True)
    ended = forked(["video", "run"])
    assert ended.code == 0 and "Traceback" not in ended.output, ended.output
    film = frames("run/video.gif")
    assert len(film) > 2 and film[0].std() > 3 and np.abs(film[-1] - film[0]).max() > 30


class Plain(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float64)

    def __init__(self):
        self.metadata = {"render_fps": None, "render_modes": None}

    def reset(self, *, seed=None, options=None):
        self.state = np.full(2, 0.3)
        return self.state, {}

    def step(self, action):
        self.state = 0.7 * self.state + 0.2 * action
        return self.state, 0.0, False, False, {}


def test_names_stay_text_in_every_picture_and_a_frame_rate_may_be_missing(cli, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Plain-v0", Plain, max_episode_steps=10)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    names = ["$\\theta_$", "_hidden $x^$"]
    task = {"env": spec.id, "observations": names, "actions": ["$u_$", "$\\no$"]}
    task |= {"start": {"mean": 0.3, "sd": 0.01}, "widths": dict.fromkeys(names, 0.5)}
    quick = ["agent.effort=0.1", "rule.nodes=400", "episodes=2", "eval_episodes=0"]
    nuqups.train(*quick, task=task, run_dir="run", quiet=True)
    assert len(nuqups.plot("run")) == len(nuqups.plot("run", axes=names[:1])) == 4
    assert len(frames(nuqups.video("run"))) > 2
