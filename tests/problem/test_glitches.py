import gymnasium
import numpy as np
import pytest

import nuqups_envs  # noqa: F401
from nuqups.problem.arrays import wrap
from nuqups.problem.glitches import bridged, find_glitches, without_glitches
from nuqups.problem.task import make_task
from tests.rigs import read, stage, swing


def run(observations, actions, task=None):
    observations, actions = np.c_[observations], np.c_[actions]
    names = [f"y{i}" for i in range(observations.shape[1])]
    limits = {"actions": ["u"], "low": [-100], "high": [100], "horizon": 10}
    task = task or make_task(observations=names, **limits)
    return find_glitches(task, observations, actions, np.zeros(len(observations) - 1, bool))


def heater(rows=120, seed=0):
    """A temperature in steps of 1/16 degree, and the power."""
    rng, temperatures = np.random.default_rng(seed), [22.0]
    power = rng.uniform(0, 100, rows // 10).repeat(10)
    for value in power[:-1]:
        temperatures.append(temperatures[-1] + 0.01 * value - 0.015 * (temperatures[-1] - 22))
    return np.round(16 * (temperatures + rng.normal(0, 0.03, rows))) / 16, power


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [[0], [1], [30], [58], [59], [20, 21, 22], [10, 12], [5, 40]])
@pytest.mark.parametrize(("column", "value"), [(0, -127), (0, 7.5), (1, 85), (1, -40), (1, 3e300)])
def test_wild_cells_are_found(seed, rows, column, value):
    log = swing(seed=seed)
    seen = log[:, 1:3].copy()
    seen[rows, column] = value
    result = run(seen, log[:, 3], stage())
    assert np.argwhere(result.cells).tolist() == [[row, column] for row in rows]


def test_a_dropout_within_the_range_is_found():
    log = swing()
    for column in (0, 1):
        seen, row = log[:, 1:3].copy(), np.abs(log[:-2, 1 + column]).argmax()
        seen[row, column] = 0
        assert np.argwhere(run(seen, log[:, 3], stage()).cells).tolist() == [[row, column]]


def test_a_wild_cell_is_found_where_no_linear_model_fits():
    time = np.arange(200)
    true = np.where(time < 100, 0.001 * np.sin(time / 9), np.sin(time**1.5 / 20))
    seen = true + 60 * (time == 150)
    assert np.flatnonzero(run(seen, np.zeros(200)).cells).tolist() == [150]


def test_a_whole_row_of_noise_is_found():
    log = swing()
    seen = log[:, 1:3].copy()
    seen[25] = 31.7, -900
    assert np.argwhere(run(seen, log[:, 3], stage()).cells).tolist() == [[25, 0], [25, 1]]


@pytest.mark.parametrize("value", [85, -127, 0])
@pytest.mark.parametrize("rows", [[0], [0, 1], [119], [60], range(7, 120, 11), range(50, 55)])
def test_a_thermometers_sentinels_are_found(value, rows):
    true, power = heater()
    seen = true.copy()
    seen[list(rows)] = value
    result = run(seen, power)
    assert np.flatnonzero(result.cells).tolist() == list(rows)


@pytest.mark.parametrize("value", [85, 0, 1023.75])
@pytest.mark.parametrize(("first", "end", "kept"), [(40, 60, [40, 60]), (90, 120, [90])])
def test_a_long_outage_is_cut_out(value, first, end, kept):
    seen, power = heater()
    seen[first:end] = value
    task = make_task(observations=["y"], actions=["u"], low=[0], high=[100], horizon=10)
    pieces, asked = without_glitches(task, [(seen[:, None], power[:-1, None])], [True])
    assert [len(observations) for observations, _ in pieces] == kept
    assert asked == [True, False][: len(kept)]
    assert np.array_equal(pieces[0][1][:, 0], power[: first - 1])


def test_a_position_that_slips_splits_the_episode():
    log = swing()
    log[30:, 1] += 5
    assert np.flatnonzero(run(log[:, 1:3], log[:, 3], stage()).jumps).tolist() == [29]


@pytest.mark.parametrize("row", range(3, 60, 4))
def test_a_glitch_in_a_wrapped_angle_is_bridged(row):
    true = np.c_[wrap(0.9 * np.arange(64) + np.sin(np.arange(64) / 5)), np.ones(64)]
    seen = true.copy()
    seen[row, 0] = 999.5
    task = stage(angles=["x"], velocities={})
    seen[run(seen, np.zeros(64), task).cells] = np.nan
    filled = bridged(task, seen, np.zeros((64, 1)), np.zeros(63, bool))
    assert wrap(filled - true) == pytest.approx(0, abs=0.05)


def bouncing(rows, dt):
    height, speed, states = 1.0, 0.0, []
    for _ in range(rows):
        states.append([height, speed])
        for _ in range(20):
            speed -= 9.81 * dt / 20
            height += speed * dt / 20
            if height < 0:
                height, speed = 0.0, -0.8 * speed
    return np.array(states), np.zeros(rows)


def real_motions(rng):
    time, still = np.arange(150), np.zeros(150)

    def noisy(values, sd=1e-3):
        return values + rng.normal(0, sd, np.shape(values))

    pulses = np.isin(time, [40, 100]) * 1.0
    slips = np.isin(time, [30, 90, 91]) * 2.0
    dither = rng.normal(0, 0.01, 150)
    for rows in (24, 47, 150):  # the first ends at the impact
        yield f"a ball, {rows} rows", *bouncing(rows, 0.02)
    yield "a hard stop", np.c_[np.minimum(time, 70) * 0.1, time < 70], still
    yield "a fast plant's pulses", noisy(5 * np.roll(pulses, 1)), pulses
    yield "a delayed pulse", noisy(5 * np.roll(pulses, 3)), pulses
    yield "pulses over a dead zone", noisy(5 * np.roll(pulses, 1)), pulses + dither
    yield "stick and slip", noisy(np.c_[0.05 * slips.cumsum(), slips]), time / 150
    yield "one count", (rng.random(150) < 0.02) * 0.25 + 21, still
    yield "a switch", pulses, still
    yield "set-point steps", np.repeat([20.0, 60, 35, 85, 20], 30), still
    yield "a kick that decays", noisy(np.where(time >= 50, 0.6 ** (time - 50.0), 0)), still
    yield "divergence", 1.7**time * (-1) ** time, still
    yield "rest, then motion", noisy(np.where(time > 120, np.sin(time - 120.0), 0)), still
    yield "heavy-tailed noise", rng.laplace(0, 1, 150), still
    yield "a thermometer", *heater(seed=int(rng.integers(100)))


@pytest.mark.parametrize("seed", range(5))
def test_real_motion_is_left_alone(seed):
    motions = real_motions(np.random.default_rng(seed))
    assert [name for name, *log in motions if run(*log).cells.any()] == []


@pytest.mark.parametrize(
    "name", [name for name in gymnasium.registry if name.startswith("nuqups/")] + ["Hopper-v5"]
)
def test_simulated_episodes_are_left_alone(name):
    if "Synthetic" in name or "Reactor" in name:
        pytest.skip("it has no dynamics, or they blow up under such actions")
    env, rng = gymnasium.make(name), np.random.default_rng(0)
    size, box = env.observation_space.shape[0], env.action_space
    low, high = np.nan_to_num([box.low, box.high], neginf=-10, posinf=100).astype(float)
    task = make_task(
        observations=[f"y{i}" for i in range(size)],
        actions=[f"u{i}" for i in range(len(low))],
        low=low,
        high=high,
        horizon=100,
    )
    for seed, hold in enumerate([1, 3, 12]):
        seen, done = [env.reset(seed=seed)[0]], []
        for action in rng.uniform(low, high, (100, len(low))).repeat(hold, 0)[:100]:
            observation, _, terminated, truncated, _ = env.step(action.astype(box.dtype))
            seen.append(observation)
            done.append(action)
            if terminated or truncated:
                break
        assert not run(np.array(seen), np.array([*done, action]), task).cells.any()


@pytest.mark.parametrize("declared", [False, True])
def test_a_real_pulse_in_a_measured_input_is_kept(declared):
    true, power = heater()
    door = 5 + np.sin(np.arange(120) / 9) + 20 * (np.arange(120) == 50)
    names = {"observations": ["temp", "door"], "actions": ["u"], "low": [0], "high": [100]}
    task = make_task(**names, horizon=10, disturbances=["door"] if declared else [])
    log = {"observations": np.c_[true, door], "actions": power[:-1, None]}
    [piece] = (reading := read(log, task)).pieces
    assert np.array_equal(piece.recorded, log["observations"])
    assert any("glitch" in finding for finding in reading.findings) != declared


def test_a_last_row_that_blew_up_is_left_out():
    log = swing()
    log[-1, 1:3] = -2e110, 5e112
    [(seen, _)], _ = without_glitches(stage(), [(log[:, 1:3], log[:-1, 3:])], [True])
    assert np.array_equal(seen, log[:-1, 1:3])
