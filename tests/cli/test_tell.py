from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nuqups
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.runs.journal import Journal, Origin
from nuqups.runs.loop import Run
from nuqups.runs.rig import learner
from tests.rigs import STAGE, lines, named, swing, write

COSTS = {k: v for k, v in STAGE.items() if k != "widths"} | {
    "reward": {"kind": "quadratic", "weights": {"x": 1}}
}


@pytest.fixture
def unlearned(monkeypatch):
    """Runs that store and keep their books, and skip the fit and the search."""
    monkeypatch.setattr(ModelBasedAgent, "learn", lambda self: {})


def init(folder="rig", **task):
    return nuqups.init(folder, "agent.effort=0.1", "rule.nodes=400", task=STAGE | task)


def log(seed, **options):
    return write(Path(f"{seed}.csv"), swing(seed=seed, **options))


def sources(folder="rig"):
    return [origin.source for _, origin in sorted(Journal(folder).origins().items())]


def stored():
    columns = "number, facts, arrays, json(origin), batch"
    return Journal("rig").sql(f"SELECT {columns} FROM episodes ORDER BY number")


def evidence(folder="rig"):
    with learner(journal := Journal(folder)) as (task, agent):
        Run(journal, agent, task, 0)
        return agent.evidence()


def test_one_glitch_costs_nothing(cli):
    clean = swing()
    [line] = nuqups.tell(init("clean"), named(clean))
    spoilt = clean.copy()
    spoilt[33, 1] = -127
    said = cli("tell", init(), write(Path("log.csv"), spoilt))
    assert "1 episode, 59 steps of 0.05 s (20 Hz)" in said and "glitch in row 35: -127" in said
    assert Journal("rig").metrics()[0]["return"] == pytest.approx(line["return"], abs=0.02)
    assert Journal("rig").episode(1).observations[33, 0] == -127

    # As a simulator, or an earlier version, would have stored it.
    episode = replace(Journal("clean").episode(1), observations=spoilt[:, 1:3])
    Journal(init("stored")).add_episodes([(episode, Origin("old.csv"))])
    nuqups.withdraw("stored")
    nuqups.withdraw("stored", undo=True)

    def earned(folder):
        policy = nuqups.load_policy(folder)
        positions = swing(21, act=lambda seen, _: policy(seen))[1:, 1]
        return np.exp(-0.5 * ((positions - 0.4) / 0.2) ** 2).sum()

    assert earned("clean") > 12
    assert [earned("rig"), earned("stored")] == pytest.approx([earned("clean")] * 2, rel=0.1)


def test_the_report_is_there_in_python(unlearned, caplog):
    told = nuqups.tell(init(), log(1, start=(1.5, 0)))
    assert told[0]["episode"] == 1 and "sets the run's period" in told.report.logs[0].notes[0]
    assert "x starts at 1.5" in told.report.findings[0] in caplog.text
    assert str(told.report).startswith("Read 1.csv: 1 episode")


def test_a_quiet_trial_contradicts_nothing():
    trial = nuqups.ask(nuqups.init("rig", task=STAGE, agent="gibo"))
    assert not nuqups.tell("rig", named(swing(21, act=trial))).report.findings


def test_a_table_of_trials_is_read_like_a_log(refused):
    nuqups.init("names", task=STAGE, agent="gibo")
    header = (nuqups.ask("names").folder / "parameters.csv").read_text().split()[0]
    rows = [
        "Trials of May",
        f"{header},Cost",
        "1,0,0,0,0,1,1,5",
        "0,1,0,0,0,1,1,n/a",
        "0,0,1,0,0,1,1,2",
    ]
    nuqups.init(
        "rig", task=STAGE | {"columns": {"return": {"header": "Cost", "scale": -1}}}, agent="gibo"
    )
    assert "row 4: fewer cells" in refused(
        "tell", "rig", write(Path("a.csv"), [*rows[:3], rows[2][2:], rows[4]])
    )
    told = nuqups.tell("rig", write(Path("b.csv"), [*rows, "Mean,,,,,,,3.5"]))
    assert [line["return"] for line in told] == [-5, None, -2]


def test_the_period_is_the_tasks_or_the_first_logs(unlearned, refused):
    assert "(20 Hz)" in refused("tell", init("stated", dt=0.02), log(1))
    nuqups.tell(init(), log(2, dt=0.025))
    assert "0.05 s (20 Hz)" in refused("tell", "rig", "1.csv")
    assert "withdraw them first" in refused("tell", "rig", "1.csv", "task.dt=0.05")
    nuqups.withdraw("rig")
    told = nuqups.tell("rig", "1.csv", log(3, dt=0.025))
    assert [line["env_steps"] for line in told] == [59, 59 + 29]
    assert "period is now 0.05 s" in refused("withdraw", "rig", "--undo")
    assert "(20 Hz)" in refused(
        "tell", nuqups.retarget("rig", "new", target={"x": 0}).run_dir, log(4, dt=0.2)
    )


def test_a_trial_that_was_logged_faster_shows_its_own_rate(unlearned):
    trial, held = nuqups.ask(init()), {}

    def act(seen, row):
        return held.setdefault(row // 10, trial(seen, row // 10))

    [line] = nuqups.tell("rig", named(swing(201, dt=0.005, act=act)))
    origin = Journal("rig").origins()[1]
    assert line["env_steps"] == 20 and origin.period == pytest.approx(0.05) and origin.asked


def test_columns_can_be_set_when_a_log_needs_them(unlearned, cli, refused, contents):
    write(Path("a.csv"), lines(swing() * [1, 1000, 1, 1], "time,Pos,speed,Cmd"))
    before = contents(init())
    assert "no column 'force'" in refused("tell", "rig", "a.csv", "task.columns.x=Pos")
    assert contents(Path("rig")) == before
    words = "task.columns.x=Pos", "task.columns.x.unit=mm", "task.columns.force=Cmd"
    assert "x is 'Pos' × 0.001" in cli("tell", "rig", "a.csv", *words)
    write(Path("b.csv"), lines(swing(seed=1) * [1, 1000, 1, 1], "time,Pos,Vel,Cmd"))
    nuqups.tell("rig", "b.csv", task={"columns": {"speed": "Vel"}})
    assert Journal("rig").episode(2).observations == pytest.approx(swing(seed=1)[:, 1:3])


def test_logs_in_different_units_are_refused(unlearned, refused):
    nuqups.tell(init(), write(Path("a.csv"), lines(swing(), "time,x [m],speed,force")))
    write(Path("b.csv"), lines(swing(seed=1), "time,x [mm],speed,force"))
    assert "b.csv has x in mm, and a.csv has it in m" in refused("tell", "rig", "b.csv")


def test_a_file_that_has_grown_adds_only_what_is_new(unlearned):
    nuqups.tell(init(), log(1))
    trial = nuqups.ask("rig")
    told = nuqups.tell(
        "rig", write(Path("1.csv"), np.vstack([swing(seed=1), swing(21, act=trial)]))
    )
    assert [line["episode"] for line in told] == [2] and Journal("rig").origins()[2].asked


def test_only_a_trials_own_log_shows_where_trials_start(unlearned):
    trial = nuqups.ask(init())
    told = nuqups.tell("rig", log(1, start=(-0.8, 0)))
    assert "not the actions of trial 1" in told.report.findings[0]
    assert evidence()[0].start.mean == (0, 0)
    trial = nuqups.ask("rig")
    nuqups.tell("rig", log(2, rows=21, start=(0.8, 0), act=trial))
    assert evidence()[0].start.mean == pytest.approx((0.8, 0), abs=0.005)


def test_each_withdrawal_takes_one_tell_and_can_be_undone(unlearned, cli, refused):
    assert "no withdrawal" in refused("withdraw", init(), "--undo")
    for seeds in [1], [2, 3], [4], [5]:
        nuqups.tell("rig", *map(log, seeds))
    whole = stored()
    nuqups.withdraw("rig", episode=1)
    assert "--undo" in cli("withdraw", "rig") and sources() == ["2.csv", "3.csv", "4.csv"]
    nuqups.withdraw("rig", episode=2)
    nuqups.withdraw("rig")
    assert sources() == ["2.csv"]
    assert [list(nuqups.withdraw("rig", undo=True)) for _ in range(4)] == [[2], [2], [4], [1]]
    assert stored() == whole
    assert Journal("rig").learned == 5

    nuqups.withdraw("rig", episode=2)  # the first of two that were told together
    nuqups.withdraw("rig", undo=True)
    assert stored() == whole
    nuqups.withdraw("rig")
    nuqups.tell("rig", "5.csv")
    assert "in the run already" in refused("withdraw", "rig", "--undo")


@pytest.mark.parametrize("agent", ["gibo", "ars"])
def test_an_undone_withdrawal_gives_the_same_next_trial(agent):
    nuqups.init("rig", task=STAGE, agent=agent)
    for _ in range(7):
        nuqups.tell("rig", total_reward=nuqups.ask("rig").policy([1.0, 1.0])[0])
    before = nuqups.ask("rig").policy.parameters
    nuqups.withdraw("rig", episode=3 if agent == "gibo" else None)
    nuqups.withdraw("rig", undo=True)
    assert np.array_equal(nuqups.ask("rig").policy.parameters, before)


def test_a_score_does_not_depend_on_how_much_was_logged():
    nuqups.init("rig", task=COSTS, agent="gibo")

    def tell(keep, **outcome):
        rows = swing(60, act=nuqups.ask("rig"), seed=Journal("rig").recorded)
        return nuqups.tell("rig", named(rows[keep]), **outcome)[0], np.square(rows[1:, 1] - 0.4)

    line, costs = tell(slice(None))
    assert line["return"] == pytest.approx(-costs[:20].sum())
    line, _ = tell(slice(2))
    assert line["return"] is None and "1 of the trial's 20 steps" in line["failure"]
    line, costs = tell([*range(9), *range(10, 21)])
    assert line["return"] == pytest.approx(-np.delete(costs[:20], [8, 9]).sum())
    assert tell(slice(2), total_reward=-3)[0]["return"] == -3
