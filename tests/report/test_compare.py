import csv

import numpy as np
import pytest
import scipy.stats

from nuqups.cli.main import run as command
from nuqups.errors import InputError
from nuqups.plots.compare import View, compare, curves_figure, table
from nuqups.plots.statistics import curve, estimate
from nuqups.plots.sweep import load_groups
from nuqups.runs.journal import Journal, Update


def write_run(folder, seed, returns, agent="nuqups", task="car", tested=True, **settings):
    config = {"choices": {"task": task, "agent": agent}, "seed": seed, "episodes": len(returns)}
    journal = Journal.create(folder, config | {"agent": {"_target_": agent, **settings}})
    for number, value in enumerate(returns, 1):
        line = {"episode": number, "return": value, "cpu_seconds": 2.0 * number}
        line["env_steps"] = 10 * (seed + 1) * number
        if value is None:
            line["failure"] = "fell over"
        elif tested:
            line |= {"eval_return": value + 100, "eval_success": value / 10}
        journal.add_update(Update([line], policy={}, state=b"", forecasts={}), reversible=False)


def rows(text):
    lines = [line for line in text.splitlines() if line.startswith("|")][2:]
    return [[cell.strip() for cell in line[1:-1].split(" | ")] for line in lines]


def test_the_interval_is_students():
    values = [1.0, 4.0, 9.5]
    line = curve([[{"episode": 7, "x": value}] for value in values], "x")
    interval = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert np.r_[line.lows, line.highs] == pytest.approx(interval)


def test_a_sweep_is_grouped_by_everything_but_the_seed(tmp_path, capsys):
    for seed in range(2):
        write_run(tmp_path / f"a/{seed}", seed, [1, 8 + seed], effort=1)
        write_run(tmp_path / f"b/{seed}", seed, [1, 2], effort=2)
    write_run(tmp_path / "c", 0, [3], agent="pilco", starts=4)

    command(["compare", str(tmp_path), str(tmp_path / "a")])

    assert rows(capsys.readouterr().out) == [
        ["car", "agent=nuqups agent.effort=1", "2", "2", "108.5 ± 6.35", "1/2", "0", "4.0"],
        ["car", "agent=nuqups agent.effort=2", "2", "2", "102 ± 0", "0/2", "0", "4.0"],
        ["car", "agent=pilco", "1", "1", "103", "0/1", "0", "2.0"],
    ]
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_short_failed_untested_and_empty_runs(tmp_path, caplog):
    write_run(tmp_path / "long", 0, [None, 2, 50], tested=False)
    write_run(tmp_path / "short", 1, [1, 4])
    write_run(tmp_path / "again", 1, [1])
    write_run(tmp_path / "empty", 2, [])
    [row] = rows(compare([tmp_path]))
    assert row[2:7] == ["2", "2", "3 ± 12.7", "0/1", "1"]
    assert "repeats" in caplog.text and "left out" in caplog.text


def test_each_task_has_a_panel_and_names_stay_text(tmp_path):
    write_run(tmp_path / "a", 0, [1, 2], task="$\\nope$", agent="a|b\n<i>$\\no$")
    write_run(tmp_path / "b", 0, [3, 5], task="other")
    groups = load_groups([tmp_path])
    figure = curves_figure(groups, View("return"))
    figure.savefig(tmp_path / "curves.png")
    assert [plot.lines[0].get_ydata().tolist() for plot in figure.axes] == [[1, 2], [3, 5]]
    assert rows(table(groups, View("return")))[0][1] == "agent=a\\|b \\<i>$\\\\no$"


def test_bad_input_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no run"):
        compare([tmp_path])
    with pytest.raises(InputError, match="is not a folder"):
        compare([tmp_path / "missing"])
    write_run(tmp_path / "a", 0, [1])
    with pytest.raises(InputError, match="Did you mean 'return'"):
        compare([tmp_path], metric="retrun")
    with pytest.raises(InputError, match="must end in"):
        compare([tmp_path], tmp_path / "a/config.yaml")


def test_every_failure_shows_even_after_the_last_good_episode(tmp_path):
    write_run(tmp_path / "a", 0, [1, None, None], agent="a")
    write_run(tmp_path / "b", 0, [None, None], agent="b")
    write_run(tmp_path / "c", 0, [1], agent="c")
    line = {"episode": 2, "return": -1, "cpu_seconds": 1, "eval_return": -1, "eval_failures": 9}
    update = Update([line], policy={}, state=b"", forecasts={})
    Journal(tmp_path / "c").add_update(update, reversible=False)
    assert [row[6] for row in rows(compare([tmp_path]))] == ["2", "2", "0, and 9 in tests"]
    [plot] = curves_figure(load_groups([tmp_path]), View("return")).axes
    crosses = [list(line.get_xdata()) for line in plot.lines if line.get_marker() == "x"]
    assert crosses == [[2, 3], [1, 2], [2]]
    assert "9 in tests" in plot.get_legend().get_texts()[2].get_text()


def test_the_interquartile_mean_and_its_bootstrap_are_scipys():
    values = np.random.default_rng(0).standard_t(2, 21)

    def trimmed(sample, axis=-1):
        return scipy.stats.trim_mean(sample, 0.25, axis)

    interval = scipy.stats.bootstrap([values], trimmed, method="percentile", random_state=1)
    centre, *ends = estimate(values, "iqm")
    assert centre == pytest.approx(trimmed(values))
    assert ends == pytest.approx(interval.confidence_interval, abs=0.06)


def test_on_the_axis_of_steps_each_run_counts_with_its_last_result(tmp_path):
    write_run(tmp_path / "a", 0, [1, 2, 3], tested=False)  # at 10, 20 and 30 steps
    write_run(tmp_path / "b", 1, [10, 20], tested=False)  # at 20 and 40
    line = curve(load_groups([tmp_path])[0].runs, "return", "steps")
    assert line.places.tolist() == [20, 30, 40] and line.centres.tolist() == [6, 6.5, 11.5]
    assert rows(compare([tmp_path], axis="steps", thresholds=["3"]))[0][-1] == "25 (2/2)"


def test_tables_for_a_paper(tmp_path, capsys):
    for seed, returns in enumerate([[-9, -1, -1], [-9, -9, -2], [-9, -9, -9]]):
        write_run(tmp_path / f"a{seed}", seed, returns, tested=False, task="a_car")
    write_run(tmp_path / "b", 0, [-9], agent="=1+1 \\input{x}", tested=False, task="a_car")
    files = [tmp_path / name for name in ("t.csv", "t.tex", "curves.csv")]
    words = ["--statistic", "iqm", "--threshold", "-5", "--rename", "nuQuPS", "Ours & co"]
    words += ["--table", files[0], "--table", files[1], "--out", files[2]]

    command(["compare", str(tmp_path), *map(str, words)])

    assert [row[-1] for row in rows(capsys.readouterr().out)] == ["not reached (0/1)", "3 (2/3)"]
    other, ours = csv.DictReader(files[0].read_text().splitlines())
    assert other["name"].startswith("'=") and other["low"] == ""
    assert (float(ours["return_iqm"]), float(ours["to_threshold"])) == (-4, 3)
    latex = files[1].read_text()
    assert "a\\_car & Ours \\& co & 3 & 3 & $-$4 (" in latex and "\\input" not in latex
    assert len(files[2].read_text().splitlines()) == 1 + 1 + 3
    with pytest.raises(InputError, match="Did you mean 'a_car'"):
        compare([tmp_path], thresholds=["a_cat=1"])


def test_scores_are_pooled_over_tasks_and_unfinished_runs_are_named(tmp_path):
    for seed, (car, pole) in enumerate([(0, 100), (100, 300)]):
        write_run(tmp_path / f"car{seed}", seed, [car])
        write_run(tmp_path / f"pole{seed}", seed, [pole], task="pole", effort=1)
    write_run(tmp_path / "crashed", 2, [])
    text = compare([tmp_path], tmp_path / "curves.csv", thresholds=["car=200", "pole=400"])
    assert rows(text)[-1] == ["agent=nuqups", "2", "4", "0.75 (0.5, 1)"]
    assert f"{tmp_path / 'crashed'}: 0 of 1 episodes" in text


def test_random_actions_are_a_baseline(tmp_path, capsys):
    command(["train", "task=cartpole_v1", "agent=ars", "episodes=1", f"run_dir={tmp_path}"])
    command(["compare", str(tmp_path), "--random", "--out", str(tmp_path / "curves.csv")])
    *_, baseline = rows(capsys.readouterr().out)
    assert baseline[1] == "random actions" and 15 < float(baseline[4].split()[0]) < 35
