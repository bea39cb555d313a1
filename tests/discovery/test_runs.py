"""Every command on a run that was told nothing but its environment."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
import yaml

import nuqups
from nuqups.agents.choices import rounding
from nuqups.cli.main import run as command
from nuqups.policies.controller import Controller
from nuqups.runs.journal import Journal

CHEAP = ("agent.effort=0.1", "rule.nodes=100", "eval_episodes=0")


class Slider(gymnasium.Env):
    """A damped mass, seen as a Dict, whose place is an angle on a wheel of radius 3."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Dict(
        rim=gymnasium.spaces.Box(-9, 9, (2,), float), speed=gymnasium.spaces.Box(-9, 9, (), float)
    )

    def __init__(self, dt=0.2):
        self.dt = dt

    def reset(self, *, seed=None, options=None):
        self.place, self.speed = 1.0, 0.0
        return self.seen(), {}

    def seen(self):
        rim = 3 * np.array([np.cos(self.place), np.sin(self.place)])
        return {"rim": rim, "speed": np.array(self.speed)}

    def step(self, action):
        self.speed += self.dt * (float(action[0]) - 0.5 * self.speed)
        self.place += self.dt * self.speed
        return self.seen(), np.cos(self.place) - 0.1 * self.speed**2, False, False, {}


def slider(steps=25, dt=0.2):
    return gymnasium.wrappers.TimeLimit(Slider(dt), steps)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare") / "run"
    return nuqups.train(*CHEAP, env=slider(), episodes=2, run_dir=folder, quiet=True)


def test_it_learns_and_its_task_file_trains(trained, tmp_path):
    assert nuqups.evaluate(trained.run_dir, env=slider(), eval_episodes=1)["eval_return"] > 21
    path = trained.run_dir / "found_task.yaml"
    assert yaml.safe_load(path.read_text())["sine_cosine"] == {"angle0": ["rim_1", "rim_0"]}
    again = nuqups.train(*CHEAP, task=path, env=slider(), episodes=1, run_dir=tmp_path / "b")
    assert "found" not in again.metrics[-1]
    assert nuqups.evaluate(again.run_dir, env=slider(), eval_episodes=1)["eval_return"] > 21


def test_a_resumed_run_is_the_unbroken_one(trained, tmp_path, capsys):
    nuqups.train(*CHEAP, env=slider(), episodes=1, run_dir=tmp_path / "run")
    assert "found: speed is the velocity of angle0" in capsys.readouterr().out
    resumed = nuqups.resume(tmp_path / "run", env=slider(), episodes=2)
    assert "velocity" not in capsys.readouterr().out
    assert resumed.policy.parameters == pytest.approx(trained.policy.parameters)


def test_its_model_pictures_export_and_retarget(trained, tmp_path):
    episode = Journal(trained.run_dir).episode(2)
    mean, _ = nuqups.load_model(trained.run_dir, 1).forecast(
        episode.observations[:1], episode.actions[:5]
    )
    assert mean == pytest.approx(episode.observations[1:6], abs=0.1)
    drawn = nuqups.plot(trained.run_dir, tmp_path, tolerance={"angle0": 0.2})
    assert {path.stem for path in drawn} == {"learning", "forecasts", "calibration", "success"}
    [path] = nuqups.export(trained.run_dir, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(path)
    [actions] = session.run(None, {"observation": episode.observations.astype(np.float32)})
    assert actions == pytest.approx(trained.policy(episode.observations), abs=1e-3)
    moved = nuqups.retarget(
        trained.run_dir, tmp_path / "b", target={"angle0": 2}, widths={"angle0": 1}
    )
    assert (
        moved.policy(episode.observations[0]) > 0.3 > -0.3 > trained.policy(episode.observations[0])
    )


def test_a_slow_system_is_modelled_at_every_few_steps(tmp_path):
    result = nuqups.train(*CHEAP, env=slider(500, 0.01), episodes=1, run_dir=tmp_path, quiet=True)
    assert yaml.safe_load((tmp_path / "found_task.yaml").read_text())["action_repeat"] > 1
    assert nuqups.evaluate(tmp_path, env=slider(500, 0.01), eval_episodes=1)["eval_return"] > 420
    episode = Journal(result.run_dir).episode(1)
    mean, _ = nuqups.load_model(tmp_path).forecast(episode.observations[:51], episode.actions[:80])
    assert mean == pytest.approx(episode.observations[51:81], abs=0.01)


def test_a_rig_learns_the_reward_from_its_logs(tmp_path, capsys):
    env, folder = gymnasium.wrappers.FlattenObservation(slider()), tmp_path / "rig"
    task = {"observations": ["c", "s", "v"], "actions": ["u"], "low": [-1], "high": [1]}
    nuqups.init(folder, *CHEAP, task=task | {"horizon": 25})

    def trial_rows():
        trial, seen, rows = nuqups.ask(folder), env.reset()[0], []
        for step in range(25):
            action = trial(seen, step)
            following, reward, *_ = env.step(action)
            rows.append([*seen, *action, reward])
            seen = following
        return np.array([*rows, [*seen, np.nan, np.nan]])

    rows, log = trial_rows(), tmp_path / "log.csv"
    np.savetxt(log, rows[:, :4], delimiter=",", header="c,s,v,u", comments="")
    with pytest.raises(nuqups.InputError, match="needs a column `reward`"):
        nuqups.tell(folder, log)
    np.savetxt(log, rows, delimiter=",", header="c,s,v,u,reward", comments="")
    command(["tell", str(folder), str(log)])
    assert "found: v is the velocity of angle0" in capsys.readouterr().out
    rows = trial_rows()
    arrays = {"observations": rows[:, :3], "actions": rows[:-1, 3], "rewards": rows[:-1, 4]}
    assert nuqups.tell(folder, arrays)[0]["return"] == pytest.approx(rows[:-1, 4].sum())
    assert rows[:-1, 4].sum() > 21
    nuqups.withdraw(folder)
    assert Journal(folder).learned == 1


@pytest.mark.parametrize("kind", ["linear", "local_linear", "mlp", "rbf"])
@pytest.mark.parametrize("low, high", [(0, 1), (0, 2), (-1, 3)])
def test_a_choice_is_the_nearest_whole_number(kind, low, high):
    names = {"observations": ["a", "b"], "actions": ["u"], "horizon": 5}
    policy = nuqups.make_policy(nuqups.make_task(**names, low=[low], high=[high]).space, kind)
    rng = np.random.default_rng(0)
    states = rng.normal(size=(300, 2))
    for parameters in policy.random(torch.tensor(states), 4, rng).numpy():
        smooth = Controller(policy, parameters)
        assert rounding(smooth)(states).tolist() == np.rint(smooth(states))[:, 0].tolist()


def test_discrete_actions_balance_a_pole(tmp_path):
    nuqups.train(*CHEAP, task="CartPole-v1", episodes=2, run_dir=tmp_path, quiet=True)
    assert nuqups.evaluate(tmp_path, eval_episodes=3)["eval_return"] > 300


@pytest.mark.parametrize("formula", ["__import__('os')", "a.real", "a if a else u", "b +", "c"])
def test_a_formula_is_arithmetic_on_known_names(formula):
    task = {"observations": ["a", "b b"], "actions": ["u"], "low": [-1], "high": [1], "horizon": 5}
    reward = nuqups.make_task(**task, reward={"kind": "formula", "formula": "-'b b'**2/2 + u*a"})
    assert reward.reward(torch.tensor([2.0, 3.0]), torch.tensor([0.5])) == -3.5
    with pytest.raises(nuqups.InputError, match="formula"):
        nuqups.make_task(**task, reward={"kind": "formula", "formula": formula})


def test_the_state_stays_as_it_is_for_a_model_of_your_own(tmp_path):
    model = nuqups.GPModel(prior=lambda state, action: state)
    nuqups.train(*CHEAP, env=slider(), model=model, episodes=1, run_dir=tmp_path, quiet=True)
    assert nuqups.load_model(tmp_path).task.space.states == ["rim_0", "rim_1", "speed"]
