import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import nuqups
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.config.choices import packaged
from nuqups.runs.journal import Journal

CAR = {
    "observations": ["position", "velocity"],
    "actions": ["force"],
    "low": [-4],
    "high": [4],
    "horizon": 30,
    "start": {"low": [-1, -0.1], "high": [1, 0.1]},
    "target": {"position": 0.6},
    "widths": {"position": 0.25, "velocity": 1},
}
CHEAP = {"nuqups": ["agent.effort=0.1", "rule.nodes=400"], "particles": ["agent.effort=0.1"]}
CHEAP |= {
    "pilco": ["agent.effort=0.05"],
    "pvi": ["agent.support=32"],
    "linpvi": ["agent.support=32"],
}


def init(folder="rig", agent="nuqups"):
    return nuqups.init(folder, *CHEAP.get(agent, []), task=CAR, agent=agent)


def drive(act, seed):
    env = gymnasium.make("nuqups/MountainCar-v0")
    observations, actions = [env.reset(seed=seed)[0]], []
    for step in range(30):
        actions.append(act(observations[-1], step))
        observations.append(env.step(actions[-1])[0])
    return {"observations": np.array(observations), "actions": np.array(actions)}


def log(seed):
    np.savez(f"{seed}.npz", **drive(lambda _, step: np.array([4 * np.sin(seed + step / 3)]), seed))
    return f"{seed}.npz"


def weights(folder):
    return nuqups.load_policy(folder).parameters.tolist()


@pytest.mark.parametrize("agent", packaged("agent"))
def test_every_agent_learns_by_ask_and_tell_with_no_environment(agent, cli, contents):
    folder = init(agent=agent)
    assert cli("ask", folder).strip() == str(Path("rig/trials/0001"))
    first = contents(folder / "trials")
    assert "same trial" in cli("tell", folder, "--retry")
    trial = nuqups.ask(folder)
    assert contents(folder / "trials") == first
    episode = drive(trial, seed=0)
    [line] = nuqups.tell(folder, episode)
    position, velocity = episode["observations"][1:].T
    paid = np.exp(-0.5 * (((position - 0.6) / 0.25) ** 2 + velocity**2)).sum()
    assert line["return"] == pytest.approx(paid) and line["env_steps"] == 30
    following = nuqups.ask(folder)
    assert following.number == 2
    assert not np.array_equal(following.policy.parameters, trial.policy.parameters)
    assert nuqups.tell(folder, failed=True)[0]["return"] is None


def test_ask_and_tell_learn_what_train_learns(trained, cheap):
    journal = Journal(trained)
    nuqups.init("rig", *cheap[1:], task="mountain_car")
    for episode in journal.episodes()[:2]:
        trial = nuqups.ask("rig")
        applied = [trial(seen, step) for step, seen in enumerate(episode.observations[:-1])]
        assert np.array_equal(applied, episode.actions)
        nuqups.tell("rig", {"observations": episode.observations, "actions": episode.actions})
    assert weights("rig") == nuqups.load_policy(trained, 2).parameters.tolist()


def test_old_logs_cost_one_search_and_replace_the_exploration(monkeypatch):
    searches, learn = [], ModelBasedAgent.learn
    monkeypatch.setattr(ModelBasedAgent, "learn", lambda self: searches.append(1) or learn(self))
    lines = nuqups.tell(init(), log(1), log(2), log(3))
    assert [line["episode"] for line in lines] == [1, 2, 3] and searches == [1]
    trial = nuqups.ask("rig")
    assert trial.excitation is None and trial.number == 4
    assert nuqups.load_policy("rig", episode=1).parameters.tolist() == weights("rig")


def test_a_withdrawn_tell_leaves_no_trace(cli):
    nuqups.tell(init(), log(1))
    before, trial = weights("rig"), nuqups.ask("rig")
    nuqups.tell("rig", log(2), log(3))
    assert weights("rig") != before
    assert "episodes 2 to 3" in cli("withdraw", "rig")
    assert weights("rig") == before
    assert np.array_equal(nuqups.ask("rig").policy.parameters, trial.policy.parameters)
    assert len(Path("rig/metrics.jsonl").read_text().splitlines()) == 1
    assert Journal("rig").sql("SELECT number FROM withdrawn") == [(2,), (3,)]

    nuqups.tell("rig", "2.npz")  # no longer a repeat
    nuqups.withdraw("rig", episode=1)
    nuqups.tell(init("clean"), "2.npz")
    assert weights("rig") == weights("clean")


def test_a_refused_tell_changes_nothing(refused, contents):
    nuqups.tell(init(), log(1))
    shutil.copy("1.npz", "copy.npz")
    Path("bad.csv").write_text("position,velocity,force\n0,0,1\n0,nan,1\n")
    before = contents(Path("rig"))
    assert (
        "copy.npz" in (again := refused("tell", "rig", "copy.npz")) and "episode 1 (1.npz)" in again
    )
    assert "told already" in refused("tell", "rig", log(2), "2.npz")
    assert "bad.csv, column 'velocity', row 3" in refused("tell", "rig", "2.npz", "bad.csv")
    assert "absent.csv" in refused("tell", "rig", "absent.csv")
    assert "tell it a file" in refused("tell", "rig", "--return", "3")
    assert "no trial is waiting" in refused("tell", "rig", "--failed")
    assert "no trial is waiting" in refused("tell", "rig", "--retry")
    assert "nuqups init" in refused("resume", "rig")
    assert contents(Path("rig")) == before
    assert nuqups.tell("rig", "copy.npz", again=True)[0]["episode"] == 2


def test_a_score_counts_once_and_a_typo_can_be_taken_back(cli, refused):
    for folder, typo in ("right", False), ("wrong", True):
        init(folder, "ars")
        for number in range(18):
            score = nuqups.ask(folder).policy([1.0, 1.0])[0]
            if typo and number == 5:
                cli("tell", folder, "--return", "-1e6")
                assert "no trial is waiting" in refused("tell", folder, "--return", "-1e6")
                assert "withdraw from 6 backwards" in refused("withdraw", folder, "episode=2")
                cli("withdraw", folder)
                assert "--failed" in refused("tell", folder, "--return", "nan")
            nuqups.tell(folder, total_reward=score)
    assert weights("right") == weights("wrong")
    assert nuqups.load_policy("right")([1.0, 1.0]) > 0


def test_past_trials_are_told_as_a_table(refused):
    header = (nuqups.ask(init("first", "gibo")).folder / "parameters.csv").read_text().split()[0]
    tried = np.random.default_rng(0).normal(0, 0.2, (30, 3))
    scores = -np.square(tried - [0.2, -0.1, 0.0]).sum(1)
    rows = np.column_stack([tried, np.tile([0, 0, 1, 1], (30, 1)), scores])
    np.savetxt("past.csv", rows, delimiter=",", header=f"{header},return", comments="")
    assert len(nuqups.tell(init("rig", "gibo"), "past.csv")) == 30
    assert weights("rig")[:3] == pytest.approx([0.2, -0.1, 0.0], abs=0.1)
    assert "a trial is waiting" in refused("tell", "first", "past.csv")
    assert "only from trials that it asked for" in refused("tell", init("ars", "ars"), "past.csv")


def test_a_new_target_needs_no_new_episode(cli, contents, refused):
    nuqups.tell(init(), log(1), log(2), log(3))
    before = contents(Path("rig"))
    cli("retarget", "rig", "valley", "task.target.position=-0.4")
    assert contents(Path("rig")) == before and Journal("valley").recorded == 3
    policy = nuqups.load_policy("valley")
    ends = [drive(lambda seen, _: policy(seen), seed)["observations"][-1, 0] for seed in range(5)]
    assert np.median(ends) == pytest.approx(-0.4, abs=0.1)
    assert "already holds" in refused("retarget", "rig", "valley", "task.target.position=0")
    assert "task setting for retarget" in refused("retarget", "rig", "other", "task.low=[0]")


def test_a_retargeted_run_is_tested_on_its_new_target(car, cli):
    nuqups.retarget(car, "valley", target={"position": -0.5})
    tested = json.loads(cli("eval", "valley", "eval_episodes=10"))
    assert tested["eval_return"] > 15 and "eval_success" not in tested
