"""A task that is only `parameters`."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gibo
import nuqups
from nuqups.cli.main import main
from nuqups.runs.journal import Journal

TASK = """parameters:
  kp: {start: 2, low: 1e-2, high: 100, log: true}
  ki: {start: 0.1, low: 1e-3, high: 10}
  filter.hz: {start: 50, low: 50, high: 50}
"""
HEADER = "kp,ki,filter.hz,return"


def rig(gains):
    score = -(np.log(gains["kp"] / 20) ** 2) - np.log(gains["ki"]) ** 2
    return float(score), {"overshoot": gains["kp"] / 10 - 1}


@pytest.fixture
def run(cli):
    Path("gains.yaml").write_text(TASK)
    cli("init", "run", "task=gains.yaml", "agent=gibo")
    return Path("run")


def drive(run, count):
    asked = []
    for _ in range(count):
        asked.append(nuqups.ask(run).parameters)
        score, limits = rig(asked[-1])
        nuqups.tell(run, total_reward=score, constraints=limits)
    return asked


def row(path):
    [values] = csv.DictReader(path.read_text().splitlines())
    return {name: float(value) for name, value in values.items()}


def test_the_shell_gives_the_librarys_trials_and_exports_its_answer(run, cli):
    bounds = {"kp": (0.01, 100), "ki": (1e-3, 10), "filter.hz": (50, 50)}
    expected = gibo.maximize(rig, {"kp": 2, "ki": 0.1, "filter.hz": 50}, 14, bounds)
    for trial in expected.history:
        gains = row(Path(cli("ask", run).strip()) / "parameters.csv")
        assert gains == trial.x
        limit = f"overshoot={trial.constraints['overshoot']}"
        said = cli("tell", run, "--return", trial.y, "--constraint", limit)
        assert ("BEYOND" in said) != trial.allowed
    assert nuqups.load_parameters(run) == expected.x and 7 < expected.x["kp"] <= 10

    table, record, header = map(Path, cli("export", run, "name=loop").split())
    assert row(table) == json.loads(record.read_text()) == expected.x
    if shutil.which("cc"):
        Path("a.c").write_text(f'#include "{header}"\nint main(void) {{ return LOOP_FILTER_HZ; }}')
        assert subprocess.run("cc a.c && ./a.out", shell=True).returncode == 50
    assert [Path(name).stem for name in cli("plot", run).split()] == ["learning", "parameters"]
    assert "run" in cli("compare", run)
    events = EventAccumulator(str(run)).Reload()
    for tag in ("return", "parameters/kp", "constraints/overshoot", "recommended/ki"):
        assert len(events.Scalars(tag)) == 14


def test_a_withdrawn_trial_is_asked_again_and_can_be_restored(run):
    asked = drive(run, 6)
    following = nuqups.ask(run).parameters
    nuqups.withdraw(run)
    assert nuqups.ask(run).parameters == asked[-1]
    nuqups.withdraw(run, undo=True)
    assert nuqups.ask(run).parameters == following
    nuqups.withdraw(run, episode=2)
    assert [line["parameters/kp"] for line in Journal(run).metrics()] == [
        gains["kp"] for gains in asked[:1] + asked[2:]
    ]


@pytest.mark.parametrize("column", ["overshoot", "constraint_overshoot"])
def test_past_trials_with_notes_and_a_failure_are_used_at_once(run, cli, refused, column):
    rows = [f"trial,{HEADER},{column},notes"]
    for i, (kp, ki) in enumerate([(9, 1), (20, 1), (3, 0.2), (5, 0), (8, 3)]):
        score, limits = rig({"kp": kp, "ki": ki or 1e-4})
        rows.append(f"{i},{kp},{ki},50,{score},{limits['overshoot']},fine")
    Path("past.csv").write_text("\n".join([*rows, "5,90,9,50,,,tripped"]))
    said = cli("tell", run, "past.csv")
    assert "6 trials" in said and "'overshoot' for constraints" in said and "'notes'" in said
    assert nuqups.load_parameters(run) == pytest.approx({"kp": 9, "ki": 1, "filter.hz": 50})
    assert "told already" in refused("tell", run, "past.csv")
    assert 4 < nuqups.ask(run).parameters["kp"] < 14
    assert "--constraint overshoot=X" in refused("tell", run, "--return", 1)


def test_nothing_is_recommended_until_a_trial_keeps_the_limits(run, cli, refused):
    cli("ask", run)
    assert "Recommended: nothing" in cli("tell", run, "--return", 1, "--constraint", "heat=3")
    assert "kept every constraint" in refused("export", run)
    cli("ask", run)
    assert "FAILED" in cli("tell", run, "--failed")
    cli("plot", run)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--return", 1], "--constraint overshoot=X"),
        (["--return", 1, "--constraint", "overshot=1"], "overshot"),
        (["--return", 1, "--constraint", "overshoot"], "NAME=NUMBER"),
        (["--return", 1, *["--constraint", "overshoot=1"] * 2], "twice"),
        (["--constraint", "overshoot=1"], "--return"),
        (["past.csv"], "a trial is waiting"),
    ],
)
def test_a_bad_outcome_is_refused_and_the_trial_still_waits(run, refused, words, message):
    drive(run, 1)
    waiting = nuqups.ask(run)
    assert message in refused("tell", run, *words)
    assert nuqups.ask(run) == waiting


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\n1,1,50,0\n1,1,60,0", "row 3: parameter 'filter.hz' is pinned"),
        (f"{HEADER}\n-1,1,50,0", "row 2: parameter 'kp' has a log scale"),
        ("kp,filter.hz,return\n1,50,0", "no column 'ki'"),
    ],
)
def test_a_bad_table_is_refused_by_its_row(run, refused, text, message):
    Path("past.csv").write_text(text)
    assert message in refused("tell", run, "past.csv")
    assert Journal(run).recorded == 0


@pytest.mark.parametrize(
    ("task", "words", "message"),
    [
        ("parameters: {kp: {low: 0}}", [], "kp.start"),
        ("parameters: {kp: {start: 1, hihg: 2}}", [], "hihg"),
        ("parameters: {kp: {start: 3, high: 2}}", [], "'kp' starts at 3"),
        ("parameters: {kp: {start: 0, log: true}}", [], "positive start"),
        ("parameters: {'=cmd': {start: 0}}", [], "begin with a letter"),
        ("parameters: {kp: {start: 0}}\nhorizon: 5", [], "horizon"),
        ("parameters: {kp: {start: 0}}", ["agent=ars"], "agent=gibo"),
    ],
)
def test_a_bad_task_is_refused_by_name(refused, task, words, message):
    Path("bad.yaml").write_text(task)
    assert message in refused("init", "run", "task=bad.yaml", *words)
    assert not Path("run").exists()


def test_commands_that_need_a_policy_say_so(run, refused):
    drive(run, 1)
    assert "no simulator" in refused("train", "task=gains.yaml", "agent=gibo")
    assert "no simulator" in refused("resume", run)
    for command in ("eval", "video"):
        assert "holds parameters" in refused(command, run)
    assert "model-based" in refused("retarget", run, "other", "task.target.x=1")


def test_from_python_the_task_is_a_dict_and_gibo_is_the_default():
    run = nuqups.init("run", task={"parameters": {"x": {"start": 0, "low": -1, "high": 1}}})
    for _ in range(12):
        nuqups.tell(run, total_reward=-((nuqups.ask(run).parameters["x"] - 0.4) ** 2))
    assert nuqups.load_parameters(run)["x"] == pytest.approx(0.4, abs=0.01)


def test_a_column_that_may_be_a_broken_constraint_is_asked_about(run, cli, refused):
    Path("past.csv").write_text(f"run,{HEADER},heat,who\n1,9,1,50,5,2,Al\n2,20,1,50,7,0.4,Bo\n")
    assert "is 'heat' a constraint" in refused("tell", run, "past.csv")
    assert "Recommended: nothing" in cli("tell", run, "past.csv", "task.constraints=[heat]")
    assert "kept every constraint" in refused("export", run)
    assert nuqups.ask(run).parameters["kp"] not in (pytest.approx(9), pytest.approx(20))


@pytest.mark.parametrize("cells", [("3%", "12.5 %"), ("4 mm", ""), ("TRUE", "TRUE"), ("-2K", "1")])
def test_a_measurement_in_words_is_asked_about_too(run, refused, cells):
    Path("past.csv").write_text(f"{HEADER},heat\n9,1,50,5,{cells[0]}\n20,1,50,7,{cells[1]}\n")
    assert "is 'heat' a constraint" in refused("tell", run, "past.csv")


def test_a_stored_gain_keeps_its_sign_unless_it_has_changed_it():
    linear = {"start": 2, "log": False}
    run = nuqups.init("run", task={"parameters": {"kp": linear, "offset": dict(linear)}})
    Path("past.csv").write_text("kp,offset,return\n2,2,1\n3,-1,1\n")
    nuqups.tell(run, "past.csv")
    waiting = nuqups.ask(run).parameters
    Journal(run).amend_config({"task": {"parameters": {n: {"start": 2} for n in waiting}}})
    asked = []
    for _ in range(12):
        asked.append(nuqups.ask(run).parameters)
        nuqups.tell(run, total_reward=1.0)
    assert asked[0] == waiting and all(0.2 < values["kp"] < 20 for values in asked)
    assert "log" not in Journal(run).config["task"]["parameters"]["offset"]
    nuqups.withdraw(run, episode=3)


def test_a_wide_table_is_read_once(run, cli, refused):
    extra = "".join(f",c{n}" for n in range(600))
    rows = [f"{kp},1,50,{kp}" + ",-1.5" * 600 for kp in (1, 2, 3)]
    Path("past.csv").write_text("\n".join([HEADER + extra, *rows]))
    assert "'task.constraints=[]'" in refused("tell", run, "past.csv")
    assert "3 trials" in cli("tell", run, "past.csv", "task.constraints=[]")


def test_gains_that_are_told_again_with_a_broken_constraint_are_dropped(run, cli, refused):
    table = f"{HEADER},heat\n3,1,50,1,-2\n9,1,50,5,-1\n"
    Path("past.csv").write_text(table)
    cli("tell", run, "past.csv")
    assert nuqups.load_parameters(run)["kp"] == pytest.approx(9)
    Path("past.csv").write_text(f"{table}9,1,50,5,0.5\n")
    assert "1 trials" in cli("tell", run, "past.csv")
    assert nuqups.load_parameters(run)["kp"] < 8.9
    assert "trial 3 ran these values and broke heat" in refused("export", run, "episode=2")
    assert cli("export", run, "episode=2", "--force")


def test_a_repeated_trial_says_why(run, cli, capsys):
    Path("past.csv").write_text(f"{HEADER}\n2,0.1,50,1\n3,0.1,50,2\n")
    cli("tell", run, "past.csv")
    tried = [2, 3]
    while not any(np.isclose(kp := nuqups.ask(run).parameters["kp"], tried)):
        nuqups.tell(run, total_reward=-((kp - 4) ** 2))
        tried.append(kp)
    main(["ask", str(run)])
    assert "It repeats trial" in capsys.readouterr().err
