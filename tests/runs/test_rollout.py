import gymnasium
import numpy as np
import pytest

import nuqups
from nuqups.agents.base import Trial
from nuqups.policies.controller import Controller, make_policy
from nuqups.runs.journal import Journal
from nuqups.runs.rollout import evaluate, rollout


class Drift(gymnasium.Env):
    """x grows by the action, and each step costs 1 + |x|."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, dtype=np.float64, limit=3, breaks=lambda episode: False, ends=None):
        self.action_space = gymnasium.spaces.Box(-limit, limit, (1,), dtype)
        self.breaks, self.ends, self.episode, self.applied = breaks, ends, 0, []

    def reset(self, *, seed=None, options=None):
        self.x, self.steps, self.episode = 0.0, 0, self.episode + 1
        return np.zeros(1), {}

    def step(self, action):
        if self.steps == 1 and self.breaks(self.episode):
            raise OSError("cable out")
        self.applied.append(action[0])
        self.x, self.steps = self.x + float(action[0]), self.steps + 1
        return np.array([self.x]), -1 - abs(self.x), self.steps == self.ends, False, {}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def task_of(**settings):
    names = {"observations": ["x"], "actions": ["u"], "low": [-3], "high": [3], "horizon": 10}
    return nuqups.make_task(**names | settings)


def constant(task, action):
    policy = make_policy(task.space, "linear", squash="clip")
    return Controller(policy, policy.pack(np.array([0, action / 3])))


def run(env, action=1.0, **settings):
    task = task_of(**settings)
    return rollout(env, task, Trial(constant(task, action)), 0)


def train(env, **task):
    return nuqups.train(env=env, task={"horizon": 10} | task, agent="ars", episodes=2)


def test_an_episode_has_a_reward_for_each_decision_and_says_how_it_ended():
    whole = run(Drift(), horizon=3, action_repeat=2)
    assert whole.rewards.tolist() == [-5, -9, -13] and whole.ending == "truncated"
    assert run(Drift(ends=4)).ending == "terminated"
    broken = run(Drift(breaks=lambda episode: True))
    assert broken.rewards.tolist() == [-2] and broken.ending is None


@pytest.mark.parametrize("repeat", [1, 2])
def test_limits_end_an_episode(repeat):
    env = Drift()
    episode = run(env, limits={"x": [-1, 2.5]}, action_repeat=repeat)
    assert (episode.ending, episode.limit, env.steps) == ("limit", "x", 3)


def test_an_angles_limits_hold_however_it_is_wrapped():
    task = task_of(angles=["x"], limits={"x": [3, 3.5]})
    assert [task.outside(np.array([x])) for x in (3.2, -3.1, 2.9, -2.7)] == [None, None, "x", "x"]


def test_ending_at_a_limit_saves_no_cost():
    task, rng = task_of(limits={"x": [-1, 1]}), np.random.default_rng(0)
    staying, leaving = (evaluate(Drift(), task, constant(task, u), 2, rng) for u in (0.09, 1.5))
    assert leaving["eval_return"] == -25 < staying["eval_return"] and leaving["eval_limits"] == 2


def test_a_black_box_agent_learns_to_stay_inside_and_progress_says_when_it_did_not(capsys):
    class Pushed(Drift):
        def step(self, action):
            return super().step(action + 0.4)

    task = {"horizon": 10, "limits": {"x0": [-1, 1]}}
    result = nuqups.train(env=Pushed(), task=task, agent="gibo", episodes=25)
    assert "ENDED at the limit of x0" in capsys.readouterr().out
    first = Journal(result.run_dir).episode(1)
    assert first.ending == "limit" and result.metrics[0]["return"] < min(-10, first.total_reward)
    assert "eval_limits" not in nuqups.evaluate(result.run_dir, env=Pushed(), eval_episodes=1)


def test_a_broken_test_episode_never_beats_a_whole_one():
    task, rng = task_of(), np.random.default_rng(0)
    whole = evaluate(Drift(), task, constant(task, 1), 10, rng)
    flaky = evaluate(Drift(breaks=lambda n: n > 1), task, constant(task, 1), 10, rng)
    assert flaky["eval_return"] <= whole["eval_return"] == -65 and flaky["eval_failures"] == 9
    assert evaluate(Drift(breaks=bool), task, constant(task, 1), 3, rng)["eval_return"] is None


def test_failed_tests_show_in_progress(capsys):
    env = Drift(breaks=lambda episode: episode > 1)
    nuqups.train(env=env, task={"horizon": 5}, agent="ars", episodes=1, eval_episodes=4)
    assert capsys.readouterr().out.count("4 tests FAILED") == 2  # and in the summary


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_the_stored_action_is_the_applied_one(dtype):
    env = Drift(dtype)
    actions = run(env, -1.74).actions[:, 0]
    assert actions.tolist() == env.applied and abs(actions[0] + 1.74) < 0.5


@pytest.mark.parametrize(
    "task", ["Pendulum-v1", "nuqups_envs:nuqups/MountainCar-v0", "cart_pole_10hz"]
)
def test_a_horizon_above_the_time_limit_holds(task):
    result = nuqups.train("task.horizon=210", task=task, agent="ars", episodes=1, eval_episodes=0)
    assert result.metrics[0]["env_steps"] == 210


def test_an_instance_that_cannot_last_the_horizon_is_refused():
    with pytest.raises(nuqups.InputError, match="max_episode_steps=10"):
        train(gymnasium.wrappers.TimeLimit(Drift(), 5))


def test_the_largest_float32_is_no_limit():
    result = train(Drift(np.float32, limit=np.finfo(np.float32).max))
    assert not result.policy.policy.space.bounded and result.metrics[-1]["return"] > -100


def test_loose_answers_are_taken():
    class Loose(Drift):
        def reset(self, **options):
            return super().reset()[0], None

        def step(self, action):
            observation, reward, *ended, _ = super().step(action)
            return observation.tolist(), np.array([reward]), *ended, None

    assert run(Loose()).total_reward == run(Drift()).total_reward


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"reset": lambda self: np.zeros(1)}, "reset must take seed="),
        ({"reset": lambda self, seed: np.zeros(2)}, r"return \(observation, info\)"),
        ({"reset": lambda self, seed: (0.0, 0.0)}, r"return \(observation, info\)"),
        ({"reset": lambda self, seed: (np.zeros(2), {})}, r"shape \(2,\), not \(1,\)"),
        ({"step": lambda self, action: (np.zeros(1), 0, False, {})}, "terminated, truncated"),
    ],
)
def test_an_old_style_environment_is_named(methods, cause):
    with pytest.raises(nuqups.InputError, match=cause):
        train(type("Old", (Drift,), methods)())


def test_a_video_needs_no_frame_rate():
    class Filmed(Drift):
        metadata = {"render_modes": ["rgb_array"], "render_fps": None}  # noqa: RUF012
        render_mode = "rgb_array"

        def render(self):
            return np.full((8, 8, 3), 20 * self.steps, np.uint8)

    assert nuqups.video(train(Filmed()).run_dir, env=Filmed()).stat().st_size
