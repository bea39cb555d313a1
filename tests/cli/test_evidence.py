"""What a run stores of failures and repeats, and what it then agrees to export."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import nuqups
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.runs.journal import Journal
from tests.rigs import STAGE, lines, named, swing, write


@pytest.fixture(autouse=True)
def told(monkeypatch):
    """What the agent is told. It skips the fit and the search."""
    pairs, observe = [], ModelBasedAgent.observe
    monkeypatch.setattr(ModelBasedAgent, "learn", lambda self: {})
    monkeypatch.setattr(
        ModelBasedAgent, "observe", lambda self, *pair: pairs.append(pair) or observe(self, *pair)
    )
    return pairs


def init(*words, **task):
    return nuqups.init("rig", "rule.nodes=400", *words, task=STAGE | task)


def asked_log(rows=21):
    return swing(rows, act=nuqups.ask("rig"))


def amend_line(folder, number, **metrics):
    line = Journal(folder).metrics()[number - 1] | metrics
    Journal(folder).sql("UPDATE metrics SET line=? WHERE number=?", json.dumps(line), number)


def steps():
    return [episode.steps for episode in Journal("rig").episodes()]


def test_a_failure_without_a_log_reaches_the_agent_with_its_trial(told):
    asked = nuqups.ask(init())
    nuqups.tell("rig", failed=True)
    [(trial, episode)] = told
    assert episode.failure and np.array_equal(trial.excitation, asked.excitation)


@pytest.mark.parametrize("agent", ["nuqups", "gibo"])
@pytest.mark.parametrize("score", [None, 5.0])
def test_a_log_that_ends_past_a_limit_is_a_failure(agent, score):
    nuqups.init("rig", f"agent={agent}", task=STAGE | {"limits": {"x": [-3, 0.5]}})
    log = swing(21, act=lambda seen, row: [3.0], noise=0)[:10]
    nuqups.ask("rig")
    result = nuqups.tell("rig", named(log), total_reward=score)
    assert log[-1, 1] > 0.5 and result[0]["limit"] == "x"
    assert any("x is past its limits, -3 to 0.5" in text for text in result.report.findings)
    assert Journal("rig").episode(1).ending == "limit"


def test_an_asked_trial_that_came_back_inside_has_failed_and_an_old_log_has_not():
    log = swing(60, act=lambda seen, row: [3.0 * (row < 8)])
    result = nuqups.tell(init(limits={"x": [-3, 0.8]}), named(log))
    assert log[:, 1].max() > 0.8 > log[-1, 1] and "limit" not in result[0]
    assert "past its limits" in str(result.report)
    trial = nuqups.ask("rig")
    log = swing(21, act=trial, start=(0.7, 3))
    assert log[:, 1].max() > 0.8 > log[-1, 1] and nuqups.tell("rig", named(log))[0]["limit"] == "x"


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_log_that_has_grown_adds_only_its_new_steps(noise):
    log = swing(141, noise=noise)
    init()
    for first, end in (0, 70), (0, 73), (0, 101), (80, 121):
        nuqups.tell("rig", write(Path("log.csv"), log[first:end]))
    assert steps() == [69, 3, 28, 20]
    with pytest.raises(nuqups.InputError, match="told already"):
        nuqups.tell("rig", named(log[10:50]))
    nuqups.withdraw("rig", episode=1)
    nuqups.tell("rig", named(log))
    assert steps() == [3, 28, 20, 69, 20]
    stored = np.concatenate([episode.observations[1:] for episode in Journal("rig").episodes()])
    assert sorted(stored[:, 0]) == sorted(log[1:, 1])


def test_the_rest_of_a_log_is_not_taken_for_a_start(cli):
    log = swing(60, act=lambda seen, row: [2.0 + row % 2])
    nuqups.tell(init(), named(log[:30]))
    assert "task.start" not in cli("tell", "rig", write(Path("log.csv"), log))


def test_the_waiting_trial_is_found_after_the_rest_of_an_old_log():
    old = swing(40)
    nuqups.tell(init(), named(old[:25]))
    nuqups.tell("rig", write(Path("log.csv"), lines(np.vstack([old, asked_log()]))))
    assert steps() == [24, 20, 15] and Journal("rig").origins()[2].asked


def test_logs_that_only_begin_alike_are_both_kept():
    init()
    for push in (1.0, 2.0):
        log = swing(60, noise=0, act=lambda seen, row, push=push: [push * (row > 45)])
        nuqups.tell("rig", named(log))
    assert steps() == [59, 59]


@pytest.mark.parametrize(
    "formula", ["-sqrt(x)", "-sqrt(x + 2)", "x ** 0.5", "1 / x", "sqrt(force)"]
)
def test_a_reward_that_is_no_number_is_refused_at_once(formula):
    with pytest.raises(nuqups.InputError, match=r"task.reward is (nan|inf) at x="):
        init(widths=None, reward={"kind": "formula", "formula": formula})
    assert not Path("rig").exists()


def test_a_reward_need_only_be_a_number_inside_the_limits():
    reward = {"kind": "formula", "formula": "-sqrt(0.5 - x)"}
    init(widths=None, reward=reward, limits={"x": [-3, 0.5]})
    [line] = nuqups.tell("rig", named(swing(10, act=lambda seen, row: [3.0])))
    assert line["limit"] == "x" and line["return"] < 0


def test_export_says_what_an_engineer_must_know(capsys):
    log = swing()
    spoilt = log.copy()
    spoilt[3, 1] = -127
    nuqups.tell(init(fault={"force": -1}), named(spoilt))
    nuqups.export("rig", "policy.h")
    said = capsys.readouterr().err
    assert "Period: 0.05 s (20 Hz)" in said and "Fault action: force = -1" in said
    assert f"x {log[:, 1].min():.4g} to {log[:, 1].max():.4g}" in said


@pytest.mark.parametrize(
    ("metrics", "reason"),
    [
        ({"failure_chance": 1.0}, "passing a limit is 100%"),
        ({"eval_return": 3.0, "eval_limits": 9, "eval_episodes": 20}, "45% of its tests"),
        ({"eval_return": None, "eval_failures": 2}, "100% of its tests"),
    ],
)
def test_a_risky_policy_is_refused_and_the_last_good_one_named(car, cli, refused, metrics, reason):
    journal = Journal(car)
    last = journal.policy()
    last["parameters"][0] += 1
    journal.sql("INSERT OR REPLACE INTO policies VALUES (3, ?)", json.dumps(last))
    amend_line(car, 1, eval_return=30.0)
    amend_line(car, 2, failure_chance=0.5)
    amend_line(car, 3, **metrics)
    Path("policy.h").write_text("the one that works")
    message = refused("export", car, "--out", "policy.h")
    assert reason in message and "episode=1" in message
    assert Path("policy.h").read_text() == "the one that works"
    assert cli("export", car, "episode=1", "--out", "policy.h")
    assert cli("export", car, "--force", "--out", "policy.h")


def test_an_untried_policy_is_refused_after_a_failure_without_a_log():
    nuqups.tell(init(), named(swing()))
    nuqups.ask("rig")
    nuqups.tell("rig", failed=True)
    journal = Journal("rig")
    other = journal.policy()
    other["parameters"][0] += 1
    journal.sql("INSERT OR REPLACE INTO policies VALUES (2, ?)", json.dumps(other))
    with pytest.raises(nuqups.InputError, match="no log of how episode 2 failed"):
        nuqups.export("rig")


def test_a_limit_that_stands_for_the_goal_is_no_failure(car):
    journal = Journal(car)
    journal.amend_config({"task": journal.config["task"] | {"hold": False}})
    amend_line(car, 3, failure_chance=1.0)
    assert nuqups.export(car, "policy.h")


@pytest.mark.parametrize("agent", ["nuqups", "gibo"])
def test_a_run_that_only_ever_failed_exports_nothing(agent):
    nuqups.init("rig", f"agent={agent}", task=STAGE)
    for _ in range(2):
        nuqups.ask("rig")
        nuqups.tell("rig", failed=True)
    with pytest.raises(nuqups.InputError, match=r"failed.*No earlier one"):
        nuqups.export("rig")
    assert nuqups.export("rig", "policy.h", force=True)


@pytest.mark.parametrize(
    "act",
    [
        lambda seen, row: [1.0],
        lambda seen, row: [1 + 0.01 * np.sin(row * row)],  # as measured
        lambda seen, row: [1 - seen[0] - 0.3 * seen[1]],
    ],
)
def test_data_that_cannot_show_the_actions_effect_export_nothing(act):
    nuqups.tell(init(), named(swing(act=act)))
    with pytest.raises(nuqups.InputError, match="cannot show what force does"):
        nuqups.export("rig")
    nuqups.tell("rig", named(swing(act=lambda seen, row: [1.0 + (row > 20)])))
    assert nuqups.export("rig", "policy.h")


def test_minus_one_is_no_time_limit():
    options = {"task": "Pendulum-v1", "agent": "ars", "episodes": 1, "eval_episodes": 0}
    words = ["task.env_options.max_episode_steps=-1"]
    assert nuqups.train(*words, **options, quiet=True).metrics[0]["env_steps"] == 10_000


def test_learning_needs_no_gradients_from_its_caller(monkeypatch, cheap, trained):
    monkeypatch.undo()
    with torch.inference_mode():
        result = nuqups.train(*cheap, episodes=1, run_dir=trained.parent / "inferred", quiet=True)
    assert result.policy.to_dict() == nuqups.load_policy(trained, 1).to_dict()


@pytest.mark.parametrize("agent", ["nuqups", "gibo"])
@pytest.mark.parametrize("rows", [slice(10, 11), slice(-1, None), slice(-3, None), slice(-8, None)])
def test_a_wild_reading_is_a_failure_only_at_the_end(agent, rows):
    nuqups.init("rig", f"agent={agent}", task=STAGE | {"limits": {"x": [-3, 3]}})
    log = asked_log()
    log[rows, 1] = 85
    assert ("limit" in nuqups.tell("rig", named(log))[-1]) == (rows.stop is None)
