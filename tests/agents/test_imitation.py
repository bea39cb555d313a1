"""The user's controller, or its logs, as the starting point."""

import gymnasium
import numpy as np
import pytest

import nuqups
import nuqups_envs  # noqa: F401  (registers the ids)
from nuqups.agents.imitation import imitate_controller, imitate_logs
from nuqups.problem.episode import Episode

OVEN = {
    "observations": ["temp"],
    "actions": ["power"],
    "low": [0],
    "high": [100],
    "horizon": 100,
    "limits": {"temp": [10, 65]},
    "start": {"mean": 21, "sd": 0.01},
    "setpoints": {"temp": [35, 55]},
    "widths": {"temp": 3},
}
REST = np.zeros(1)


class PID:
    def __init__(self, kp=6.0, ki=0.25, kd=15.0, smoothing=0.0, bias=0.0):
        self.kp, self.ki, self.kd, self.smoothing = kp, ki, kd, smoothing
        self.integral, self.last, self.rate = bias, None, 0.0

    def __call__(self, observation, setpoint):
        temp, error = observation[0], setpoint["temp"] - observation[0]
        change = 0.0 if self.last is None else temp - self.last
        self.last, self.rate = temp, self.smoothing * self.rate + (1 - self.smoothing) * change
        power = self.kp * error + self.integral - self.kd * self.rate
        self.integral += self.ki * error * (0 < power < 100)
        return min(max(power, 0.0), 100.0)


class Incremental:
    def reset(self):
        self.power, self.last = 0.0, None

    def __call__(self, observation, command):
        change = 0.0 if self.last is None else observation[0] - self.last
        self.last = observation[0]
        self.power += 0.3 * (command["temp"] - observation[0]) - 7 * change
        self.power = min(max(self.power, 0.0), 100.0)
        return [self.power]


def heat(act, setpoint=45.0, steps=100):
    env = gymnasium.make("nuqups/Oven-v0").unwrapped
    seen, actions = [env.reset(seed=0)[0]], []
    for _ in range(steps):
        actions.append(np.ravel(act(seen[-1], {"temp": setpoint})))
        seen.append(env.step(actions[-1])[0])
    return np.array(seen), np.array(actions)


def fresh(controller):
    getattr(controller, "reset", lambda: None)()
    return controller


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (PID, 1e-6),
        (lambda: PID(bias=20), 1e-6),
        (Incremental, 1e-6),
        (lambda: PID(smoothing=0.6), 1.0),
    ],
)
def test_an_imitation_drives_the_oven_as_the_controller_does(make, tolerance):
    imitation = imitate_controller(nuqups.make_task(**OVEN, controller=make()), REST)
    for setpoint in (35.0, 55.0):  # the second saturates
        wanted, found = (heat(fresh(act), setpoint, 400)[1] for act in (make(), imitation))
        np.testing.assert_allclose(found, wanted, atol=tolerance)


def test_state_feedback_about_an_angle_that_wraps():
    def law(observation):
        return -3 * ((observation[0] - 3.0 + np.pi) % (2 * np.pi) - np.pi) - 0.5 * observation[1]

    names = {"observations": ["theta", "speed"], "actions": ["u"], "angles": ["theta"]}
    task = nuqups.make_task(
        **names, low=[-2], high=[2], horizon=9, target={"theta": 3}, controller=law
    )
    imitation = imitate_controller(task, REST)
    for seen in ([-3.1, 0.2], [3.1, -1.0], [2.0, 0.0]):
        assert imitation(seen) == pytest.approx(np.clip(law(seen), -2, 2))


def forgetful(observation, setpoint, total=[0.0]):  # noqa: B006
    total[0] += 1e-3
    return total[0]


@pytest.mark.parametrize(
    ("controller", "problem"),
    [
        (lambda seen, setpoint: 50 + 40 * np.sin(30 * seen), "too far from a linear law"),
        (lambda seen, setpoint: 100.0 * (seen < setpoint["temp"]), "at or past the limits"),
        (lambda seen: 3.0, "must take \\(observation, setpoint\\)"),
        (lambda seen, setpoint: setpoint - 1, "raised TypeError"),
        (lambda seen, setpoint: [1, 2], "a number for each"),
        (forgetful, "reset"),
    ],
)
def test_what_cannot_be_imitated_is_refused_at_init(controller, problem, tmp_path):
    with pytest.raises(nuqups.InputError, match=f"task.controller.*{problem}"):
        nuqups.init(tmp_path / "run", task=OVEN, controller=controller)


def test_rounded_logs_give_the_pid_at_other_setpoints_too():
    task, (seen, actions) = nuqups.make_task(**OVEN), heat(PID(), 40.0)
    log = Episode(0.0, 100, seen.round(3), actions.round(2), setpoints=np.full((100, 1), 40.0))
    imitation = imitate_logs(task, REST, [log])
    np.testing.assert_allclose(heat(imitation, 52.0)[0], heat(PID(), 52.0)[0], atol=0.3)
    pushes = iter(np.random.default_rng(0).uniform(0, 60, 20).repeat(5))
    assert imitate_logs(task, REST, [Episode(0.0, 100, *heat(lambda *_: next(pushes)))]) is None


def test_a_black_box_search_starts_at_the_controller(tmp_path):
    run = nuqups.init(tmp_path / "run", task=OVEN, controller=PID, agent="gibo")
    trial, steps = nuqups.ask(run), iter(range(100))
    seen, actions = heat(lambda observation, _: trial(observation, next(steps)))
    np.testing.assert_allclose(actions, heat(PID(), trial.setpoint["temp"])[1], atol=1e-5)
    nuqups.tell(run, {"observations": seen, "actions": actions})
    np.testing.assert_allclose(heat(nuqups.load_policy(run), 55)[1], heat(PID(), 55)[1], atol=1e-5)


def test_a_black_box_agent_tunes_a_pid_for_every_setpoint(tmp_path):
    settings = {"task": "servo", "agent": "gibo", "episodes": 40, "eval_episodes": 6}
    words = "task.target.angle=0", "task.max_change={voltage:8}"
    result = nuqups.train(*words, run_dir=tmp_path / "run", quiet=True, **settings)
    assert result.metrics[-1]["eval_return"] > 45 and result.policy.window.sums


def test_a_black_box_network_remembers_what_the_task_declares(tmp_path):
    settings = {"task": "furuta", "agent": "ars", "policy": "mlp", "eval_episodes": 0}
    words = "task.delay=1", "task.horizon=10"
    result = nuqups.train(*words, episodes=20, run_dir=tmp_path / "run", quiet=True, **settings)
    window = result.policy.window
    assert (window.changes, window.actions) == (1, 1)
    assert [path.name for path in nuqups.plot(result.run_dir)] == ["learning.png", "search.png"]
