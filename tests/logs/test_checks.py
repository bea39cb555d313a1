import numpy as np
import pytest

from nuqups.errors import InputError
from tests.rigs import named, read, stage, swing

DEGREES = [1, 180 / np.pi, 180 / np.pi, 1]


def findings(log, **task):
    return " ".join(read(named(log), stage(**task)).findings)


def regulate(seen, row):
    return np.clip([3 * (0.4 - seen[0]) - seen[1] + 1.2], -3, 3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", [0, 0.001, 0.02])
@pytest.mark.parametrize("way", [{"hold": 1}, {"hold": 8}, {"act": regulate}])
def test_a_sound_log_contradicts_nothing(seed, noise, way):
    assert not findings(swing(100, seed=seed, noise=noise, **way), angles=["x"])


def test_a_dead_sensor_is_named():
    log = swing(100)
    log[60:, 1] = log[59, 1]
    assert f"x stays at {log[59, 1]:.6g} from row 60 on" in findings(log)
    log[:, 1] = 0
    assert "x stays at 0 whatever the action" in findings(log)
    log[:, 1] = np.random.default_rng(0).normal(0, 0.01, 100)
    assert "x shows only noise" in findings(log)


def test_a_start_and_a_target_far_from_the_data_are_named():
    assert "x starts at 1.5, far from task.start's 0" in findings(swing(start=(1.5, 0)))
    assert "the target of x, 400, is far outside" in findings(swing(), target={"x": 400})


@pytest.mark.parametrize("hold", [1, 3, 10])
def test_a_late_action_is_named_and_can_be_declared(hold):
    log = swing(100, hold=hold)
    late = log.copy()
    late[1:, 3] = log[:-1, 3]
    assert "force seems logged one row late" in findings(late)
    reading = read(named(late), stage(columns={"force": {"late": 1}}))
    assert np.array_equal(reading.pieces[0].actions[:, 0], log[:-1, 3]) and not reading.findings


def test_a_velocity_that_is_not_its_positions_is_named():
    log = swing(100)
    assert "speed has the opposite sign" in findings(log * [1, 1, -1, 1])
    assert "x moves 0.01 times as far" in findings(log * [1, 1, 100, 1])[:200].replace(
        "0.0101", "0.01"
    )
    log[:, 2] = log[:, 1]
    assert "speed is not the velocity of x" in findings(log)


@pytest.mark.parametrize(
    "log",
    [
        swing() * DEGREES,
        swing(800, dt=0.004, hold=40, noise=1e-5) * DEGREES,  # no step is large
        swing(noise=1e-5) * [1, 0.05, 0.05, 1] * [1, 180 / np.pi, 1, 1],  # beside rad/s
    ],
)
def test_degrees_under_angles_are_refused(log):
    with pytest.raises(InputError, match=r"must be in radians.*task.columns: \{x: deg"):
        read(named(log), stage(angles=["x"], dt=log[1, 0]), period=log[1, 0])
    read(named(log), stage(angles=["x"], columns={"x": "rad"}))


@pytest.mark.parametrize("gravity", [0, 20])
@pytest.mark.parametrize("wrapped", [False, True])
def test_many_turns_are_no_sign_of_degrees(gravity, wrapped):
    rng, angle, speed, rows = np.random.default_rng(0), 0.0, 0.0, []
    for row, force in enumerate(rng.uniform(-3, 3, 15).repeat(20)):
        seen = (angle + np.pi) % (2 * np.pi) - np.pi if wrapped else angle
        rows.append([0.05 * row, seen, speed, force])
        for _ in range(10):
            speed += 0.005 * (12 * force - gravity * np.sin(angle) - speed)
            angle += 0.005 * speed
    assert wrapped or np.ptp(np.array(rows)[:, 1]) > 20
    assert not findings(np.array(rows), angles=["x"])


def test_an_angle_that_is_held_where_its_encoder_wraps_is_no_dead_sensor():
    log = swing(200)
    log[:20, 1], log[20:, 1] = np.linspace(3, 0, 20), np.random.default_rng(0).normal(0, 0.01, 180)
    log[:, 1] %= 2 * np.pi
    assert "only noise" not in findings(log, angles=["x"])


@pytest.mark.parametrize("seed", range(12))
def test_feedback_on_an_unstable_plant_is_not_taken_for_a_late_action(seed):
    rng, x, total, last, rows = np.random.default_rng(seed), 0.0, 0.0, 0.0, []
    integral, derivative, dither = rng.choice([0, 1], 3) * [0.3, 1.0, 0.01]
    for _ in range(200):
        total += x
        force = -5 * x - integral * total - derivative * (x - last) + dither * rng.normal()
        rows.append([x, force])
        last, x = x, 1.2 * x + 0.1 * force + 0.01 * rng.normal()
    task = stage(observations=["x"], velocities={})
    found = read(dict(zip(["x", "force"], np.transpose(rows), strict=True)), task).findings
    assert "late" not in " ".join(found)
