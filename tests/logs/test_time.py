from datetime import datetime, timedelta

import numpy as np
import pytest

from nuqups.errors import InputError
from tests.rigs import lengths, lines, named, read, stage, swing, write

MIDNIGHT = datetime(2031, 3, 4, 23, 59, 59)


def moment(form):
    return lambda seconds: form(MIDNIGHT + timedelta(seconds=seconds))


CLOCKS = {
    "t": str,
    "T": str,
    "Time (sec)": str,
    "time(ms)": lambda s: round(1000 * s),
    "t_us": lambda s: round(1e6 * s),
    "millis": lambda s: round(1000 * s),
    "Elapsed Time [min]": lambda s: s / 60,
    "%time": lambda s: 1_700_000_000_000_000_000 + round(1e9 * s),
    "DateTime": lambda s: f"{47910.5 + s / 86400:.12f}",
    "timestamp": moment(lambda m: m.isoformat() + "+02:00"),
    "TIME": moment(lambda m: f"{m:%H:%M:%S.%f}"),
    "Date Time": moment(lambda m: f"{m:%d/%m/%Y %I:%M:%S.%f %p}"),
}


def timed(tmp_path, log, header, form):
    rows = [f"{form(t)},{x},{v},{u}" for t, x, v, u in log.tolist()]
    return write(tmp_path / "log.csv", [f"{header},x,speed,force", *rows])


@pytest.mark.parametrize("header", CLOCKS)
def test_a_clock_is_used_unasked(header, tmp_path):
    log = np.delete(swing(), [40, 41], 0)
    reading = read(timed(tmp_path, log, header, CLOCKS[header]))
    assert reading.period == pytest.approx(0.05, rel=1e-4) and lengths(reading) == [40, 18]


@pytest.mark.parametrize(
    "settings",
    [
        {"time": "tick", "columns": {"time": "ms"}},
        {"time": "tick [ms]"},
        {"columns": {"time": {"header": "tick", "scale": 0.001}}},
    ],
)
def test_the_task_names_another_clock(settings, tmp_path):
    path = timed(tmp_path, swing(), "tick", lambda s: 1000 * s)
    assert read(path, stage(**settings)).period == pytest.approx(0.05)
    with pytest.raises(InputError, match="no time column 'tock'"):
        read(path, stage(time="tock"))


def test_bare_milliseconds_are_known_by_the_period_of_the_run():
    reading = read(named(swing() * [1000, 1, 1, 1]), period=0.05)
    assert reading.period == pytest.approx(0.05) and lengths(reading) == [60]


def test_what_is_no_clock_is_left_alone(tmp_path):
    warmth = np.random.default_rng(0).normal(21, 0.1, 60)
    assert read(named(swing()) | {"time": warmth}, stage(time=False)).period is None
    assert read(timed(tmp_path, swing(), "T", lambda s: warmth[round(20 * s)])).period is None
    assert read(timed(tmp_path, swing(), "time", lambda s: "morning")).period is None


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "kind", ["jitter", "slow loop", "one late", "one wild", "15.6 ms", "whole seconds"]
)
def test_rough_clocks_split_only_at_a_true_gap(kind, seed):
    log, rng = swing(200, dt=0.02), np.random.default_rng(seed)
    time = log[:, 0] + rng.uniform() + 5 * (np.arange(200) >= 120)
    log[:, 0] = {
        "jitter": time + rng.uniform(-0.006, 0.006, 200),
        "slow loop": time + rng.exponential(0.0008, 200).cumsum(),
        "one late": time + 0.018 * (np.arange(200) == 50),
        "one wild": time * (np.arange(200) != 50),
        "15.6 ms": time // 0.015625 * 0.015625,
        "whole seconds": time // 1,
    }[kind]
    reading = read(named(log), period=0.02)
    assert lengths(reading) == [120, 80] and reading.period == pytest.approx(0.02, rel=0.06)


def test_restarts_and_lost_rows_split_and_repeated_rows_do_not():
    first, second = swing(30), np.delete(swing(40, seed=1), 25, 0)
    reading = read(named(np.vstack([first[:10], first[9:], second])))
    assert lengths(reading) == [30, 25, 14]
    assert [piece.begins for piece in reading.pieces] == [True, True, False]
    assert "row 32 (time restarts); row 57 (time jumps)" in reading.table.notes[1]


@pytest.mark.parametrize("label", ["episode", "Trial", "run_id", "Trial #"])
def test_a_label_splits_files_and_arrays(label, tmp_path):
    log, labels = swing(9), ["a", "a", "a", "b", "b", "b", "b", "a", "a"]
    rows = [f"{name},{row}" for name, row in zip([label, *labels], lines(log), strict=True)]
    arrays = {"observations": log[:, 1:3], "actions": log[:, 3], label: labels}
    np.savez(tmp_path / "log.npz", **arrays)
    sparse = arrays | {"actions": np.delete(log[:, 3], [2, 6, 8])}
    for source in write(tmp_path / "log.csv", rows), arrays, tmp_path / "log.npz", sparse:
        reading = read(source)
        assert lengths(reading) == [3, 4, 2]
        assert np.array_equal(reading.pieces[1].actions[:, 0], log[3:6, 3])


def test_without_a_clock_a_second_header_begins_an_episode(tmp_path):
    parts = [lines(swing(20, seed=seed)[:, 1:], "x,speed,force") for seed in (0, 1)]
    assert lengths(read(write(tmp_path / "log.csv", parts[0] + parts[1]))) == [20, 20]


@pytest.mark.parametrize(("ratio", "skip"), [(2, 0), (4, 3), (10, 0), (10, 4)])
def test_a_faster_log_of_held_actions_gives_the_rows_of_the_decisions(ratio, skip):
    log = swing(30 * ratio + 1, dt=0.05 / ratio, hold=ratio)
    [piece] = read(named(log[skip:]), period=0.05).pieces
    kept = log[ratio * (skip > 0) :: ratio]
    assert np.array_equal(piece.observations, kept[:, 1:3])
    assert np.array_equal(piece.actions[:, 0], kept[:-1, 3])


def test_a_smooth_log_is_resampled_at_any_ratio():
    slow = swing(41, dt=0.05, noise=0, act=lambda _, row: [np.sin(3 * 0.05 * (row + 0.5))])
    fast = swing(101, dt=0.02, noise=0, act=lambda _, row: [np.sin(3 * 0.02 * (row + 0.5))])
    [piece] = read(named(fast), period=0.05).pieces
    assert piece.observations == pytest.approx(slow[:, 1:3], abs=0.02)
    assert piece.actions[:, 0] == pytest.approx(slow[:-1, 3], abs=0.01)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (swing(dt=0.1), r"\(10 Hz\).*\(20 Hz\). A slower"),
        (swing(dt=0.04), r"\(25 Hz\).*\(20 Hz\). A faster"),
        (swing(200, dt=0.01, hold=1), r"\(100 Hz\).*\(20 Hz\).*actions change"),
        (swing()[::-1], "row 2: time runs backwards"),
        (np.vstack([swing(), swing(20)[::-1]]), "time runs backwards"),
        (np.vstack([swing(200), swing(dt=0.2)]), r"\(5 Hz\).*\(20 Hz\)"),
        (np.vstack([swing(200), swing(dt=0.01)]), r"\(100 Hz\).*\(20 Hz\)"),
        (np.vstack([swing(200), swing(dt=0.0625)]), r"\(16 Hz\).*\(20 Hz\)"),
    ],
)
def test_other_rates_are_refused_by_name(log, message):
    with pytest.raises(InputError, match=message):
        read(named(log), period=0.05)


def test_rows_at_no_rate_are_refused():
    log = swing(200)
    log[:, 0] = np.random.default_rng(0).exponential(0.05, 200).cumsum()
    with pytest.raises(InputError, match="one rate"):
        read(named(log))


@pytest.mark.parametrize(
    "header",
    [
        ["sampling_time,x,speed,force"],
        ["time_exp,x,speed,force"],
        ["LogTime (s),x,speed,force"],
        ["t_rel,x,speed,force"],
        ["Time,x,speed,force", ",x,speed,force", ",m,m/s,N"],
        ["Time,Position,Speed of the stage,Drive", "s,x,speed,force"],
        [",x,speed,force", "time,,,"],
    ],
)
def test_a_clock_is_found_under_any_usual_header(header, tmp_path):
    rows = lines(np.delete(swing(), range(20, 30), 0))[1:]
    reading = read(write(tmp_path / "log.csv", [*header, *rows]))
    assert lengths(reading) == [20, 30] and reading.period == pytest.approx(0.05)


def test_of_several_columns_named_like_time_the_clock_is_the_one_that_advances():
    log = named(swing())
    times = log.pop("time")
    others = {"sampling_time": np.full(60, 0.05), "cycle_time": log["x"] ** 2, "T": log["x"]}
    assert read(log | others).period is None
    assert read(log | others | {"time_since_start": times}).period == pytest.approx(0.05)
