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
