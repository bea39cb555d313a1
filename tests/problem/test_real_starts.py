import numpy as np
import pytest

from nuqups.problem.real_starts import with_real_start
from tests.rigs import stage, swing


def episodes(*starts):
    return [swing(start=(x, 0), seed=seed)[:, 1:3] for seed, x in enumerate(starts)]


def test_trials_move_the_start_only_along_the_states_that_differ():
    start = with_real_start(stage(), episodes(1.0, 1.2), [True, True]).start
    assert start.mean == pytest.approx([1.1, 0], abs=0.005)
    assert start.sd == pytest.approx([0.1, 0.02], abs=0.005)
    box = with_real_start(stage(start={"low": -0.05, "high": 0.05}), episodes(1.0), [True]).start
    assert box.low == pytest.approx([0.95, -0.05], abs=0.005)


def test_a_start_that_the_trials_bear_out_stays():
    task = stage()
    assert with_real_start(task, episodes(0.03, -0.05), [True, True]) is task
    assert with_real_start(task, episodes(0, 0, 0, 1), [True] * 4) is task
    assert with_real_start(task, episodes(1, 1, 1, 0), [False, False, False, True]) is task
    exact, noisy = stage(start={"mean": 0, "sd": 0}), swing(noise=0.01, hold=5)[:, 1:3]
    assert with_real_start(exact, [noisy], [True]) is exact


def test_pieces_of_a_long_log_and_a_dead_sensor_show_no_start():
    task, log = stage(), swing(400)[:, 1:3]
    assert with_real_start(task, np.split(log[40:], 6), [False] * 6) is task
    assert with_real_start(task, episodes(1.0), [False]) is task
    assert with_real_start(task, [log, log * [0, 1] + [7, 0]], [True, True]) is task


@pytest.mark.parametrize("logs", [episodes(1, 1, 1), [swing()[:, 1:3] * [0.05, 1] + [1, 0]]])
def test_other_logs_only_widen_the_start(logs):
    start = with_real_start(stage(), logs, [False] * len(logs)).start
    assert [start.mean[0], start.sd[0]] == pytest.approx([0.5, 0.5], abs=0.005)


def test_angles_are_compared_the_short_way():
    task = stage(angles=["x"], start={"mean": {"x": np.pi}, "sd": 0.02})
    assert with_real_start(task, [swing()[:, 1:3] - [np.pi, 0]], [True]) is task
    logs = [swing()[:, 1:3] + [offset, 0] for offset in (0.02, -0.02)]
    assert with_real_start(task, logs, [True, True]).start.sd[0] < 0.03
